package reconcile

import (
	"context"
	"sync"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/lru"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
)

const (
	// sharedEventMemory is how long a shared Event is taken to exist once it is recorded.
	sharedEventMemory = 10 * time.Minute
	maxSharedEvents   = 10000
)

// sharedEvents keeps the decisions that share an Event from each asking the API server for it.
type sharedEvents struct {
	mu       sync.Mutex
	recorded *lru.Cache
}

type recording struct {
	at time.Time
	on decision.Object
}

func newSharedEvents() *sharedEvents { return &sharedEvents{recorded: lru.New(maxSharedEvents)} }

// record records those of a decision's shared Events that are new. It returns false if one must be tried again.
func (s *sharedEvents) record(ctx context.Context, d Decision, a *applier) (allRecorded bool) {
	allRecorded = true
	for _, event := range d.Shared {
		id := event.Reason + event.Message
		if !event.Once {
			id += string(event.On.UID)
		}
		if !s.reserve(id, &event, a.env.Clock.Now()) {
			continue
		}
		if err := a.record(ctx, d, event, false); err != nil {
			klog.FromContext(ctx).V(2).Info("Failed to record an Event", "err", err)
			s.recorded.Remove(id)
			allRecorded = false
		}
	}
	return allRecorded
}

// reserve reports whether it is up to the caller to record an Event. It moves one that is recorded only once to the
// object that has had it before.
func (s *sharedEvents) reserve(id string, event *Event, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if value, known := s.recorded.Get(id); known {
		last := value.(recording)
		if now.Sub(last.at) < sharedEventMemory {
			return false
		}
		if event.Once && now.Sub(last.at) < 2*sharedEventMemory {
			event.On = last.on
		}
	}
	s.recorded.Add(id, recording{at: now, on: event.On})
	return true
}
