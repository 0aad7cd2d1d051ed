// Command bench measures what the real binaries cost a real API server, a cloud and a node. Its baseline is the floor: a
// bare concurrent client that makes only the necessary writes. docs/performance.md has the method and the figures.
package main

import (
	"os"
	"slices"

	"github.com/prometheus/procfs"
	"github.com/spf13/pflag"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

// bench is one invocation. Each run of a work gets clusters of its own.
type bench struct {
	table
	profiles string
	apart    bool
	cores    []uint64
	sizes    []int
}

func main() {
	b := &bench{table: table{cells: map[cell][]sample{}}}
	pflag.IntSliceVar(&b.sizes, "sizes", []int{1000, 10000}, "the numbers of objects")
	pflag.StringVar(&b.profiles, "profiles", "", "a folder for profiles of the manager and the API server, which cost both some time")
	pflag.BoolVar(&b.apart, "apart", false, "keep the control plane to half of the cores, and all else to the other half, as if on two machines")
	runs := pflag.Int("runs", 3, "how often to measure the works that have a floor")
	works := []string{"labels", "schedules", "history", "gc", "latency"}
	only := pflag.StringSlice("only", works, "the works to measure; history needs schedules")
	pflag.Parse()
	os.Exit(h.Main(func(t h.T) {
		for _, name := range *only {
			h.Check(t, h.Want(slices.Contains(works, name), "--only: %q is none of %v", name, works))
		}
		if b.profiles != "" {
			h.Check(t, os.MkdirAll(b.profiles, 0o755))
		}
		b.cores = h.Must(h.Must(procfs.Self())(t).NewStatus())(t).CpusAllowedList
		defer b.print(os.Stdout, b.sizes)
		measure := func(name string, work func(h.T)) {
			if slices.Contains(*only, name) && !h.Scope(t.Context(), work) {
				t.Fatalf("the work %s failed", name)
			}
		}
		for _, n := range b.sizes {
			for run := range *runs {
				var floor result
				measure("labels", func(t h.T) { floor = b.labelsFloor(t, n) })
				measure("labels", func(t h.T) { b.labels(t, n, floor) })
				measure("schedules", func(t h.T) { b.schedules(t, n, run == 0 && slices.Contains(*only, "history")) })
			}
			measure("gc", func(t h.T) { b.collect(t, n) })
		}
		measure("latency", b.latency)
	}))
}
