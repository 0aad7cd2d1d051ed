// Command bench measures what the real binaries cost a real API server, a cloud and a node. Its baseline is the floor: a
// bare concurrent client that makes only the necessary writes. docs/performance.md has the method and the figures.
package main

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/spf13/pflag"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

// bench is one run. Each work gets clusters of its own.
type bench struct {
	profiles string
	sizes    []int
	rows     []string
	cells    map[string]map[int]string
}

func main() {
	b := &bench{cells: map[string]map[int]string{}}
	pflag.IntSliceVar(&b.sizes, "sizes", []int{1000, 10000}, "the numbers of objects")
	pflag.StringVar(&b.profiles, "profiles", "", "a folder for the manager's CPU and heap profiles")
	only := pflag.StringSlice("only", []string{"labels", "schedules", "history", "gc", "latency"}, "the works to measure; history needs schedules")
	pflag.Parse()
	os.Exit(h.Main(func(t h.T) {
		defer b.print()
		run := func(name string, work func(h.T)) {
			if slices.Contains(*only, name) && !h.Scope(t.Context(), work) {
				t.Fatalf("the work %s failed", name)
			}
		}
		for _, n := range b.sizes {
			var floor result
			run("labels", func(t h.T) { floor = labelsFloor(t, n) })
			run("labels", func(t h.T) { b.labels(t, n, floor) })
			run("schedules", func(t h.T) { b.schedules(t, n, slices.Contains(*only, "history")) })
			run("gc", func(t h.T) { b.collect(t, n) })
		}
		run("latency", b.latency)
	}))
}

func (b *bench) record(row string, n int, format string, args ...any) {
	if b.cells[row] == nil {
		b.rows, b.cells[row] = append(b.rows, row), map[int]string{}
	}
	b.cells[row][n] = fmt.Sprintf(format, args...)
	fmt.Fprintf(os.Stderr, "%d: %s: %s\n", n, row, b.cells[row][n])
}

func (b *bench) print() {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nWORK")
	for _, n := range b.sizes {
		fmt.Fprintf(table, "\t%d OBJECTS", n)
	}
	for _, row := range b.rows {
		fmt.Fprint(table, "\n", row)
		for _, n := range b.sizes {
			fmt.Fprint(table, "\t", b.cells[row][n])
		}
	}
	fmt.Fprintln(table)
	_ = table.Flush()
}
