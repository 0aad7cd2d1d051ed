package batch

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const loadTimeout = 20 * time.Second

// Lazy is a value that is loaded on first use, such as a client that must sign in. A provider has to start while its
// cloud is unreachable. If loading fails, the next use loads it again.
type Lazy[T comparable] struct {
	load func(context.Context) (T, error)
	// loading merges concurrent loads, so that a backlog of hundreds of calls makes only one.
	loading singleflight.Group

	mu    sync.Mutex
	value T
}

// NewLazy returns a Lazy that has a value already, unless that is the zero value. A load may take 20 seconds.
func NewLazy[T comparable](value T, load func(context.Context) (T, error)) *Lazy[T] {
	return &Lazy[T]{load: load, value: value}
}

// Get returns the value, and loads it if need be.
func (l *Lazy[T]) Get(ctx context.Context) (T, error) {
	if value := l.Peek(); value != *new(T) {
		return value, nil
	}
	loaded := l.loading.DoChan("", func() (any, error) {
		if l.Peek() != *new(T) { // Another load has just ended.
			return nil, nil
		}
		return nil, attempt(context.WithoutCancel(ctx), loadTimeout, func(ctx context.Context) error {
			value, err := l.load(ctx)
			if err == nil {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.value = value
			}
			return err
		})
	})
	select {
	case result := <-loaded:
		return l.Peek(), result.Err
	case <-ctx.Done():
		return l.Peek(), ctx.Err()
	}
}

// Peek returns the value without loading it, so the result may be the zero value.
func (l *Lazy[T]) Peek() T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.value
}
