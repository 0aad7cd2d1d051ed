// Command bench measures the load that the real binaries put on a real API server, a cloud and a node. It compares them
// with the "floor": a minimal concurrent client that makes only the necessary writes. docs/performance.md has the
// method and the figures.
package main

import (
	"os"
	"slices"

	"github.com/prometheus/procfs"
	"github.com/spf13/pflag"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

// bench holds the options and results of one invocation. Each run of a scenario starts its own clusters.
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
	pflag.StringVar(&b.profiles, "profiles", "",
		"a directory for profiles of the manager and the API server; profiling slows both a little")
	pflag.BoolVar(&b.apart, "apart", false,
		"pin the control plane to half of the cores and everything else to the other half, as if on two machines")
	runs := pflag.Int("runs", 3, "how many times to run the scenarios that are compared with the floor")
	scenarios := []string{
		"labels", "tags", "schedules", "history", "policies", "snapshots", "fleet", "gc", "orphans", "latency",
	}
	only := pflag.StringSlice("only", scenarios, "the scenarios to run; history needs schedules")
	pflag.Parse()
	os.Exit(h.Main(func(t h.T) {
		for _, name := range *only {
			h.Check(t, h.Want(slices.Contains(scenarios, name), "--only: %q must be one of %v", name, scenarios))
		}
		if b.profiles != "" {
			h.Check(t, os.MkdirAll(b.profiles, 0o755))
		}
		b.cores = h.Must(h.Must(procfs.Self())(t).NewStatus())(t).CpusAllowedList
		defer b.print(os.Stdout, b.sizes)
		measure := func(name string, scenario func(h.T)) {
			if slices.Contains(*only, name) && !h.Scope(t.Context(), scenario) {
				t.Fatalf("the scenario %s failed", name)
			}
		}
		for _, n := range b.sizes {
			for run := range *runs {
				var floor result
				measure("labels", func(t h.T) { floor = b.labelsFloor(t, n) })
				measure("labels", func(t h.T) { b.labels(t, n, floor) })
				measure("schedules", func(t h.T) { b.schedules(t, n, run == 0 && slices.Contains(*only, "history")) })
			}
			var withAnnotations float64
			measure("policies", func(t h.T) { withAnnotations = b.annotationsBaseline(t, n) })
			measure("policies", func(t h.T) { b.policies(t, n, withAnnotations) })
			measure("snapshots", func(t h.T) { b.snapshots(t, n) })
			measure("tags", func(t h.T) { b.tags(t, n) })
			measure("fleet", func(t h.T) { b.fleet(t, n) })
			measure("gc", func(t h.T) { b.collect(t, n) })
			measure("orphans", func(t h.T) { b.orphans(t, n) })
		}
		measure("latency", b.latency)
	}))
}
