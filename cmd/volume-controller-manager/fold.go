package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/output"
)

const (
	// maxNamesInFold is how many objects a folded entry names.
	maxNamesInFold = 3
	// maxFoldsInGroup is how many entries one heading gets for one kind. The rarest share the last.
	maxFoldsInGroup = 6
)

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:]+Z`)

// entry is one change or one finding.
type entry struct {
	// heading is a verb, or a finding's reason.
	heading string
	style   output.Style
	object  decision.Object
	// pvc is the NAMESPACE/NAME of a PV's PVC.
	pvc          string
	text, remedy string
	// names are those that may be in the text, and make it differ from that of a like entry.
	names []string
}

// pattern returns the entry's text without what is particular to its object.
func (e entry) pattern() string {
	text := timestamp.ReplaceAllString(e.text, "")
	for _, name := range e.names {
		if name != "" {
			text = strings.ReplaceAll(text, name, "")
		}
	}
	return text
}

// groupBy keeps the order in which the keys first appear.
func groupBy(entries []entry, key func(entry) string) (groups [][]entry) {
	index := map[string]int{}
	for _, e := range entries {
		k := key(e)
		if _, known := index[k]; !known {
			index[k] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], e)
	}
	return groups
}

// fold puts like entries together, so that their number depends on what is wrong and not on the size of the cluster.
// For wide output it puts together only those that are the same.
func fold(entries []entry, wide bool) (folds [][]entry) {
	for _, group := range groupBy(entries, func(e entry) string { return e.heading + " " + e.object.Kind }) {
		if wide {
			folds = append(folds, groupBy(group, func(e entry) string { return e.text + e.remedy })...)
			continue
		}
		alike := groupBy(group, entry.pattern)
		slices.SortStableFunc(alike, func(a, b []entry) int { return cmp.Compare(len(b), len(a)) })
		if len(alike) > maxFoldsInGroup {
			kept := maxFoldsInGroup - 1
			for kept > 0 && len(alike[kept-1]) == 1 {
				kept--
			}
			alike = append(alike[:kept], slices.Concat(alike[kept:]...))
		}
		folds = append(folds, alike...)
	}
	return folds
}

// printFolded prints a title and entries, unless there are none.
func printFolded(p *output.Printer, title string, entries []entry, wide bool) {
	if len(entries) == 0 {
		return
	}
	p.Line(output.Bold, title+":", "")
	for _, alike := range fold(entries, wide) {
		first := alike[0]
		p.Item(first.style, "  "+first.heading+" ", subject(alike, wide))

		text := first.text
		if slices.ContainsFunc(alike, func(e entry) bool { return e.text != first.text }) {
			text = "For the first: " + text
		}
		p.Paragraph(output.Plain, "      ", text)
		switch {
		case first.remedy == "":
		case slices.ContainsFunc(alike, func(e entry) bool { return e.remedy != first.remedy }):
			p.Paragraph(output.Plain, "      ", "What to do for the first: "+first.remedy)
		default:
			p.Paragraph(output.Plain, "      ", "What to do: "+first.remedy)
		}
		if names := objectNames(alike); len(names) > 1 && wide {
			for _, name := range names {
				p.Line(output.Plain, "      - ", first.object.Kind+"/"+name)
			}
		}
	}
	p.Blank()
}

// subject says which objects a fold is about. One object can have several of its entries.
func subject(alike []entry, wide bool) string {
	kind, names := alike[0].object.Kind, objectNames(alike)
	text := output.Count(len(names), kind)
	if len(names) == 1 {
		text = kind + "/" + names[0]
	} else if !wide {
		text += ": " + output.Names(names, maxNamesInFold)
	}
	if len(alike) > len(names) {
		return fmt.Sprintf("%d times, for %s", len(alike), text)
	}
	return text
}

// objectNames names each object once.
func objectNames(entries []entry) (names []string) {
	for _, same := range groupBy(entries, entry.name) {
		names = append(names, same[0].name())
	}
	return names
}

func (e entry) name() string {
	name := strings.TrimPrefix(e.object.String(), e.object.Kind+"/")
	if e.pvc == "" {
		return name
	}
	return fmt.Sprintf("%s (PVC %s)", name, e.pvc)
}
