package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/output"
)

// maxFactName is as far as the values in an explanation are indented to line up.
const maxFactName = 24

// printNotes goes at the top, so that nobody reads a result without knowing what it leaves out.
func printNotes(p *output.Printer, notes, errors []string) {
	for _, problem := range errors {
		p.Paragraph(output.Red, "Error: ", problem)
	}
	for _, note := range notes {
		p.Paragraph(output.Yellow, "Note: ", note)
	}
	if len(notes)+len(errors) > 0 {
		p.Blank()
	}
}

func printPlan(out io.Writer, plan *decision.Plan, wide bool) error {
	var irreversible, changes, warnings, remarks []entry
	for _, d := range plan.Decisions {
		for _, change := range d.Changes {
			if change.Irreversible {
				irreversible = append(irreversible, changeEntry(d, change))
			} else {
				changes = append(changes, changeEntry(d, change))
			}
		}
		for _, finding := range d.Findings {
			e := entry{heading: finding.Reason, object: d.Object, pvc: d.PVC, remedy: finding.Remedy}
			e.text, e.names = finding.Problem(), []string{d.Object.Name}
			if finding.Type == decision.Warning {
				e.style = output.Yellow
				warnings = append(warnings, e)
			} else {
				remarks = append(remarks, e)
			}
		}
	}
	p := output.NewPrinter(out)
	printNotes(p, plan.Notes, plan.Errors)
	printFolded(p, "IRREVERSIBLE changes", irreversible, wide)
	printFolded(p, "Changes", changes, wide)
	printFolded(p, "Warnings", warnings, wide)
	printFolded(p, "Notes", remarks, wide)
	p.Paragraph(output.Bold, "Plan: ", summarizePlan(plan))
	return p.Flush()
}

func changeEntry(d decision.Decision, change decision.Change) entry {
	e := entry{
		heading: d.Controller + ": " + string(change.Verb),
		style:   output.Green,
		object:  change.Object,
		text:    describeChange(change),
		names:   []string{change.Object.Name, d.Object.Name},
	}
	if change.Object == d.Object {
		e.pvc = d.PVC
	}
	if change.Irreversible {
		e.style = output.Red
	}
	return e
}

func summarizePlan(plan *decision.Plan) string {
	s := plan.Summary
	changes := "no changes"
	if s.Changes > 0 {
		changes = fmt.Sprintf("%s (%d irreversible)", output.Count(s.Changes, "change"), s.Irreversible)
	}
	summary := fmt.Sprintf("%s, %s, %s checked.",
		changes, output.Count(s.Warnings, "warning"), output.Count(s.Checked, "object"))
	return summary + describeGaps(s.Incomplete, "object", plan.UncheckedVolumes, plan.Errors) + " Nothing was written."
}

// describeGaps repeats at the end what the notes at the top say at length, as those may have scrolled away.
func describeGaps(failed int, noun string, unchecked int, errors []string) (gaps string) {
	if failed > 0 {
		gaps += fmt.Sprintf(" The check of %s failed.", output.Count(failed, noun))
	}
	if unchecked > 0 {
		gaps += fmt.Sprintf(" No cloud was asked about %s.", output.Count(unchecked, "PV"))
	}
	if len(errors) > 0 {
		gaps += " Some inputs could not be read."
	}
	return gaps
}

func printExplanation(out io.Writer, plan *decision.Plan) error {
	p := output.NewPrinter(out)
	printNotes(p, plan.Notes, plan.Errors)
	for i, d := range plan.Decisions {
		if i > 0 {
			p.Blank()
		}
		controller := strings.Join(slices.Compact([]string{d.Controller, d.Operation}), " ")
		p.Line(output.Bold, d.Object.String(), " ("+strings.TrimSpace(controller)+")")
		lines, width := explanationOf(d), 0
		for _, line := range lines {
			width = max(width, min(len(line.name), maxFactName))
		}
		for _, line := range lines {
			label := fmt.Sprintf("  %-*s ", width+1, line.name+":")
			if p.IsTerminal() {
				p.Paragraph(line.style, label, line.value)
			} else {
				p.Line(line.style, label, line.value) // A whole line is easier to search.
			}
		}
	}
	return p.Flush()
}

type explanationLine struct {
	style       output.Style
	name, value string
}

// explanationOf lists the current state first, and then the changes and findings.
func explanationOf(d decision.Decision) (lines []explanationLine) {
	add := func(style output.Style, name, value string) {
		if value != "" {
			lines = append(lines, explanationLine{style, name, value})
		}
	}
	add(output.Plain, "State", strings.ReplaceAll(d.State, "_", " "))
	add(output.Plain, "PVC", d.PVC)
	for _, fact := range d.Facts {
		add(output.Plain, fact.Name, fact.Value)
	}
	for _, change := range d.Changes {
		e := changeEntry(d, change)
		if change.Object != d.Object {
			e.text = change.Object.String() + ": " + e.text
		}
		if change.Irreversible {
			e.text += " IRREVERSIBLE"
		}
		add(e.style, "Would "+string(change.Verb), e.text)
	}
	for _, finding := range d.Findings {
		add(output.Yellow, string(finding.Type), finding.Reason+": "+finding.Problem())
		add(output.Plain, "What to do", finding.Remedy)
	}
	return lines
}

func describeChange(change decision.Change) string {
	return change.Summary + " (" + change.Reason + ")"
}
