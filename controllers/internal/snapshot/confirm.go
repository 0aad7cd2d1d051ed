package snapshot

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
)

// maxReadAge is how long one read may confirm several deletions. It bounds how long a change can go unnoticed while a
// watch lags.
const maxReadAge = time.Second

// pruning is what the deletions of one decision rest on, besides the sources of the schedule and the keep.
type pruning struct {
	// remaining are the scheduled snapshots that are to stay.
	remaining []*volumeSnapshot
	// since is when the newest input reached its cache.
	since caches.Instant
	// confirmedAt is when remaining were last found unchanged, or 0.
	confirmedAt caches.Instant
}

// confirmDeletion reads from the API server that no PVC waits for a snapshot, and then that those which are to stay are
// as the decision saw them.
func (c *Controller) confirmDeletion(ctx context.Context, s *volumeSnapshot, p *pruning) error {
	set := c.env.Caches
	inUse, err := set.ReadPendingDataSources(ctx, s.Namespace, max(p.since, set.Now()-caches.Instant(maxReadAge)))
	if err == nil && inUse.Has(s.Key) {
		err = caches.ErrStale
	}
	if err != nil {
		return fmt.Errorf("confirming that no PVC is restored from %s: %w", s.Key, err)
	}
	if p.confirmedAt > 0 && time.Duration(set.Now()-p.confirmedAt) < maxReadAge {
		return nil
	}
	// Each is read by its name. A list by label can make the API server decode every snapshot in the namespace.
	var inputs []caches.Input
	for _, other := range slices.Backward(p.remaining) { // The newest matters most, so it is read last.
		inputs = append(inputs, c.snapshots.Input(other.Key, other))
	}
	if err := set.Confirm(ctx, inputs); err != nil {
		return err
	}
	p.confirmedAt = set.Now()
	return nil
}
