package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/volumecontrollermanager/volume-controller-manager/internal/orphans"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/output"
)

// maxOrphanMessages is how many errors, and how many notes, the default format prints.
const maxOrphanMessages = 10

// orphanSection is the table of one kind of orphan.
type orphanSection struct {
	kind          orphans.Kind
	heading, noun string
	columns       []orphanColumn
}

type orphanColumn struct {
	output.Column
	cell func(orphans.Orphan) string
}

// orphanSections has a section for each kind. A narrow terminal loses the optional columns from the left.
func orphanSections(now time.Time) []orphanSection {
	type orphan = orphans.Orphan
	column := func(header string, cell func(orphan) string) orphanColumn {
		return orphanColumn{output.Column{Header: header}, cell}
	}
	optional := func(c orphanColumn) orphanColumn {
		c.Optional = true
		return c
	}
	wide := func(c orphanColumn) orphanColumn {
		c.Wide = true
		return c
	}
	ago := func(t metav1.Time) string {
		if t.IsZero() {
			return ""
		}
		return duration.HumanDuration(max(now.Sub(t.Time), 0))
	}
	var (
		provider = column("PROVIDER", func(o orphan) string { return o.Provider })
		id       = column("ID", func(o orphan) string { return o.ID })
		zone     = column("ZONE", func(o orphan) string { return o.Zone })
		size     = column("SIZE", func(o orphan) string { return formatSize(float64(o.SizeBytes)) })
		age      = column("AGE", func(o orphan) string { return ago(o.Created) })
		detached = column("DETACHED", func(o orphan) string { return ago(o.LastDetached) })
		released = column("RELEASED", func(o orphan) string { return ago(o.Released) })
		pv       = column("PV", func(o orphan) string { return o.PV })
		pvc      = column("PVC", func(o orphan) string { return strings.Trim(o.Namespace+"/"+o.PVC, "/") })
		cluster  = column("CLUSTER", func(o orphan) string { return o.Cluster })
	)
	return []orphanSection{
		{
			kind:    orphans.Disk,
			heading: "Disks that no volume refers to",
			noun:    "disk",
			columns: []orphanColumn{
				optional(provider), id, optional(pv), optional(zone), size, age, optional(detached), pvc,
				optional(cluster),
			},
		},
		{
			kind:    orphans.Released,
			heading: "PVs that are Released or Failed",
			noun:    "released PV",
			columns: []orphanColumn{
				pv, optional(provider), optional(id), optional(zone), size, wide(age), released, pvc, optional(cluster),
			},
		},
		{
			kind:    orphans.Snapshot,
			heading: "VolumeSnapshots whose PVC is gone",
			noun:    "snapshot",
			columns: []orphanColumn{column("NAME", id.cell), size, age, pvc, optional(cluster)},
		},
	}
}

func printOrphans(command *cobra.Command, report *orphans.Report, format string, now time.Time) error {
	out := command.OutOrStdout()
	switch format {
	case "json":
		// An empty list is [] rather than null.
		return output.JSON(out, struct {
			Orphans []orphans.Orphan `json:"orphans"`
			Notes   []string         `json:"notes"`
			Errors  []string         `json:"errors"`
		}{
			Orphans: append([]orphans.Orphan{}, report.Orphans...),
			Notes:   append([]string{}, slices.Concat(report.Unchecked, report.Notes)...),
			Errors:  append([]string{}, report.Errors...),
		})
	case "csv":
		messages := output.NewPrinter(command.ErrOrStderr())
		printNotes(messages, slices.Concat(report.Unchecked, report.Notes), report.Errors)
		return errors.Join(messages.Flush(), printOrphansCSV(out, report.Orphans))
	}
	p := output.NewPrinter(out)
	printOrphansText(p, report, format == "wide", now)
	return p.Flush()
}

func printOrphansText(p *output.Printer, report *orphans.Report, wide bool, now time.Time) {
	printNotes(p, limitMessages(report.Unchecked, wide), limitMessages(report.Errors, wide))
	gaps := len(report.Errors)+len(report.Unchecked) > 0
	var totals []string
	for _, section := range orphanSections(now) {
		table, bytes := section.table(report.Orphans)
		if len(table.Rows) == 0 {
			continue
		}
		p.Line(output.Bold, section.heading+":", "")
		p.Table(table, wide)
		p.Blank()
		totals = append(totals, fmt.Sprintf("%s (%s)", output.Count(len(table.Rows), section.noun), formatSize(bytes)))
	}
	total := strings.Join(totals, ", ")
	switch {
	case total == "" && gaps:
		total = "no orphans in what was checked"
	case total == "":
		total = "no orphans"
	case p.IsTerminal() && !wide:
		total += ". -o wide shows every column in full"
	}
	p.Paragraph(output.Bold, "Total: ", total+". Nothing was changed.")
	for _, note := range limitMessages(report.Notes, wide) {
		p.Paragraph(output.Plain, "Note: ", note)
	}
}

// table returns the rows of the section's kind, and their total size. A column with no values is left to wide output.
func (s orphanSection) table(all []orphans.Orphan) (table output.Table, bytes float64) {
	for _, orphan := range all {
		if orphan.Kind != s.kind {
			continue
		}
		row := make([]string, len(s.columns))
		for i, column := range s.columns {
			row[i] = column.cell(orphan)
		}
		table.Rows = append(table.Rows, row)
		bytes += float64(orphan.SizeBytes)
	}
	for i, column := range s.columns {
		hasValue := slices.ContainsFunc(table.Rows, func(row []string) bool { return row[i] != "" })
		column.Wide = column.Wide || !hasValue
		table.Columns = append(table.Columns, column.Column)
	}
	return table, bytes
}

func limitMessages(messages []string, wide bool) []string {
	if wide || len(messages) <= maxOrphanMessages {
		return messages
	}
	more := fmt.Sprintf("%d more, which -o wide lists.", len(messages)-maxOrphanMessages)
	return append(slices.Clone(messages[:maxOrphanMessages]), more)
}

// printOrphansCSV prints the JSON's keys as the header.
func printOrphansCSV(out io.Writer, all []orphans.Orphan) error {
	var table output.Table
	const headers = "kind provider id zone sizeBytes created pv namespace pvc cluster lastDetached released"
	for header := range strings.FieldsSeq(headers) {
		table.Columns = append(table.Columns, output.Column{Header: header})
	}
	for _, o := range all {
		table.Rows = append(table.Rows, []string{
			string(o.Kind), o.Provider, o.ID, o.Zone, strconv.FormatInt(o.SizeBytes, 10), formatTime(o.Created.UTC()),
			o.PV, o.Namespace, o.PVC, o.Cluster, formatTime(o.LastDetached.UTC()), formatTime(o.Released.UTC()),
		})
	}
	return output.CSV(out, table)
}

// formatSize rounds a size to one decimal of a binary unit, such as 1.5Ti.
func formatSize(bytes float64) string {
	units := []string{"", "Ki", "Mi", "Gi", "Ti", "Pi"}
	for len(units) > 1 && bytes >= 1024 {
		bytes /= 1024
		units = units[1:]
	}
	return strings.TrimSuffix(strconv.FormatFloat(bytes, 'f', 1, 64), ".0") + units[0]
}
