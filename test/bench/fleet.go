package main

import (
	"fmt"
	"strings"
	"time"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

// fleet runs four controllers together, on EBS volumes that have no zone, tags or CronJobs yet. It has no floor, so it
// is the scenario for the largest sizes.
func (b *bench) fleet(t h.T, n int) {
	w := b.startWithEBSVolumes(t, n)
	w.InstallCRDs()
	w.Class("fast")
	w.ConfigFile += "job: {external: true}\n" // No provider reclaims space on EBS.
	applyPolicies(w, never(1), "")
	const controllers = "--controllers=schedule,cronjob,pv-label,pv-tag"
	startAndSettle := func() *h.Manager {
		m := w.StartManager(controllers)
		awaitState(t, m, n, "pv-label", "labelled")
		awaitState(t, m, n, "pv-tag", "tagged")
		awaitState(t, m, n, "schedule", "scheduled")
		awaitState(t, m, n, "cronjob", "idle")
		return m
	}

	mark, start := w.Mark(), time.Now()
	m := startAndSettle()
	b.record("fleet: first start", n, "%.0fs, and %.1fs of the manager's CPU",
		time.Since(start).Seconds(), cpuSeconds(t, m.PID()))
	b.record("fleet: writes each at the first start", n, "%.2f", volumeWrites(w, m, mark)/float64(n))

	start, before := time.Now(), cpuSeconds(t, m.PID())
	profiled := b.profileCPU(w, m, "fleet", n, n/2)
	b.editOneDuringChange(w, m, "fleet: ", n, func() { applyPolicies(w, never(2), "") })
	b.record("fleet: a changed schedule", n, "%.0fs, and %.1fs of the manager's CPU",
		time.Since(start).Seconds(), cpuSeconds(t, m.PID())-before)
	b.record("fleet: CPU of manager since its start", n, "%.1fs", cpuSeconds(t, m.PID()))
	b.recordMemory(t, "fleet: memory of manager", n, m.PID())
	b.recordMemory(t, "fleet: memory of aws", n, m.Child("volume-provider-aws"))
	profiled()
	b.profileHeap(w, m, "fleet", n)
	// The restart is of a settled cluster only once the policies' status is up to date.
	for i := range policies {
		w.WaitForPolicy(fmt.Sprintf("p%02d", i))
	}
	m.Shutdown()

	restart, cloudCalls, cloudWrites := startMeter(w), len(w.EC2.Requests()), len(w.EC2.Writes())
	m = startAndSettle()
	b.record("fleet: a restart", n, "%.0fs, %.1fs of the manager's CPU, and %d cloud calls",
		time.Since(restart.start).Seconds(), cpuSeconds(t, m.PID()), len(w.EC2.Requests())-cloudCalls)
	settle(w, m.PID())
	b.record("fleet: writes at a restart", n, "%.0f, and %d to the cloud",
		float64(restart.read(h.ManagerAccount).writes), len(w.EC2.Writes())-cloudWrites)
	b.recordMemory(t, "fleet: memory of manager after a restart", n, m.PID())
	m.Shutdown()

	// A resync takes longer than this period, so the next one follows at once.
	period := max(time.Duration(n)*time.Millisecond, time.Second)
	w.ConfigFile = strings.Replace(w.ConfigFile, rareResync, fmt.Sprint("resyncPeriod: ", period), 1)
	m = w.StartManager(controllers)
	await(t, m, 3*n/2, "volume_manager_provider_calls_total", `call="GetTags"`)
	b.recordMemory(t, "fleet: memory of manager during a resync", n, m.PID())
}
