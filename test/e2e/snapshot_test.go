package e2e

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

const (
	snapshotSchedule = h.SnapshotPrefix + "schedule"
	snapshotKeep     = h.SnapshotPrefix + "keep"
	snapshotClass    = h.SnapshotPrefix + "class"
	// yearly is due for a PVC whose newest snapshot is from last year, and not again during a test.
	yearly = "0 0 1 1 *"
)

// startSnapshots returns a cluster with Kubernetes' snapshot controller and the VolumeSnapshotClass standard. Its
// managers run only the snapshot controller.
func startSnapshots(t *testing.T) (*h.World, *h.Snapshotter) {
	w := start(t)
	w.InstallCRDs()
	snapshotter := w.StartSnapshots()
	w.SnapshotClass("standard", h.CephDriver, true)
	w.Settings(`{cronjob-stagger-window: "0"}`)
	w.Args = append(w.Args, "--controllers=snapshot", "--providers=", "--min-schedule-interval=1s")
	return w, snapshotter
}

func newYear(yearsAgo int) time.Time {
	return time.Date(time.Now().UTC().Year()-yearsAgo, 1, 1, 0, 0, 0, 0, time.UTC)
}

// snapshotOf returns the Ref of a PVC's snapshot of a New Year's Day.
func snapshotOf(pvc h.Ref, yearsAgo int) h.Ref {
	return h.SnapshotRef(fmt.Sprint(pvc.Key, "-", newYear(yearsAgo).Unix()))
}

// addHistory gives a PVC a ready snapshot of each of some New Year's Days.
func addHistory(w *h.World, pvc h.Ref, keep string, yearsAgo ...int) {
	w.T.Helper()
	for _, n := range yearsAgo {
		w.PastSnapshot(pvc, newYear(n), "standard", keep)
	}
	waitForHistory(w, pvc, yearsAgo...)
}

// hasHistory checks that a PVC's snapshots are ready, and are exactly those of some New Year's Days, the oldest first.
func hasHistory(w *h.World, pvc h.Ref, yearsAgo ...int) error {
	var got, want []string
	for _, s := range w.Snapshots(pvc.Key) {
		got = append(got, fmt.Sprint(s.Name, " ", h.IsReady(s)))
	}
	for _, n := range yearsAgo {
		want = append(want, fmt.Sprint(path.Base(snapshotOf(pvc, n).Key), " ", true))
	}
	return h.Want(slices.Equal(got, want), "%s has the snapshots %q, want %q", pvc.Key, got, want)
}

func waitForHistory(w *h.World, pvc h.Ref, yearsAgo ...int) {
	w.T.Helper()
	h.Eventually(w.T, func() error { return hasHistory(w, pvc, yearsAgo...) })
}

func snapshotWrites(w *h.World, mark int64, verb string) h.Requests {
	return w.Requests(h.ManagerAccount, mark).To("volumesnapshots").Where(func(r h.Request) bool {
		return r.Verb == verb
	})
}

func TestAStorageClassAnnotationGivesSnapshotsAndPrunesThem(t *testing.T) {
	w, _ := startSnapshots(t)
	class := w.Class("fast", snapshotSchedule, "@every 3s", snapshotKeep, "2")
	pvc := w.PVC("shop/data", "fast", func(pvc *v1.PersistentVolumeClaim, _ *v1.PersistentVolume) {
		pvc.Labels = map[string]string{"team": "shop", "app.kubernetes.io/name": "db"}
	})
	m := w.StartManager()
	m.Eventually(func() error {
		deleted := snapshotWrites(w, 0, "delete")
		return h.Want(len(deleted) >= 2, "%d snapshots were pruned", len(deleted))
	})
	m.WaitForLog("Snapshot succeeded")
	w.Annotate(class, snapshotSchedule, yearly)
	m.Eventually(func() error {
		snapshots := w.Snapshots(pvc.Key)
		return h.Want(len(snapshots) == 2 && h.IsReady(snapshots[1]), "there are %d snapshots", len(snapshots))
	})
	s := w.Snapshots(pvc.Key)[1]
	wantLabels := fmt.Sprintf("map[%spvc-uid:%s team:shop]", h.SnapshotPrefix, w.Get(pvc).GetUID())
	if fmt.Sprint(s.Labels) != wantLabels || len(s.OwnerReferences) > 0 || s.Annotations[snapshotKeep] != "last=2" ||
		*s.Spec.VolumeSnapshotClassName != "standard" {
		t.Errorf("got %+v", s)
	}

	t.Log("deleting the schedule, the StorageClass and the PVC deletes no snapshot")
	w.Delete(class)
	m.WaitForState("snapshot", "waiting", 1)
	w.WaitForEvent("data", "ScheduleIgnored", "StorageClass fast is missing")
	kept := len(w.Snapshots(pvc.Key))
	mark := w.Mark()
	w.Delete(pvc)
	m.WaitForState("snapshot", "waiting", 0)
	wantNone(t, "deletions", snapshotWrites(w, mark, "delete"))
	if got := len(w.Snapshots(pvc.Key)); got != kept || kept < 2 {
		t.Errorf("%d of %d snapshots are left", got, kept)
	}
}

func TestASnapshotRunCostsThreeWritesAndIsMadeOnce(t *testing.T) {
	w, _ := startSnapshots(t)
	w.Class("fast", snapshotSchedule, yearly, snapshotKeep, "2")
	pvc := w.PVC("shop/data", "fast")
	addHistory(w, pvc, "2", 4, 3)
	pause := w.Policy("pause", "snapshot: {suspend: true}")
	m := w.StartManager()
	m.WaitForState("snapshot", "suspended", 1)
	m.WaitForMetric(1, "volume_manager_writes_total", `controller="snapshot"`) // That is the record of the history.

	t.Log("after an outage, only the latest missed time runs")
	mark := w.Mark()
	w.Delete(pause)
	waitForHistory(w, pvc, 3, 0)
	m.WaitForMetric(4, "volume_manager_writes_total", `controller="snapshot"`)
	if writes := w.Requests(h.ManagerAccount, mark).Writes().Except("leases", "volumepolicies"); len(writes) != 3 {
		t.Errorf("the run made the writes %v", writes)
	}
	m.Shutdown()

	t.Log("deleting the ready snapshot does not repeat its run, even across a restart")
	w.Delete(snapshotOf(pvc, 0))
	h.Eventually(t, func() error { return h.Want(w.Get(snapshotOf(pvc, 0)) == nil, "it is not gone yet") })
	mark = w.Mark()
	w.StartManager().WaitForState("snapshot", "scheduled", 1)
	wantNone(t, "writes", w.Requests(h.ManagerAccount, mark).Writes().Except("leases"))
}

func TestPruningSparesWhatIsHeldInUseOrSomeoneElses(t *testing.T) {
	w, _ := startSnapshots(t)
	w.Class("fast", snapshotSchedule, yearly, snapshotKeep, "1")
	pvc := w.PVC("shop/data", "fast")
	addHistory(w, pvc, "9", 5, 4, 3, 2, 1)
	w.Annotate(snapshotOf(pvc, 5), h.SnapshotPrefix+"hold", "audit")
	label(w, snapshotOf(pvc, 4), h.SnapshotPrefix+"pvc-uid", "that-of-an-earlier-pvc")
	// This is the manual's own example of a restore.
	restore := strings.ReplaceAll(example(t, "snapshots.md", "dataSource"), "data-1767225600",
		path.Base(snapshotOf(pvc, 3).Key))
	restored := w.Apply("%s", restore)

	t.Log("a lowered keep deletes nothing yet, and plan says what will go")
	wantText(t, w.Run("plan").OK(t), "KeepLowered", "deletes 2 snapshots", "(0 irreversible)")
	m := w.StartManager()
	waitForHistory(w, pvc, 5, 4, 3, 0)
	wantText(t, w.Run("explain", "pvc", "data", "-n", "shop").OK(t),
		"kept by last", "kept by "+h.SnapshotPrefix+"hold", "Pending PVC shop/data-restored")
	m.Shutdown()

	t.Log("once the restore is done, plan marks the deletion irreversible, and --dry-run does not make it")
	w.Restore(h.RefOf(restored))
	wantText(t, w.Run("plan").OK(t), "(1 irreversible)", path.Base(snapshotOf(pvc, 3).Key))
	mark := w.Mark()
	m = w.StartManager("--dry-run")
	m.WaitForLog(path.Base(snapshotOf(pvc, 3).Key))
	m.Shutdown()
	wantNone(t, "writes", w.Requests(h.ManagerAccount, mark).Writes())
	w.StartManager()
	waitForHistory(w, pvc, 5, 4, 0)
}

func TestBadSnapshotInputGetsOneEventAndDeletesNothing(t *testing.T) {
	w, _ := startSnapshots(t)
	w.SnapshotClass("foreign", h.EBSDriver, false)
	cases := []struct{ key, value, reason string }{
		{snapshotKeep, "0", "InvalidKeep"},
		{snapshotKeep, "-1", "InvalidKeep"},
		{snapshotKeep, "7d", "InvalidKeep"},
		{snapshotKeep, "dayly=7", "InvalidKeep"},
		{snapshotClass, "absent", "InvalidSnapshotClass"},
		{snapshotClass, "foreign", "InvalidSnapshotClass"},
	}
	for i, c := range cases {
		class := fmt.Sprint("class-", i)
		w.Class(class, snapshotSchedule, yearly, c.key, c.value)
		addHistory(w, w.PVC(fmt.Sprint("shop/a-", i), class), "1", 2, 1)
		w.PVC(fmt.Sprint("shop/b-", i), class)
	}
	w.Class("fast", snapshotSchedule, yearly)
	w.PVC("shop/on-gce", "fast", func(_ *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) {
		pv.Spec.CSI.Driver = h.PDDriver
	})
	full := w.PVC("bank/ledger", "fast")
	addHistory(w, full, "2", 2, 1)
	const resource = "count/volumesnapshots.snapshot.storage.k8s.io"
	quota := h.RefOf(w.Apply(`
apiVersion: v1
kind: ResourceQuota
metadata: {namespace: bank, name: snapshots}
spec: {hard: {%s: "2"}}
`, resource))
	w.Patch(quota, fmt.Sprintf(`{"status": {"hard": {%[1]q: "2"}, "used": {%[1]q: "2"}}}`, resource), "status")
	// The refusals of the quota are 403s, which would fail the test for the manager's usual account.
	m := w.StartManager("--kubeconfig=" + w.Account("other", h.Rule("*", "*", "*")))

	for i, c := range cases {
		w.WaitForEvent(fmt.Sprint("class-", i), c.reason, fmt.Sprintf("%q", c.value))
	}
	w.WaitForEvent("fast", "ScheduleUnsupported", h.PDDriver, "has no VolumeSnapshotClass")
	w.WaitForEvent("ledger", "WriteFailed", "exceeded quota")
	t.Log("with an invalid keep, snapshots are still taken")
	for i := range 4 {
		waitForHistory(w, h.PVCRef(fmt.Sprint("shop/a-", i)), 2, 1, 0)
	}
	m.WaitForState("snapshot", "invalid", 2*len(cases))
	m.Shutdown()
	wantNone(t, "deletions", w.Requests("other", 0).Where(func(r h.Request) bool { return r.Verb == "delete" }))
	warnings := metav1.ListOptions{FieldSelector: "type=Warning,source=volume-controller-manager"}
	if events := h.Must(w.Kube.CoreV1().Events("").List(t.Context(), warnings))(t).Items; len(events) != len(cases)+2 {
		t.Errorf("got %d Warnings, want %d: %v", len(events), len(cases)+2, events)
	}
}

func TestUnreadySnapshotsAreLimitedAndPruneNothing(t *testing.T) {
	w, snapshotter := startSnapshots(t)
	w.ConfigFile += "snapshot: {maxPendingPerDriver: 2}\n"
	w.Class("fast", snapshotSchedule, yearly, snapshotKeep, "1")
	var pvcs []h.Ref
	for i := range 4 {
		pvcs = append(pvcs, w.PVC(fmt.Sprint("shop/data-", i), "fast"))
		addHistory(w, pvcs[i], "1", 1)
	}
	snapshotter.Fail("out of space")
	for range 2 { // The limit also holds after a restart.
		m := w.StartManager()
		m.WaitForState("snapshot", "active", 2)
		m.WaitForState("snapshot", "due", 2)
		m.Shutdown()
	}
	if created := snapshotWrites(w, 0, "create"); len(created) != 2 {
		t.Errorf("got the creates %v, want 2", created)
	}
	wantNone(t, "deletions", snapshotWrites(w, 0, "delete"))

	w.StartManager()
	snapshotter.Fail("")
	for _, pvc := range pvcs {
		waitForHistory(w, pvc, 0)
	}
}

func TestNoSnapshotIsPrunedFromAStaleCache(t *testing.T) {
	for name, c := range map[string]struct {
		resource string
		change   func(w *h.World, pvc h.Ref)
		want     []int
	}{
		"the newest is deleted": {"volumesnapshots", func(w *h.World, pvc h.Ref) {
			w.Delete(snapshotOf(pvc, 0))
		}, []int{1}},
		"the oldest is held": {"volumesnapshots", func(w *h.World, pvc h.Ref) {
			w.Annotate(snapshotOf(pvc, 1), h.SnapshotPrefix+"hold", "")
		}, []int{1, 0}},
		"the keep is raised": {"storageclasses", func(w *h.World, _ h.Ref) {
			w.Class("fast", snapshotSchedule, yearly, snapshotKeep, "5")
		}, []int{1, 0}},
		"a restore begins": {"persistentvolumeclaims", func(w *h.World, pvc h.Ref) {
			w.Apply("%s", strings.ReplaceAll(example(t, "snapshots.md", "dataSource"), "data-1767225600",
				path.Base(snapshotOf(pvc, 1).Key)))
		}, []int{1, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			w, _ := startSnapshots(t)
			w.Class("fast", snapshotSchedule, yearly, snapshotKeep, "1")
			pvc := w.PVC("shop/data", "fast")
			addHistory(w, pvc, "1", 1, 0)
			pause := w.Policy("pause", "snapshot: {suspend: true}")
			m, proxy := startBehindProxy(w)
			m.WaitForState("snapshot", "suspended", 1)

			release := proxy.HoldWatch(c.resource)
			defer release()
			c.change(w, pvc)
			mark := w.Mark()
			w.Delete(pause)
			m.Eventually(func() error {
				h.Check(t, hasHistory(w, pvc, c.want...))
				reads := len(listsSince(w, mark, c.resource)) + len(snapshotWrites(w, mark, "delete"))
				return h.Want(reads >= 3, "the manager has not noticed that its cache is stale")
			})
		})
	}
}
