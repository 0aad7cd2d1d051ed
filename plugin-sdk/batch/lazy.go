package gce

import (
	"context"
	"sync"

	"golang.org/x/sync/singleflight"
)

// lazy is a value that is loaded on first use. If loading fails, the next use loads it again.
type lazy[T comparable] struct {
	load func(context.Context) (T, error)
	// loading merges concurrent loads, so that a backlog of hundreds of calls queries the metadata server only once.
	loading singleflight.Group

	mu    sync.Mutex
	value T
}

func (l *lazy[T]) get(ctx context.Context) (T, error) {
	if value := l.peek(); value != *new(T) {
		return value, nil
	}
	loaded := l.loading.DoChan("", func() (any, error) {
		loadCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
		defer cancel()
		value, err := l.load(loadCtx)
		if err == nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.value = value
		}
		return nil, err
	})
	select {
	case result := <-loaded:
		return l.peek(), result.Err
	case <-ctx.Done():
		return l.peek(), ctx.Err()
	}
}

// peek returns the value without loading it, so the result may be the zero value.
func (l *lazy[T]) peek() T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.value
}
