// Package status sums the controllers' decisions up as one row for each volume. It decides nothing itself, and knows a
// controller only by its name and by what its decisions say.
package status

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/lastrun"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/pvlabel"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/pvtag"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

const topologyUnchecked = "unchecked"

// Report collects decisions. It is safe for concurrent use.
type Report struct {
	// asOf is when the cluster began to be read.
	asOf       time.Time
	operations []string

	mu          sync.Mutex
	rows        []*row
	byPV, byPVC map[string]*row
	// elsewhere has the Warnings about objects that belong to no volume.
	elsewhere []string
	// unattributed counts the checks that failed before they knew their object.
	unattributed int
}

// NewReport returns a Report on volumes, as they were at a time.
func NewReport(volumes []Volume, operations []string, asOf time.Time) *Report {
	r := &Report{asOf: asOf, operations: operations, byPV: map[string]*row{}, byPVC: map[string]*row{}}
	for _, volume := range volumes {
		row := &row{
			Volume:    volume,
			topology:  topologyUnchecked,
			unchecked: true,
			runs:      map[string]reconcile.RunStatus{},
		}
		r.rows = append(r.rows, row)
		if volume.PV != nil {
			r.byPV[volume.PV.Name] = row
		}
		if volume.PVC != nil {
			r.byPVC[volume.PVC.Key] = row
		}
	}
	return r
}

type row struct {
	Volume
	topology, tags        string
	runs                  map[string]reconcile.RunStatus
	problems              []decision.Problem
	unchecked, incomplete bool
}

// Has reports whether there is a row for the PV with a name.
func (r *Report) Has(pv string) bool { return r.byPV[pv] != nil }

// Add takes one decision of a controller.
func (r *Report) Add(name reconcile.Name, d *reconcile.Decision) {
	r.mu.Lock()
	defer r.mu.Unlock()
	row := r.byPVC[caches.KeyOf(d.Runs.Namespace, d.Runs.PVC)]
	if d.Object.Kind == reconcile.PVKind().Kind {
		row = r.byPV[d.Object.Name]
	}
	if row == nil {
		if d.Incomplete && d.Object.Name == "" {
			r.unattributed++
		}
		for _, finding := range d.Findings {
			if finding.Type == decision.Warning {
				r.elsewhere = append(r.elsewhere, fmt.Sprintf("%s: %s: %s", d.Object, finding.Reason, finding))
			}
		}
		return
	}

	row.incomplete = row.incomplete || d.Incomplete
	// A note may hold the cause of a failed check, or of an invalid schedule.
	notesAreProblems := d.Incomplete || d.Runs.State == reconcile.RunsInvalid
	for _, finding := range d.AllFindings() {
		if finding.Type == decision.Warning || (finding.Type == decision.Note && notesAreProblems) {
			row.addProblem(finding)
		}
	}
	switch name.Controller {
	case pvtag.Name:
		row.tags = d.State
	case pvlabel.Name:
		row.unchecked = d.Unchecked != ""
		if !row.unchecked || len(row.problems) > 0 {
			row.topology = d.State
		}
	}
	if d.Runs.PVC != "" {
		row.runs[name.Operation] = merge(row.runs[name.Operation], d.Runs)
	}
}

func (r *row) addProblem(finding decision.Finding) {
	problem := decision.Problem{Reason: finding.Reason, Message: finding.Problem(), Remedy: finding.Remedy}
	if !slices.Contains(r.problems, problem) {
		r.problems = append(r.problems, problem)
	}
}

// merge takes the schedule from the decision with the greater state, as that describes the schedule that is in force.
func merge(a, b reconcile.RunStatus) reconcile.RunStatus {
	if b.State > a.State {
		a, b = b, a
	}
	if a.Schedule == "" {
		a.Schedule, a.Source = b.Schedule, b.Source
	}
	a.LastSuccess = timing.Latest(a.LastSuccess, b.LastSuccess)
	a.NextRun = timing.Earliest(a.NextRun, b.NextRun)
	a.OverdueSince = timing.Earliest(a.OverdueSince, b.OverdueSince)
	a.MissedRun = timing.Earliest(a.MissedRun, b.MissedRun)
	a.Failure = cmp.Or(a.Failure, b.Failure)
	return a
}

// Elsewhere returns the Warnings about objects that belong to no volume of the report, in order.
func (r *Report) Elsewhere() []string {
	return slices.Compact(slices.Sorted(slices.Values(r.elsewhere)))
}

// Filter selects rows. With neither field set it selects all, and with both those that either selects.
type Filter struct {
	Problems bool
	// OlderThan selects a bound volume that has had no success of one of these operations for that long.
	OlderThan map[string]time.Duration
}

// Rows returns the volumes that a filter selects, ordered by PVC and then by PV.
func (r *Report) Rows(filter Filter) ([]decision.VolumeStatus, decision.StatusSummary) {
	volumes := []decision.VolumeStatus{}
	summary := decision.StatusSummary{Total: len(r.rows), Incomplete: r.unattributed}
	for _, row := range r.rows {
		volume := r.export(row)
		if row.unchecked {
			summary.Unchecked++
		}
		if row.incomplete {
			summary.Incomplete++
		}
		if !filter.selects(volume, r.asOf) {
			continue
		}
		volumes = append(volumes, volume)
		summary.Volumes++
		if len(volume.Problems) > 0 {
			summary.Problems++
		}
	}
	slices.SortFunc(volumes, func(a, b decision.VolumeStatus) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.PVC, b.PVC), cmp.Compare(a.PV, b.PV))
	})
	return volumes, summary
}

func (f Filter) selects(volume decision.VolumeStatus, now time.Time) bool {
	for operation, age := range f.OlderThan {
		if volume.Phase == phaseBound && volume.Operations[operation].LastSuccess.Before(now.Add(-age)) {
			return true
		}
	}
	if f.Problems {
		return len(volume.Problems) > 0
	}
	return len(f.OlderThan) == 0
}

func (r *Report) export(row *row) decision.VolumeStatus {
	volume := row.describe()
	volume.Topology, volume.Tags = row.topology, row.tags
	volume.Operations = map[string]decision.OperationStatus{}
	for _, operation := range r.operations {
		runs, decided := row.runs[operation]
		// The record counts even where no controller has decided anything, as for a Released volume.
		recorded := lastrun.KeysOf(operation).Read(row.PV, r.asOf).LastSuccess
		if !decided && recorded.IsZero() {
			continue
		}
		volume.Operations[operation] = decision.OperationStatus{
			State:       runs.State.String(),
			Schedule:    runs.Schedule,
			Source:      runs.Source,
			LastSuccess: timing.Latest(runs.LastSuccess, recorded).UTC(),
			NextRun:     runs.NextRun.UTC(),
			Overdue:     !runs.OverdueSince.IsZero(),
		}
		for _, finding := range problemsOf(operation, runs) {
			row.addProblem(finding)
		}
	}
	volume.Problems = append([]decision.Problem{}, row.problems...)
	return volume
}

func problemsOf(operation string, runs reconcile.RunStatus) (problems []decision.Finding) {
	if missed := runs.MissedRun; !missed.IsZero() {
		problems = append(problems, decision.Finding{
			Reason:  "RunMissed",
			Message: fmt.Sprintf("The %s run that was due at %s has not started", operation, timing.Timestamp(missed)),
			Remedy:  "Check that the manager is running, and the Events in the PVC's namespace.",
		})
	}
	if runs.Failure != nil {
		problems = append(problems, *runs.Failure)
	}
	if since := runs.OverdueSince; !since.IsZero() {
		message := fmt.Sprintf("A successful %s has been overdue since %s", operation, timing.Timestamp(since))
		remedy := fmt.Sprintf("To see what holds up the next run, run `explain pvc %s -n %s` in place of `status`, "+
			"with the same --from-cluster.", runs.PVC, runs.Namespace)
		problems = append(problems, decision.Finding{Reason: "Overdue", Message: message, Remedy: remedy})
	}
	return problems
}
