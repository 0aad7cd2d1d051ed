package collector

import (
	"context"
	"maps"
	"sync"
	"time"
)

// Reviews caches what we may do, so that it is asked at most once a minute for a namespace. It outlives a term as
// leader, and its zero value is ready.
type Reviews struct {
	mu          sync.Mutex
	byNamespace map[string]*reviewEntry
	sweptAt     time.Time
}

type reviewEntry struct {
	// usedAt needs the lock of Reviews.
	usedAt time.Time
	// lock guards review. It is a channel, so that a caller whose context ends can stop waiting for it.
	lock   chan struct{}
	review *review
}

func (rs *Reviews) entry(namespace string, now time.Time) *reviewEntry {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if now.Sub(rs.sweptAt) >= reviewInterval {
		rs.sweptAt = now
		maps.DeleteFunc(rs.byNamespace, func(_ string, e *reviewEntry) bool {
			return now.Sub(e.usedAt) > reviewRetention
		})
	}
	if rs.byNamespace == nil {
		rs.byNamespace = map[string]*reviewEntry{}
	}
	if rs.byNamespace[namespace] == nil {
		rs.byNamespace[namespace] = &reviewEntry{lock: make(chan struct{}, 1)}
	}
	rs.byNamespace[namespace].usedAt = now
	return rs.byNamespace[namespace]
}

// get returns a namespace's review, and requests a new one if the last is a minute old. A request that fails counts
// too, and leaves the permissions as they were, unless it failed because this caller's context ended.
func (rs *Reviews) get(
	ctx context.Context, namespace string, now time.Time, request func(context.Context, string) (*review, error),
) *review {
	e := rs.entry(namespace, now)
	select {
	case e.lock <- struct{}{}:
		defer func() { <-e.lock }()
	case <-ctx.Done():
		return &review{at: now, err: ctx.Err()}
	}
	last := e.review
	if last != nil && now.Sub(last.at) < reviewInterval {
		return last
	}

	next, err := request(ctx, namespace)
	if err != nil {
		next = &review{at: now, gaps: []string{err.Error()}, err: err}
		if ctx.Err() != nil {
			return next
		}
		if last != nil && last.err == nil {
			next.rules, next.types, next.err = last.rules, last.types, nil
			for kind := range last.refused.Range {
				next.refused.Store(kind, true)
			}
		}
	}
	next.at = now
	e.review = next
	return next
}
