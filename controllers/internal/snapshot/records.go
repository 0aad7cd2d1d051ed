package snapshot

import (
	"cmp"
	"strconv"
	"strings"
	"time"
	"unique"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/spelling"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

const (
	// byPVCUID indexes our VolumeSnapshots by NAMESPACE/UID.
	byPVCUID = "pvcUID"
	// minScheduledTime is in 2001. A smaller number at the end of a name is a user's, such as data-1 or data-20260610.
	minScheduledTime = 1e9
)

// Kind returns the kind VolumeSnapshot.
func Kind() reconcile.Kind {
	return reconcile.Kind{
		GroupVersionKind: snapshotv1.SchemeGroupVersion.WithKind("VolumeSnapshot"),
		Resource:         "volumesnapshots",
	}
}

// ClassKind returns the kind VolumeSnapshotClass.
func ClassKind() reconcile.Kind {
	return reconcile.Kind{
		GroupVersionKind: snapshotv1.SchemeGroupVersion.WithKind("VolumeSnapshotClass"),
		Resource:         "volumesnapshotclasses",
	}
}

// volumeSnapshot is the record of a VolumeSnapshot. If the snapshot lacks our label, only Meta is filled in.
type volumeSnapshot struct {
	caches.Meta
	// origin is shared by the snapshots of a PVC, which the benchmark's memory goal needs.
	origin unique.Handle[origin]
	// scheduled is 0 unless it has the name that the controller gives. A name cannot be edited, and a user's copy of
	// one of our manifests needs another.
	scheduled   caches.Seconds
	failedSince caches.Seconds
	held, ready bool
	// cutAt is when the storage system took it, if it says.
	cutAt caches.Seconds
	// errorSince is 0 if it has no error.
	errorSince   caches.Seconds
	errorMessage string
}

// origin is what a snapshot was taken of, and under which keep.
type origin struct {
	// pvc is the name of its source, and pvcUID the value of its label.
	pvc              string
	pvcUID           types.UID
	keep, keepSource string
}

func (s *volumeSnapshot) pvc() string       { return s.origin.Value().pvc }
func (s *volumeSnapshot) pvcUID() types.UID { return s.origin.Value().pvcUID }
func (s *volumeSnapshot) keep() string      { return s.origin.Value().keep }

func snapshotsIn(set *caches.Set) *caches.Cache[*volumeSnapshot] {
	indexes := caches.Indexes[*volumeSnapshot]{byPVCUID: func(s *volumeSnapshot) string {
		if s.pvcUID() == "" {
			return ""
		}
		return caches.KeyOf(s.Namespace, string(s.pvcUID()))
	}}
	return caches.CustomResources(set, Kind().GroupVersionResource(), decodeSnapshot, indexes)
}

// snapshotStatus is what is read of a status. The CRD accepts times and sizes that the Go types of its project do not,
// and one of those must not hide whether the snapshot is ready.
type snapshotStatus struct {
	ReadyToUse   bool   `json:"readyToUse"`
	CreationTime string `json:"creationTime"`
	Error        *struct {
		Time    string `json:"time"`
		Message string `json:"message"`
	} `json:"error"`
}

func decodeSnapshot(data []byte) *volumeSnapshot {
	var obj struct {
		metav1.ObjectMeta `json:"metadata"`
		Spec              snapshotv1.VolumeSnapshotSpec `json:"spec"`
		Status            snapshotStatus                `json:"status"`
	}
	_ = utiljson.Unmarshal(data, &obj) // The schema is that of these types.
	s := &volumeSnapshot{Meta: caches.MetaOf(&obj), origin: unique.Make(origin{})}
	if obj.Labels[PVCUIDLabel] == "" {
		return s
	}
	s.origin = unique.Make(origin{
		pvc:        ptr.Deref(obj.Spec.Source.PersistentVolumeClaimName, ""),
		pvcUID:     types.UID(obj.Labels[PVCUIDLabel]),
		keep:       obj.Annotations[keepKey],
		keepSource: obj.Annotations[keepSourceKey],
	})
	s.scheduled = scheduledTimeOf(s)
	s.failedSince = parseSeconds(obj.Annotations[failedSinceKey])
	s.held = hasHold(obj.Annotations) || hasHold(obj.Labels)
	s.ready, s.cutAt = obj.Status.ReadyToUse, parseSeconds(obj.Status.CreationTime)
	if failure := obj.Status.Error; failure != nil {
		s.errorSince, s.errorMessage = cmp.Or(parseSeconds(failure.Time), s.Created), failure.Message
	}
	return s
}

// hasHold also accepts a misspelt key, because a hold that is ignored cannot be made up for.
func hasHold(keys map[string]string) bool {
	for key := range keys {
		if key != keepKey && key != keepSourceKey && key != PVCUIDLabel && spelling.Closest(key, holdKey) != "" {
			return true
		}
	}
	return false
}

func parseSeconds(text string) caches.Seconds {
	t, _ := time.Parse(time.RFC3339, text) // One that cannot be read counts as none.
	return caches.SecondsOf(&metav1.Time{Time: t})
}

// scheduledTimeOf returns the time in a snapshot's name, or 0 if the controller would not have named it so.
func scheduledTimeOf(s *volumeSnapshot) caches.Seconds {
	unix, err := strconv.ParseInt(s.Name[strings.LastIndexByte(s.Name, '-')+1:], 10, 64)
	if err != nil || unix < minScheduledTime {
		return 0
	}
	at := time.Unix(unix, 0)
	if s.Name != reconcile.RunName(s.pvc(), at, "") && s.Name != reconcile.RunName(s.pvc(), at, string(s.pvcUID())) {
		return 0
	}
	return caches.Seconds(unix)
}

// pvcKey returns the key of the PVC that it was taken of, or of a later one with the same name.
func (s *volumeSnapshot) pvcKey() string { return caches.KeyOf(s.Namespace, s.pvc()) }

// isOf reports whether it is one of our snapshots of a PVC, scheduled or not.
func (s *volumeSnapshot) isOf(pvc *caches.PVC) bool {
	return s.pvcUID() == pvc.UID && s.pvc() == pvc.Name
}

// isScheduled leaves out a snapshot whose name has a time in the future, which would put off every run until then.
func (s *volumeSnapshot) isScheduled(now time.Time) bool {
	return s.scheduled > 0 && s.scheduled <= caches.Seconds(now.Add(timing.ClockSkew).Unix())
}

// takenAt returns the point in time that it holds. The storage system's clock counts only if it is plausible.
func (s *volumeSnapshot) takenAt(now time.Time) time.Time {
	if s.cutAt > s.Created && !s.cutAt.Time().After(now) {
		return s.cutAt.Time()
	}
	return s.Created.Time()
}

// snapshotClass is the record of a VolumeSnapshotClass.
type snapshotClass struct {
	caches.Meta
	driver    string
	isDefault bool
}

func classesIn(set *caches.Set) *caches.Cache[*snapshotClass] {
	decode := func(data []byte) *snapshotClass {
		var obj snapshotv1.VolumeSnapshotClass
		_ = utiljson.Unmarshal(data, &obj) // The schema is that of the Go type.
		isDefault := obj.Annotations[defaultClassKey] == "true"
		return &snapshotClass{Meta: caches.MetaOf(&obj), driver: obj.Driver, isDefault: isDefault}
	}
	return caches.ClusterCustomResources(set, ClassKind().GroupVersionResource(), decode)
}
