package snapshot

import (
	"context"
	"fmt"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

// slotLifetime is how long a snapshot that is not ready counts against its driver's limit. After that, one that is
// stuck holds up nobody else.
const slotLifetime = 10 * time.Minute

// timetable gives all PVCs of a namespace the same stagger, so that an application's volumes are taken together.
func (v view) timetable(schedule *cronspec.Schedule) timing.Timetable {
	return timing.Timetable{Schedule: schedule, Stagger: v.Settings.Stagger, Seed: v.PVC.Namespace, Window: v.Window}
}

// align gives @every the same times for all PVCs, whenever each got its schedule.
func align(schedule *cronspec.Schedule, since time.Time) time.Time {
	if schedule.IsInterval() {
		return since.Truncate(schedule.Interval)
	}
	return since
}

func (r rules) limits(driver string) []reconcile.Limit {
	return []reconcile.Limit{{Scope: "snapshots", Name: driver, Max: r.maxPending}}
}

// slotEnd returns when a snapshot that has never been ready stops counting against its driver's limit.
func (s *volumeSnapshot) slotEnd() time.Time { return s.Created.Time().Add(slotLifetime) }

// create adds the snapshot of a scheduled time.
func (r rules) create(d *reconcile.Decision, v view, h history, scheduled time.Time, class string, keep keepInForce) {
	name := reconcile.RunName(v.PVC.Name, scheduled, "")
	if v.nameTaken(name) {
		name = reconcile.RunName(v.PVC.Name, scheduled, string(v.PVC.UID))
	}
	// It has no ownerReference: deleting a PVC is when its snapshots are needed.
	obj := &snapshotv1.VolumeSnapshot{
		TypeMeta:   metav1.TypeMeta{APIVersion: Kind().GroupVersion().String(), Kind: Kind().Kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: v.PVC.Namespace, Name: name},
		Spec: snapshotv1.VolumeSnapshotSpec{
			Source:                  snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: &v.PVC.Name},
			VolumeSnapshotClassName: &class,
		},
	}
	obj.Labels, _ = r.filter.Apply(v.PVC.Labels.Map())
	metav1.SetMetaDataLabel(&obj.ObjectMeta, PVCUIDLabel, string(v.PVC.UID))
	if keep.valid {
		metav1.SetMetaDataAnnotation(&obj.ObjectMeta, keepKey, keep.String())
	}
	if keep.valid && keep.source != "" {
		metav1.SetMetaDataAnnotation(&obj.ObjectMeta, keepSourceKey, keep.source)
	}
	if failed := h.failedSinceLastReady(); len(failed) > 0 {
		first := failed[len(failed)-1].scheduled.Time()
		metav1.SetMetaDataAnnotation(&obj.ObjectMeta, failedSinceKey, timing.Timestamp(first).String())
	}

	change := Kind().Change(decision.Create, &caches.Meta{Namespace: v.PVC.Namespace, Name: name},
		"take a snapshot with the class "+class, fmt.Sprintf("the run of %s is due", timing.Timestamp(scheduled)))
	change.New, change.Limits = obj, r.limits(v.Driver())
	change.NotAfter = v.Window.NextClose(v.now)
	// A snapshot names its PVC without a UID, and records the keep that decides over all the others.
	change.Confirm = v.Inputs
	v.ConfirmPolicies(&change)
	change.Done = func(_ context.Context, err error) {
		if err == nil {
			v.taken(scheduled)
		}
	}
	d.Changes = append(d.Changes, change)
}
