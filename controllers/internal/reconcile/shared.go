package reconcile

import (
	"context"
	"sync"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/lru"
)

const (
	// sharedEventMemory is how long a shared Event is taken to exist once it is recorded.
	sharedEventMemory = 10 * time.Minute
	maxSharedEvents   = 10000
)

// sharedEvents keeps the decisions that share an Event from each asking the API server for it.
type sharedEvents struct {
	mu         sync.Mutex
	recordedAt *lru.Cache
}

func newSharedEvents() *sharedEvents { return &sharedEvents{recordedAt: lru.New(maxSharedEvents)} }

// record records those of a decision's shared Events that are new. It returns false if one must be tried again.
func (s *sharedEvents) record(ctx context.Context, d Decision, a *applier) (allRecorded bool) {
	allRecorded = true
	for _, event := range d.Shared {
		id := event.Reason + event.Message
		if !event.Once {
			id += string(event.On.UID)
		}
		if !s.reserve(id, a.env.Clock.Now()) {
			continue
		}
		if err := a.record(ctx, d, event, false); err != nil {
			klog.FromContext(ctx).V(2).Info("Failed to record an Event", "err", err)
			s.recordedAt.Remove(id)
			allRecorded = false
		}
	}
	return allRecorded
}

// reserve reports whether it is up to the caller to record an Event.
func (s *sharedEvents) reserve(id string, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at, known := s.recordedAt.Get(id); known && now.Sub(at.(time.Time)) < sharedEventMemory {
		return false
	}
	s.recordedAt.Add(id, now)
	return true
}
