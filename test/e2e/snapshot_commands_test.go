package e2e

import (
	"fmt"
	"path"
	"strings"
	"testing"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

func TestTheManualsSnapshotExamples(t *testing.T) {
	w, _ := startSnapshots(t)
	w.Class("fast")
	pvc := w.PVC("shop/data", "fast")
	addHistory(w, pvc, "9", 1)
	kubectl := h.Tool(t, "kubectl")
	env := []string{"KUBECONFIG=" + w.Kubeconfig, "PATH=" + path.Dir(kubectl)}
	h.Run(t, env, "/bin/sh", "-ec", commandsUnder(t, "snapshots.md", "Give volumes a schedule")).OK(t)
	m := w.StartManager()
	m.WaitForLog("Snapshot succeeded")
	m.WaitForState("snapshot", "scheduled", 1)
	_, volumes := statusJSON(t, w)
	got := volumes["pv-shop-data"].Operations["snapshot"]
	if got.Source != "StorageClass/fast" || got.LastSuccess.IsZero() || got.NextRun.IsZero() || got.Overdue {
		t.Errorf("got %+v", got)
	}
	wantListed(t, w, "", "--older-than=snapshot=1d")

	w.Apply("%s", example(t, "snapshots.md", "kind: VolumePolicy"))
	label(w, h.NamespaceRef("shop"), "tier", "production")
	w.WaitForPolicy("production", "1 matched")
	w.WaitForEvent("fast", "ScheduleIgnored", "VolumePolicy/production")
	wantText(t, w.Run("explain", "pvc", "data", "-n", "shop").OK(t), "hourly=24,daily=14 (VolumePolicy/production)")
}

func TestSnapshotsAreOffByDefaultAndWaitForTheirCRDs(t *testing.T) {
	w := start(t)
	w.InstallCRDs()
	w.Class("fast", snapshotSchedule, "@every 2s")
	w.PVC("shop/data", "fast")
	m := w.StartManager("--controllers=*")
	w.WaitForEvent("fast", "ScheduleUnsupported", "Add snapshot to --controllers")
	m.Shutdown()
	wantNone(t, "requests", w.Requests(h.ManagerAccount, 0).To("volumesnapshots", "volumesnapshotclasses"))

	w.Args = append(w.Args, "--controllers=*,snapshot", "--min-schedule-interval=1s")
	wantText(t, w.Run("status").OK(t), "the VolumeSnapshot CRDs are not installed")
	m = w.StartManager()
	m.WaitForLog("Waiting for a CRD")
	w.StartSnapshots()
	w.SnapshotClass("standard", h.CephDriver, false)
	m.WaitForLog("Snapshot succeeded")
}

func TestTriggeredSnapshotsAreNeverPruned(t *testing.T) {
	w, snapshotter := startSnapshots(t)
	w.SnapshotClass("gold", h.CephDriver, false)
	w.Class("fast", snapshotSchedule, yearly, snapshotKeep, "1", snapshotClass, "gold")
	pvc := w.PVC("shop/data", "fast")
	addHistory(w, pvc, "1", 1)
	admin := triggerer{t, w.Kubeconfig}

	snapshotter.Fail("the array is busy")
	p := h.StartProcess(t, nil, h.Binary(t, "volume-controller-manager"), admin.args("snapshot data --wait")...)
	p.WaitForLog("busy")
	snapshotter.Fail("")
	wantExit(t, p, 0, "Succeeded: The snapshot is ready to use.")
	w.StartManager()
	h.Eventually(t, func() error { return h.Want(w.Get(snapshotOf(pvc, 1)) == nil, "nothing has been pruned") })

	t.Log("a tenant, who cannot read the StorageClass, gets the class of the newest scheduled snapshot")
	tenant := triggerer{t, w.Account("tenant")}
	w.Grant("tenant", "shop", h.Rule("", "persistentvolumeclaims", "get"))
	wantText(t, tenant.run("snapshot data", 1), "rbac.aggregateSnapshotsToEdit")
	w.Grant("tenant", "shop",
		h.Rule("", "persistentvolumeclaims", "get"),
		h.Rule("snapshot.storage.k8s.io", "volumesnapshots", "list,watch,create"),
	)
	wantText(t, tenant.run("snapshot data --wait", 0), "Using gold", "Succeeded")
	var got []string
	for _, s := range w.Snapshots(pvc.Key) {
		got = append(got, s.GenerateName+*s.Spec.VolumeSnapshotClassName)
	}
	if want := "gold data-snapshot-gold data-snapshot-gold"; strings.Join(got, " ") != want {
		t.Errorf("got the snapshots %q, want %s", got, want)
	}

	w.Annotate(pvc, snapshotClass, "absent")
	wantText(t, admin.run("snapshot data", 1), `"absent" of PersistentVolumeClaim/data does not exist`)
	w.Policy("pause", "snapshot: {suspend: true}")
	wantText(t, admin.run("snapshot data", 1), "VolumePolicy/pause suspends snapshots")
}

func TestOrphansListsTheSnapshotsOfDeletedPVCs(t *testing.T) {
	w, _ := startSnapshots(t)
	live, gone := w.PVC("shop/live", "fast"), w.PVC("shop/data", "fast")
	addHistory(w, live, "7", 1)
	addHistory(w, gone, "7", 3, 2, 1)
	w.Patch(snapshotOf(gone, 3), fmt.Sprintf(`{"metadata": {"labels": {"%spvc-uid": null}}}`, h.SnapshotPrefix))
	w.Delete(gone)
	h.Eventually(t, func() error { return h.Want(w.Get(gone) == nil, "the PVC is not gone yet") })
	w.Apply("%s", strings.ReplaceAll(example(t, "snapshots.md", "dataSource"), "data-1767225600",
		path.Base(snapshotOf(gone, 2).Key)))

	admin := []string{"--kubeconfig=" + w.Kubeconfig}
	report := wantOrphans(t, w, admin, 0, path.Base(snapshotOf(gone, 1).Key))
	wantText(t, fmt.Sprint(report.Orphans), "kind:snapshot", "namespace:shop", "pvc:data", "sizeBytes:1.073741824e+10")
	wantText(t, w.Run("orphans", admin[0]).OK(t), "VolumeSnapshots whose PVC is gone", "1 snapshot (10Gi)")
	report = wantOrphans(t, w, []string{"--kubeconfig=" + orphansReader(w.Cluster)}, 0)
	wantText(t, fmt.Sprint(report.Notes), "The snapshots of cluster local were not checked")
}
