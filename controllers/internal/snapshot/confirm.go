package snapshot

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
)

// maxReadAge bounds how long a new Pending PVC can go unnoticed while the watch of the PVCs lags.
const maxReadAge = time.Second

// deletion is what the deletion of one snapshot rests on, besides the sources of the schedule and the keep.
type deletion struct {
	snapshot *volumeSnapshot
	// known are all the snapshots with the PVC's label, and remaining the scheduled ones that are to stay.
	known, remaining []*volumeSnapshot
	// since is when the newest input reached its cache.
	since caches.Instant
}

// confirmDeletion reads from the API server that no PVC waits for the snapshot, and then that the others are as the
// decision saw them.
func (c *Controller) confirmDeletion(ctx context.Context, d deletion) error {
	s := d.snapshot
	since := max(d.since, c.env.Caches.Now()-caches.Instant(maxReadAge))
	inUse, err := c.env.Caches.ReadPendingDataSources(ctx, s.Namespace, since)
	if err == nil && inUse.Has(s.Key) {
		err = caches.ErrStale
	}
	if err != nil {
		return fmt.Errorf("confirming that no PVC is restored from %s: %w", s.Key, err)
	}
	live, err := c.snapshots.ReadSelected(ctx, s.Namespace, labels.Set{PVCUIDLabel: string(s.pvcUID)})
	if err == nil && !d.holdsFor(live) {
		err = caches.ErrStale
	}
	if err != nil {
		return fmt.Errorf("confirming the snapshots of the PVC %s: %w", s.pvcKey(), err)
	}
	return nil
}

// holdsFor reports whether each remaining snapshot still exists, and no scheduled one has changed. A snapshot that the
// decision has not seen, or has not seen ready, may record another keep.
func (d deletion) holdsFor(live []metav1.PartialObjectMetadata) bool {
	unchanged := 0
	for _, obj := range live {
		i := slices.IndexFunc(d.known, func(s *volumeSnapshot) bool { return s.UID == obj.UID })
		switch {
		case obj.DeletionTimestamp != nil:
		case i < 0, d.known[i].scheduled > 0 && d.known[i].ResourceVersion != obj.ResourceVersion:
			return false
		case slices.Contains(d.remaining, d.known[i]):
			unchanged++
		}
	}
	return unchanged == len(d.remaining)
}
