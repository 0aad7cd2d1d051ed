package caches

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/client-go/tools/cache"
)

// store holds the records of one Cache, and is written by its reflector. It takes the place of an informer, whose
// queues grow to the number of objects and whose indexes take a map for each value. The benchmark's memory goals cannot
// afford either.
type store[T Record] struct {
	// recordOf takes whatever the reflector passes on.
	recordOf    func(obj any) T
	subscribers subscribers[T]
	// synced is closed once the first list is stored.
	synced chan struct{}

	mu      sync.RWMutex
	byKey   map[string]T
	indexes map[string]*index[T]
	// resourceVersion is that of the last list, event or bookmark.
	resourceVersion string
}

var (
	_ cache.TransformingStore      = (*store[*PV])(nil)
	_ cache.ReflectorBookmarkStore = (*store[*PV])(nil)
)

func newStore[T Record](recordOf func(obj any) T, indexes Indexes[T]) *store[T] {
	s := &store[T]{
		recordOf: recordOf,
		synced:   make(chan struct{}),
		byKey:    map[string]T{},
		indexes:  map[string]*index[T]{},
	}
	for name, valueOf := range indexes {
		s.indexes[name] = newIndex(valueOf)
	}
	return s
}

// Transformer has the reflector reduce each object of a streamed list as it arrives.
func (s *store[T]) Transformer() cache.TransformFunc {
	return func(obj any) (any, error) { return s.recordOf(obj), nil }
}

func (s *store[T]) Add(obj any) error { return s.Update(obj) }

func (s *store[T]) Update(obj any) error {
	record := s.recordOf(obj)
	s.applyEvent(record.meta().Key, record.GetResourceVersion(), record)
	return nil
}

func (s *store[T]) Delete(obj any) error {
	var none T
	last := s.recordOf(obj)
	s.applyEvent(last.meta().Key, last.GetResourceVersion(), none)
	return nil
}

// applyEvent stores the record from a watch event, or nil for a deletion, and then notifies the subscribers.
func (s *store[T]) applyEvent(key, resourceVersion string, record T) {
	s.mu.Lock()
	c := s.put(key, record)
	s.resourceVersion = resourceVersion
	s.mu.Unlock()
	s.subscribers.notify(c)
}

// Replace stores a list. The subscribers learn how it differs from the last one, and nothing of the first.
func (s *store[T]) Replace(objects []any, resourceVersion string) error {
	listed := make(map[string]T, len(objects))
	for _, obj := range objects {
		record := s.recordOf(obj)
		listed[record.meta().Key] = record
	}

	var changes []change[T]
	var none T
	s.mu.Lock()
	for key := range s.byKey {
		if listed[key] == none {
			changes = append(changes, s.put(key, none))
		}
	}
	for key, record := range listed {
		changes = append(changes, s.put(key, record))
	}
	s.resourceVersion = resourceVersion
	s.mu.Unlock()

	if !s.hasSynced() {
		close(s.synced)
		return nil
	}
	for _, c := range changes {
		s.subscribers.notify(c)
	}
	return nil
}

func (s *store[T]) Bookmark(resourceVersion string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resourceVersion = resourceVersion
	return nil
}

// Resync is never called, as the reflector has no resync period.
func (*store[T]) Resync() error { return nil }

// put stores a record, or with nil removes the one that has the key. The caller holds the lock.
func (s *store[T]) put(key string, record T) change[T] {
	var none T
	before := s.byKey[key]
	if record == none {
		delete(s.byKey, key)
	} else {
		if before != none {
			record.meta().shareIdentity(before.meta())
		}
		s.byKey[record.meta().Key] = record // The map keeps this string, and key may be a copy of it.
	}
	for _, index := range s.indexes {
		if before != none {
			index.remove(before)
		}
		if record != none {
			index.add(record)
		}
	}
	return change[T]{before: before, after: record}
}

func (s *store[T]) hasSynced() bool {
	select {
	case <-s.synced:
		return true
	default:
		return false
	}
}

func (s *store[T]) lastResourceVersion() string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.resourceVersion
}

func (s *store[T]) get(key string) T {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byKey[key]
}

func (s *store[T]) keys() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.AppendSeq(make([]string, 0, len(s.byKey)), maps.Keys(s.byKey))
}

func (s *store[T]) list() []T {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.AppendSeq(make([]T, 0, len(s.byKey)), maps.Values(s.byKey))
}

func (s *store[T]) by(index, value string) []T {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.indexes[index].find(value)
}
