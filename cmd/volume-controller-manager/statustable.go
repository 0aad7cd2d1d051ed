package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/output"
)

// minWidthForPV is the narrowest terminal in which the PV has a column beside the PVC.
const minWidthForPV = 110

func printStatusText(p *output.Printer, status *decision.Status, wide bool, now time.Time) {
	printNotes(p, status.Notes, status.Errors)
	if len(status.Volumes) > 0 {
		table := wideStatusTable
		if !wide {
			table = func(status *decision.Status, operations []string) output.Table {
				return statusTable(status, operations, p.Width() >= minWidthForPV, now)
			}
		}
		p.Table(table(status, operationsInUse(status)), wide)
		p.Blank()
	}

	var problems []entry
	for _, volume := range status.Volumes {
		for _, problem := range volume.Problems {
			problems = append(problems, entry{
				heading: problem.Reason,
				style:   output.Yellow,
				object:  decision.Object{Kind: "PersistentVolume", Name: volume.PV},
				pvc:     pvcOf(volume),
				text:    problem.Message,
				remedy:  problem.Remedy,
				names:   []string{volume.PV, volume.PVC},
			})
		}
	}
	printFolded(p, "Problems", problems, wide)

	s := status.Summary
	listed := output.Count(s.Total, "volume")
	if s.Volumes != s.Total {
		listed = fmt.Sprintf("%d of %s listed", s.Volumes, listed)
	}
	gaps := describeGaps(s.Incomplete, "volume", s.Unchecked, status.Errors)
	p.Paragraph(output.Bold, "Status: ", fmt.Sprintf("%s, %d with problems.%s", listed, s.Problems, gaps))
}

// operationsInUse leaves out those that no listed volume has, or has ever had.
func operationsInUse(status *decision.Status) []string {
	return slices.DeleteFunc(slices.Clone(status.Operations), func(name string) bool {
		return !slices.ContainsFunc(status.Volumes, func(volume decision.VolumeStatus) bool {
			return describeRuns(volume.Operations[name], time.Time{}) != ""
		})
	})
}

func hasTags(status *decision.Status) bool {
	return slices.ContainsFunc(status.Volumes, func(volume decision.VolumeStatus) bool { return volume.Tags != "" })
}

func statusTable(status *decision.Status, operations []string, withPV bool, now time.Time) output.Table {
	t := output.Table{Columns: []output.Column{
		{Header: "PVC"},
		{Header: "PV", Wide: !withPV},
		{Header: "CLASS", Optional: true},
		{Header: "ZONE", Optional: true},
	}}
	withTags := hasTags(status)
	if withTags {
		t.Columns = append(t.Columns, output.Column{Header: "TAGS", Optional: true})
	}
	for _, name := range operations {
		t.Columns = append(t.Columns, output.Column{Header: strings.ToUpper(name)})
	}
	t.Columns = append(t.Columns, output.Column{Header: "PROBLEMS", Style: output.Yellow})
	for _, volume := range status.Volumes {
		pvc := pvcOf(volume)
		switch {
		case !withPV && volume.Phase != "Bound":
			pvc = "pv/" + volume.PV
		case pvc != "" && volume.Phase != "Bound":
			pvc += " (" + volume.Phase + ")"
		}
		row := []string{pvc, volume.PV, volume.StorageClass, volume.Zone}
		if withTags {
			row = append(row, volume.Tags)
		}
		for _, name := range operations {
			row = append(row, describeRuns(volume.Operations[name], now))
		}
		t.Rows = append(t.Rows, append(row, reasonsOf(volume)))
	}
	return t
}

// describeRuns returns the last success and the next run, such as "3d ago, in 4h".
func describeRuns(operation decision.OperationStatus, now time.Time) string {
	last, next := "never", operation.State
	switch {
	case !operation.LastSuccess.IsZero():
		last = duration.ShortHumanDuration(max(now.Sub(operation.LastSuccess), 0)) + " ago"
	case next == "" || next == "unscheduled":
		return ""
	case next == "unknown":
		return next
	}
	switch {
	case next != "scheduled" || operation.NextRun.IsZero():
	case operation.NextRun.Before(now):
		next = "due " + duration.ShortHumanDuration(now.Sub(operation.NextRun)) + " ago"
	default:
		next = "in " + duration.ShortHumanDuration(operation.NextRun.Sub(now))
	}
	return last + ", " + next
}

// wideStatusTable has a column for each field, and absolute times.
func wideStatusTable(status *decision.Status, operations []string) (t output.Table) {
	headers := []string{"NAMESPACE", "PVC", "PV", "PHASE", "CLASS", "DRIVER", "CAPACITY", "ZONE", "TOPOLOGY"}
	withTags := hasTags(status)
	if withTags {
		headers = append(headers, "TAGS")
	}
	for _, name := range operations {
		for _, field := range []string{"STATE", "SCHEDULE", "SOURCE", "LAST-SUCCESS", "NEXT-RUN", "OVERDUE"} {
			headers = append(headers, strings.ToUpper(name)+"-"+field)
		}
	}
	for _, header := range headers {
		t.Columns = append(t.Columns, output.Column{Header: header})
	}
	t.Columns = append(t.Columns, output.Column{Header: "PROBLEMS", Style: output.Yellow})
	for _, v := range status.Volumes {
		row := []string{v.Namespace, v.PVC, v.PV, v.Phase, v.StorageClass, v.Driver, v.Capacity, v.Zone, v.Topology}
		if withTags {
			row = append(row, v.Tags)
		}
		for _, name := range operations {
			op := v.Operations[name]
			row = append(row, op.State, op.Schedule, op.Source,
				formatTime(op.LastSuccess), formatTime(op.NextRun), strconv.FormatBool(op.Overdue))
		}
		t.Rows = append(t.Rows, append(row, reasonsOf(v)))
	}
	return t
}

func formatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339)
}

func pvcOf(volume decision.VolumeStatus) string {
	if volume.PVC == "" {
		return ""
	}
	return volume.Namespace + "/" + volume.PVC
}

func reasonsOf(volume decision.VolumeStatus) string {
	var reasons []string
	for _, problem := range volume.Problems {
		if !slices.Contains(reasons, problem.Reason) {
			reasons = append(reasons, problem.Reason)
		}
	}
	return strings.Join(reasons, ",")
}
