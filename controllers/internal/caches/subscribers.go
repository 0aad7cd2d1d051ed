package caches

import (
	"context"
	"slices"
	"sync"

	"k8s.io/client-go/tools/cache"
)

// OnChange calls changed for each change from now until ctx ends. before is nil for a new object, and after is nil for
// a deleted one. It skips the objects that are cached already: list them after this call. A cache's subscribers are
// called in turn, so changed must not block.
func (c *Cache[T]) OnChange(ctx context.Context, changed func(before, after T)) {
	c.subscribers.add(&changed)
	context.AfterFunc(ctx, func() { c.subscribers.remove(&changed) })
}

// subscribers is a cache's only event handler. An informer gives each of its handlers a buffer that grows to the number
// of objects and never shrinks, which the benchmark's memory goals cannot afford.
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

func (s *subscribers[T]) notify(before, after T) {
	s.mu.Lock()
	all := s.all
	s.mu.Unlock()
	for _, changed := range all {
		(*changed)(before, after)
	}
}

func (s *subscribers[T]) OnAdd(obj any, isInInitialList bool) {
	if !isInInitialList {
		var none T
		s.notify(none, obj.(T))
	}
}

func (s *subscribers[T]) OnUpdate(before, after any) {
	if before.(T).GetResourceVersion() != after.(T).GetResourceVersion() {
		s.notify(before.(T), after.(T))
	}
}

func (s *subscribers[T]) OnDelete(obj any) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	if last, ok := obj.(T); ok {
		var none T
		s.notify(last, none)
	}
}
