package main

import (
	"fmt"
	"time"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

const policies = 50

var scheduleFlags = []string{"--controllers=schedule,cronjob", "--providers="}

// volumeWrites returns how many writes the manager has made since a mark, apart from those of a policy's status.
// It first waits for the manager too, which can be busy deciding for seconds without a request.
func volumeWrites(w *h.World, m *h.Manager, mark int64) float64 {
	settle(w, m.PID())
	return float64(len(w.Requests(h.ManagerAccount, mark).Writes().Except("leases", "events", "volumepolicies")))
}

// setSchedules makes a first schedule and then a changed one take effect, and returns the manager's peak memory.
func (b *bench) setSchedules(w *h.World, m *h.Manager, n int, name string, set func(schedule string)) float64 {
	awaitState(w.T, m, 2*n, "schedule", "unscheduled")
	for i, step := range []string{"first CronJobs", "a changed schedule"} {
		mark := w.Mark()
		set(never(1 + i))
		await(w.T, m, (2+i)*n, "volume_manager_writes_total", `controller="schedule"`)
		b.record(name+": writes each for "+step, n, "%.2f", volumeWrites(w, m, mark)/float64(n))
	}
	return peakMiB(w.T, m.PID())
}

// annotationsBaseline returns the peak memory of a manager that gets its schedules from a StorageClass.
func (b *bench) annotationsBaseline(t h.T, n int) float64 {
	w, class := b.startWithPVCs(t, n)
	return b.setSchedules(w, w.StartManager(scheduleFlags...), n, "annotations", func(schedule string) {
		w.Annotate(class, h.Reclaim.Key("schedule"), schedule)
	})
}

// applyPolicies gives the PVCs their schedule from 50 policies, each of which selects by Namespace and by PVC label.
// One policy wins for each namespace, and the others match but lose.
func applyPolicies(w *h.World, schedule, extra string) {
	for i := range policies {
		w.Policy(fmt.Sprintf("p%02d", i), fmt.Sprintf(`match: {
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: team-%d}},
    pvcSelector: {matchExpressions: [{key: tier, operator: NotIn, values: [db]}]}},
  reclaimSpace: {schedule: %q, maxAge: 2160h, window: {schedule: "0 22 * * *", duration: 6h}, %s}`,
			i%namespaces, schedule, extra))
	}
}

// policies repeats annotationsBaseline with policies.
func (b *bench) policies(t h.T, n int, baselineMiB float64) {
	w, _ := b.startWithPVCs(t, n)
	m := w.StartManager(scheduleFlags...)
	peak := b.setSchedules(w, m, n, "policies", func(schedule string) { applyPolicies(w, schedule, "") })
	b.record("policies: memory over that with annotations", n, "%.2f (%.0f MiB, and %.0f MiB)",
		peak/baselineMiB, peak, baselineMiB)

	mark := w.Mark()
	applyPolicies(w, never(2), "timeout: 1h")
	b.record("policies: writes for volumes after an edit that changes nothing", n, "%.0f", volumeWrites(w, m, mark))

	start := time.Now()
	incident := w.Policy("incident", "reclaimSpace: {suspend: true}")
	m.WaitForState("cronjob", "suspended", n)
	b.record("policies: until every CronJob is suspended", n, "%.2fs", time.Since(start).Seconds())
	w.Delete(incident)
	awaitState(t, m, n, "cronjob", "idle")
	b.record("policies: writes for volumes to suspend and resume", n, "%.0f", volumeWrites(w, m, mark))
	m.Shutdown()

	restart := startMeter(w)
	m = w.StartManager(scheduleFlags...)
	awaitState(t, m, n, "schedule", "scheduled")
	awaitState(t, m, policies, "policy", "ready")
	settle(w, m.PID())
	b.record("policies: writes at a restart", n, "%.0f", float64(restart.read(h.ManagerAccount).writes))
}
