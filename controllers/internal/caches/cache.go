// Package caches holds the manager's caches: one for each resource, started when a controller first needs it, with
// each object reduced to a small record. It also checks cached objects against the API server. It knows no controller
// and no custom resource, and shares nothing with an embedding program's own informers.
package caches

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
)

// Cache follows one resource, as an informer does. Its records are shared, and must not be changed.
type Cache[T Record] struct {
	set       *Set
	resource  schema.GroupVersionResource
	store     *store[T]
	reflector *cache.Reflector
	// listAll reads every object from the API server.
	listAll func(context.Context) (records []T, resourceVersion string, err error)
	start   sync.Once
	started atomic.Bool
	pending expectations

	// failed is closed when a list first fails, with err.
	failed   chan struct{}
	failOnce sync.Once
	err      error
}

// spec defines a Cache that turns objects of type O into records of type T.
type spec[O runtime.Object, T Record] struct {
	resource schema.GroupVersionResource
	// key is set for a cache of a single object.
	key     string
	source  *cache.ListWatch
	example O
	// reduce may change its argument.
	reduce  func(O) T
	indexes Indexes[T]
}

// cacheFor returns the Set's one cache for a spec.
func cacheFor[O runtime.Object, T Record](s *Set, def spec[O, T]) *Cache[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := cacheID{def.resource.GroupResource(), def.key}
	if existing, ok := s.caches[id]; ok {
		return existing.(*Cache[T])
	}

	reduce := func(obj runtime.Object) T { return def.reduce(obj.(O)) }
	c := &Cache[T]{set: s, resource: def.resource, failed: make(chan struct{})}
	c.listAll = func(ctx context.Context) ([]T, string, error) {
		return listInPages(ctx, def.source, pageSize, reduce)
	}
	source := &cache.ListWatch{
		ListWithContextFunc: c.listForReflector,
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if s.options.Snapshot {
				return watch.NewFake(), nil
			}
			return def.source.WatchWithContext(ctx, options)
		},
	}
	recordOf := func(obj any) (record T) {
		switch obj := obj.(type) {
		case *envelope[T]:
			record = obj.record
		case O:
			record = def.reduce(obj)
		case T:
			// The store's Transformer has reduced it. Controllers see it only now, at the end of a streamed list, so
			// a grace period must not count from any earlier.
			record = obj
		}
		record.meta().Received = s.Now()
		return record
	}
	c.store = newStore(recordOf, def.indexes)
	c.reflector = cache.NewReflectorWithOptions(
		cache.ToListWatcherWithWatchListSemantics(source, s.options), def.example, c.store,
		cache.ReflectorOptions{Name: def.resource.GroupResource().String(), Logger: new(klog.FromContext(s.ctx))})
	s.caches[id] = c
	return c
}

// Syncer is a Cache of any type.
type Syncer interface {
	run()
	isStarted() bool
	wait(ctx context.Context, orFailure bool) error
	expect(write Write) <-chan struct{}
}

func (c *Cache[T]) run() {
	c.start.Do(func() {
		if !c.set.options.Snapshot {
			c.OnChange(c.set.ctx, c.satisfyExpectations)
		}
		go c.listAndWatch(c.set.ctx)
		c.started.Store(true)
	})
}

// listAndWatch is the reflector's own Run, except that it does not log a missing permission. The transport does, once.
func (c *Cache[T]) listAndWatch(ctx context.Context) {
	// These are the reflector's defaults, which client-go does not export.
	const resetAfter = 2 * time.Minute
	backoff := wait.Backoff{Duration: 800 * time.Millisecond, Cap: 30 * time.Second, Steps: 10, Factor: 2, Jitter: 1}
	delay := backoff.DelayWithReset(clock.RealClock{}, resetAfter)
	_ = delay.Until(ctx, true, true, func(ctx context.Context) (done bool, _ error) { // It fails only when ctx ends.
		err := c.reflector.ListAndWatchWithContext(ctx)
		if err != nil && ctx.Err() == nil && !c.set.options.Snapshot && !apierrors.IsForbidden(err) {
			cache.DefaultWatchErrorHandler(ctx, c.reflector, err)
		}
		return false, nil
	})
}

func (c *Cache[T]) isStarted() bool { return c.started.Load() }

func (c *Cache[T]) wait(ctx context.Context, orFailure bool) error {
	var failed <-chan struct{}
	if orFailure || c.set.options.Snapshot {
		failed = c.failed
	}
	select {
	case <-c.store.synced:
	case <-failed:
		if !c.store.hasSynced() {
			return c.err
		}
	case <-ctx.Done():
		return fmt.Errorf("waiting for the list of %s: %w", c.resource.GroupResource(), ctx.Err())
	}
	return nil
}

// Sync starts the caches and waits until they are filled. For a snapshot it returns the error of a failed list.
// Otherwise it keeps waiting until ctx ends.
func Sync(ctx context.Context, caches ...Syncer) error { return syncAll(ctx, false, caches) }

// TrySync is like Sync, but always returns the error of a failed list. The caches keep trying.
func TrySync(ctx context.Context, caches ...Syncer) error { return syncAll(ctx, true, caches) }

func syncAll(ctx context.Context, orFailure bool, caches []Syncer) error {
	for _, c := range caches {
		c.run()
	}
	for _, c := range caches {
		if err := c.wait(ctx, orFailure); err != nil {
			return err
		}
	}
	return nil
}

// Get returns the record with a key, NAMESPACE/NAME or NAME, or nil.
func (c *Cache[T]) Get(key string) T { return c.store.get(key) }

// Keys returns every key, in no order.
func (c *Cache[T]) Keys() []string { return c.store.keys() }

// List returns every record, in no order.
func (c *Cache[T]) List() []T { return c.store.list() }

// By returns the records with a value in one of the cache's indexes, in no order.
func (c *Cache[T]) By(index, value string) []T { return c.store.by(index, value) }

// KeyOf returns the key for a name. The namespace of a cluster-scoped object is empty.
func KeyOf(namespace, name string) string { return cache.NewObjectName(namespace, name).String() }
