package caches

import (
	"context"
	"slices"
	"sync"
)

// OnChange calls changed for each change from now until ctx ends. before is nil for a new object, and after is nil for
// a deleted one. It skips the objects that are cached already: list them after this call. The cache takes no further
// event until changed returns, so that must not block.
func (c *Cache[T]) OnChange(ctx context.Context, changed func(before, after T)) {
	c.store.subscribers.add(&changed)
	context.AfterFunc(ctx, func() { c.store.subscribers.remove(&changed) })
}

// change is one key's record before and after a write to the store. Either may be nil.
type change[T Record] struct{ before, after T }

// isEmpty is true of an object that a new list shows as it was.
func (c change[T]) isEmpty() bool {
	var none T
	if c.before == none || c.after == none {
		return c.before == c.after
	}
	return c.before.GetResourceVersion() == c.after.GetResourceVersion()
}

// subscribers are the functions that were passed to a cache's OnChange.
type subscribers[T Record] struct {
	mu sync.Mutex
	// all is replaced, and never changed in place.
	all []*func(before, after T)
}

func (s *subscribers[T]) add(changed *func(before, after T)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(slices.Clip(s.all), changed)
}

func (s *subscribers[T]) remove(changed *func(before, after T)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.all, changed)
	s.all = slices.Concat(s.all[:i], s.all[i+1:])
}

func (s *subscribers[T]) notify(c change[T]) {
	if c.isEmpty() {
		return
	}
	s.mu.Lock()
	all := s.all
	s.mu.Unlock()
	for _, changed := range all {
		(*changed)(c.before, c.after)
	}
}
