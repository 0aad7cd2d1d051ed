package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

const (
	snapshotsPerPVC = 7
	readyStatus     = `"status": {"readyToUse": true, "restoreSize": "10Gi", "creationTime": "2026-01-01T00:00:00Z",
		"boundVolumeSnapshotContentName": "snapcontent-00000000-0000-0000-0000-000000000000"}`
)

// snapshots gives each PVC a full history and one run that is due. The benchmark marks new snapshots ready itself, so
// that the figures leave out the work of Kubernetes' snapshot controller.
func (b *bench) snapshots(t h.T, n int) {
	w, class := b.startWithPVCs(t, n)
	w.Annotate(class, h.Reclaim.Key("schedule"), never(1))
	w.Annotate(class, h.SnapshotPrefix+"schedule", "@yearly")
	w.InstallSnapshotCRDs()
	w.SnapshotClass("standard", h.CephDriver, true)
	addSnapshotHistory(w)
	pause := w.Policy("pause", "snapshot: {suspend: true}")
	start := func(controllers, snapshotState string) *h.Manager {
		m := w.StartManager("--providers=", "--controllers="+controllers)
		awaitState(t, m, n, "cronjob", "idle")
		if snapshotState != "" {
			awaitState(t, m, n, "snapshot", snapshotState)
		}
		settle(w)
		return m
	}
	m := start("schedule,cronjob", "")
	baselineMiB := peakMiB(t, m.PID())
	m.Shutdown()

	// The manager first records the history on the PVs.
	m = start("schedule,cronjob,snapshot", "suspended")
	await(t, m, n, "volume_manager_writes_total", `controller="snapshot"`)
	markSnapshotsReady(w)
	meter := startMeter(w, m.PID())
	w.Delete(pause)
	await(t, m, n, "volume_manager_writes_total", `controller="snapshot"`, `verb="delete"`)
	settle(w)
	run := meter.read(h.ManagerAccount)
	b.record("snapshots: writes for a run", n, "%.2f (all in %.0fs)",
		volumeWrites(w, m, meter.mark)/float64(n), run.took.Seconds())
	b.record("snapshots: reads for a run", n, "%.2f", float64(len(w.Requests(h.ManagerAccount, meter.mark).
		Where(func(r h.Request) bool { return r.Verb == "list" })))/float64(n))
	peak := peakMiB(t, m.PID())
	b.record("snapshots: memory beyond that without the controller", n, "%.0f MiB (%.0f MiB, and %.0f MiB)",
		peak-baselineMiB, peak, baselineMiB)
	b.profileHeap(w, m, "snapshots", n)
	m.Shutdown()

	restart := startMeter(w)
	m = start("schedule,cronjob,snapshot", "scheduled")
	b.record("snapshots: writes at a restart", n, "%.0f", float64(restart.read(h.ManagerAccount).writes))
	b.recordIdle(w, m, "snapshots: idle", n)
}

func addSnapshotHistory(w *h.World) {
	removeStatusSubresource(w, "volumesnapshots.snapshot.storage.k8s.io")
	pvcs, client := w.List("v1", "PersistentVolumeClaim"), w.Kube.Discovery().RESTClient()
	h.Parallel(w.T, snapshotsPerPVC*len(pvcs), func(i int) error {
		pvc := &pvcs[i/snapshotsPerPVC]
		at := time.Date(time.Now().Year()-1-i%snapshotsPerPVC, 1, 1, 0, 0, 0, 0, time.UTC)
		manifest := h.SnapshotManifest(pvc, at, "standard", fmt.Sprint("last=", snapshotsPerPVC))
		return client.Post().AbsPath("/apis", h.SnapshotVersion, "namespaces", pvc.GetNamespace(), "volumesnapshots").
			Body([]byte(strings.TrimSuffix(manifest, "}") + ", " + readyStatus + "}")).Do(w.T.Context()).Error()
	})
}

// markSnapshotsReady does so for each new snapshot, until the scenario ends.
func markSnapshotsReady(w *h.World) {
	ctx, cancel := context.WithCancel(w.T.Context())
	w.T.Cleanup(cancel)
	resource := schema.FromAPIVersionAndKind(h.SnapshotVersion, "").GroupVersion().WithResource("volumesnapshots")
	snapshots := w.Dynamic.Resource(resource)
	version := h.Must(snapshots.List(ctx, metav1.ListOptions{Limit: 1}))(w.T).GetResourceVersion()
	options := metav1.ListOptions{ResourceVersion: version, TimeoutSeconds: new(int64(waitTimeout.Seconds()))}
	events := h.Must(snapshots.Watch(ctx, options))(w.T).ResultChan()
	go func() {
		for event := range events {
			if obj, ok := event.Object.(*unstructured.Unstructured); ok && event.Type == watch.Added {
				go func() {
					// If this fails, the run never ends, and the scenario fails.
					_, _ = snapshots.Namespace(obj.GetNamespace()).Patch(ctx, obj.GetName(), types.MergePatchType,
						[]byte("{"+readyStatus+"}"), metav1.PatchOptions{})
				}()
			}
		}
	}()
}
