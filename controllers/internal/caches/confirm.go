package caches

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"
)

const (
	readTimeout = 40 * time.Second
	// sharedReadLifetime is how long one live read may stand in for others.
	sharedReadLifetime = 5 * time.Second
)

// ErrStale says that the API server's state differs from the cached state on which a decision rests.
var ErrStale = errors.New("the cache is stale")

// Input is a cached object, or the absence of one, on which a decision rests.
type Input struct {
	Resource schema.GroupVersionResource
	Key      string
	// ResourceVersion is empty for an object that does not exist.
	ResourceVersion string
	Received        Instant
	read            readMode
}

type readMode int

const (
	readAlone readMode = iota
	readShared
	readNever
)

// Input describes a record of this cache, or with nil the absence of one, as it was when a decision was made.
func (c *Cache[T]) Input(key string, record T) Input {
	var none T
	if record == none {
		return Input{Resource: c.resource, Key: key}
	}
	return record.meta().Input(c.resource)
}

// Input describes a record of a resource.
func (m *Meta) Input(resource schema.GroupVersionResource) Input {
	return Input{Resource: resource, Key: m.Key, ResourceVersion: m.ResourceVersion, Received: m.Received}
}

// Shared marks an input that many decisions have, such as a StorageClass. One read confirms it for a batch of them.
func (i Input) Shared() Input {
	i.read = readShared
	return i
}

// Precondition marks an input that needs no read, because the write has its resourceVersion as a precondition. It
// still counts as a possible cause of the decision: see [LastReceived].
func (i Input) Precondition() Input {
	i.read = readNever
	return i
}

// LastReceived returns when the newest of a decision's inputs reached its cache. Whatever a user did before the edit
// that led to the decision is visible to any read that starts after this.
func LastReceived(inputs []Input) (last Instant) {
	for _, input := range inputs {
		last = max(last, input.Received)
	}
	return last
}

// Confirm reads each input from the API server, and returns [ErrStale] if one has changed.
func (s *Set) Confirm(ctx context.Context, inputs []Input) error {
	for _, input := range inputs {
		read := func(ctx context.Context) (string, error) { return s.readResourceVersion(ctx, input) }
		live := input.ResourceVersion
		var err error
		switch input.read {
		case readAlone:
			live, err = read(ctx)
		case readShared:
			live, err = share(ctx, s, cacheID{input.Resource.GroupResource(), input.Key}, LastReceived(inputs), read)
		}
		if err == nil && live != input.ResourceVersion {
			err = ErrStale
		}
		if err != nil {
			return fmt.Errorf("confirming %s %s: %w", input.Resource.GroupResource(), input.Key, err)
		}
	}
	return nil
}

// readResourceVersion lists by name, because the manager has the permission to list its inputs, but not to get them.
func (s *Set) readResourceVersion(ctx context.Context, input Input) (string, error) {
	name, err := cache.ParseObjectName(input.Key)
	if err != nil || len(validation.IsDNS1123Subdomain(name.Name)) > 0 {
		return "", nil // A user has referred to a name that no object can have.
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	list, err := s.metadata.Resource(input.Resource).Namespace(name.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("metadata.name", name.Name).String(),
	})
	if err != nil || len(list.Items) == 0 {
		return "", err
	}
	return list.Items[0].ResourceVersion, nil
}

// ReadAll lists a cache's whole resource from the API server, and returns what summarize makes of it. It is for an
// input that has no name, such as the absence of an attachment. Callers share a list that started after since.
func ReadAll[T Record, V any](ctx context.Context, c *Cache[T], since Instant, summarize func([]T) V) (V, error) {
	id := [...]any{c.resource, reflect.TypeFor[V]()}
	return share(ctx, c.set, id, since, func(ctx context.Context) (summary V, err error) {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		records, _, err := c.listAll(ctx)
		if err != nil {
			return summary, fmt.Errorf("listing %s: %w", c.resource.GroupResource(), err)
		}
		return summarize(records), nil
	})
}

// ReadGenerations returns the generation of each object of a resource, as the API server has it. A missing CRD has
// none. Callers share a list that started after since.
func (s *Set) ReadGenerations(
	ctx context.Context, resource schema.GroupVersionResource, since Instant,
) (map[types.UID]int64, error) {
	id := [...]any{resource, "generations"}
	return share(ctx, s, id, since, func(ctx context.Context) (map[types.UID]int64, error) {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		list, err := s.metadata.Resource(resource).List(ctx, metav1.ListOptions{})
		if apierrors.IsNotFound(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		generations := map[types.UID]int64{}
		for _, item := range list.Items {
			generations[item.UID] = item.Generation
		}
		return generations, nil
	})
}

// sharedRead is a live read that is in flight, or has recently finished.
type sharedRead struct {
	started Instant
	done    chan struct{}
	value   any
	err     error
}

// share returns the result of a read that started after since. At most one read for an id is in flight.
func share[V any](
	ctx context.Context, s *Set, id any, since Instant, read func(context.Context) (V, error),
) (value V, err error) {
	for {
		r, isOwn := s.joinRead(id, since)
		if isOwn {
			// The read runs on the Set's context, so that one caller's cancellation fails no other.
			go func() {
				r.value, r.err = read(s.ctx)
				s.finishRead(id, r)
			}()
		}
		select {
		case <-ctx.Done():
			return value, ctx.Err()
		case <-r.done:
		}
		if isOwn || r.started > since {
			return r.value.(V), r.err
		}
	}
}

// joinRead returns the read to wait for, and whether the caller must start it.
func (s *Set) joinRead(id any, since Instant) (r *sharedRead, isOwn bool) {
	now := s.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.reads[id]; r != nil {
		select {
		case <-r.done:
			if r.err == nil && r.started > since {
				return r, false
			}
		default:
			return r, false
		}
	}
	r = &sharedRead{started: now, done: make(chan struct{})}
	s.reads[id] = r
	return r, true
}

func (s *Set) finishRead(id any, r *sharedRead) {
	s.options.Clock.AfterFunc(sharedReadLifetime, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.reads[id] == r {
			delete(s.reads, id)
		}
	})
	close(r.done)
}
