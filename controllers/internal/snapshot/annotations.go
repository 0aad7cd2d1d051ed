package snapshot

import (
	"strings"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/spelling"
)

const (
	// Prefix is that of the operation's annotations and labels.
	Prefix = "snapshot.volume-manager.io"
	// PVCUIDLabel marks a VolumeSnapshot as ours, and says which PVC it was taken of.
	PVCUIDLabel = Prefix + "/pvc-uid"
	// ScheduleKey is an annotation of a PVC, a Namespace or a StorageClass.
	ScheduleKey = Prefix + "/schedule"
	// ClassKey names the VolumeSnapshotClass on those objects.
	ClassKey = Prefix + "/class"
	// keepKey sets the keep on those objects. On a VolumeSnapshot it records the keep that was in force at the time.
	keepKey = Prefix + "/keep"
	// keepSourceKey records on a VolumeSnapshot the KIND/NAME of the object that gave its keep.
	keepSourceKey = Prefix + "/keep-source"
	// holdKey, with any value, keeps a VolumeSnapshot from being pruned.
	holdKey = Prefix + "/hold"
	// failedSinceKey says that the snapshots from this scheduled time on had all failed when this one was taken. A
	// status cannot tell a snapshot that was never ready from one that no longer is.
	failedSinceKey = Prefix + "/failed-since"

	defaultClassKey = "snapshot.storage.kubernetes.io/is-default-class"
)

func vocabulary() precedence.Vocabulary {
	names := []string{"keep", "class"}
	return precedence.Vocabulary{
		Names: map[string][]string{
			reconcile.PVCKind().Kind:          names,
			reconcile.NamespaceKind().Kind:    names,
			reconcile.StorageClassKind().Kind: names,
		},
		Advice: map[string]string{
			"hold":    holdKey + " belongs on a VolumeSnapshot.",
			"suspend": "To pause snapshots, set snapshot.suspend in a VolumePolicy.",
		},
		IsMeantForUs: func(prefix string, _ bool) bool {
			first, domain, _ := strings.Cut(prefix, ".")
			return spelling.Closest(first, Name) != "" &&
				spelling.Closest(domain, "volume-manager.io", "csiaddons.openshift.io") != ""
		},
	}
}

// checkSource reports what is wrong with the annotations of a Namespace or a StorageClass, whatever its PVCs.
func (r rules) checkSource(d *reconcile.Decision, annotations caches.Pairs) {
	r.precedence.CheckKeys(d, d.Object, annotations)
	r.precedence.Check(d, annotations)
	if text, ok := annotations.Lookup(keepKey); ok {
		parseKeep(d, d.Object, text)
	}
}
