package gce

import (
	"context"
	"sync"

	"golang.org/x/sync/singleflight"
)

// lazy is a value that is found at its first use, and looked for again until it is.
type lazy[T comparable] struct {
	find func(context.Context) (T, error)
	// finding keeps a backlog's hundreds of calls from each asking the metadata server.
	finding singleflight.Group

	mu    sync.Mutex
	value T
}

func (l *lazy[T]) get(ctx context.Context) (T, error) {
	if value := l.peek(); value != *new(T) {
		return value, nil
	}
	found := l.finding.DoChan("", func() (any, error) {
		bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
		defer cancel()
		value, err := l.find(bounded)
		if err == nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.value = value
		}
		return nil, err
	})
	select {
	case result := <-found:
		return l.peek(), result.Err
	case <-ctx.Done():
		return l.peek(), ctx.Err()
	}
}

func (l *lazy[T]) peek() T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.value
}
