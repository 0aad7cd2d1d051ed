package caches

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/utils/clock"
)

// expectationTimeout ends the wait for a write whose event never comes, as when the object is deleted during a relist.
// Preconditions keep a decision on the stale cache from doing harm.
const expectationTimeout = 30 * time.Second

// Write is a write of ours that a cache may not have observed yet.
type Write struct {
	Resource schema.GroupResource
	Key      string
	UID      types.UID
	// ResourceVersion is the object's after the write. It is empty for a deletion.
	ResourceVersion string
}

// Expect returns a channel that is closed once the cache has observed a write, or 30 seconds have passed. It returns
// nil if there is nothing to wait for. Deciding again before then would repeat the write.
func (s *Set) Expect(write Write) <-chan struct{} {
	s.mu.Lock()
	c := cmp.Or(s.caches[cacheID{write.Resource, write.Key}], s.caches[cacheID{resource: write.Resource}])
	s.mu.Unlock()
	if c == nil {
		return nil
	}
	return c.expect(write)
}

// expectations are the writes that one cache has yet to observe, by key.
type expectations struct {
	mu    sync.Mutex
	byKey map[string][]*expectation
}

type expectation struct {
	Write
	done    chan struct{}
	timeout clock.Timer
}

func (c *Cache[T]) expect(write Write) <-chan struct{} {
	c.pending.mu.Lock()
	defer c.pending.mu.Unlock()
	if c.hasObserved(write) {
		return nil
	}
	e := &expectation{Write: write, done: make(chan struct{})}
	e.timeout = c.set.options.Clock.AfterFunc(expectationTimeout, func() {
		// A fake clock holds its lock during this call, and finish needs that lock.
		go c.pending.finish(write.Key, func(other *expectation) bool { return other == e })
	})
	if c.pending.byKey == nil {
		c.pending.byKey = map[string][]*expectation{}
	}
	c.pending.byKey[write.Key] = append(c.pending.byKey[write.Key], e)
	return e.done
}

func (c *Cache[T]) satisfyExpectations(before, after T) {
	c.pending.finish(cmp.Or(after, before).meta().Key, func(e *expectation) bool { return c.hasObserved(e.Write) })
}

func (p *expectations) finish(key string, isOver func(*expectation) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	remaining := slices.DeleteFunc(p.byKey[key], func(e *expectation) bool {
		if !isOver(e) {
			return false
		}
		e.timeout.Stop()
		close(e.done)
		return true
	})
	if len(remaining) == 0 {
		delete(p.byKey, key)
	} else {
		p.byKey[key] = remaining
	}
}

func (c *Cache[T]) hasObserved(write Write) bool {
	var none T
	record := c.Get(write.Key)
	if write.ResourceVersion == "" {
		return record == none || record.GetUID() != write.UID || record.meta().Deleting
	}
	hasReached := func(resourceVersion string) bool {
		order, err := resourceversion.CompareResourceVersion(resourceVersion, write.ResourceVersion)
		return err == nil && order >= 0
	}
	if record != none && hasReached(record.GetResourceVersion()) {
		return true
	}
	return hasReached(c.store.lastResourceVersion())
}
