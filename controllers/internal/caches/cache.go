// Package caches holds the manager's informers: one for each resource, started when a controller first needs it, with
// each object reduced to a record of what we use. It knows no controller, and shares nothing with an embedding
// program's own informers.
package caches

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	pageSize = 500
	// absentPoll is how often a missing CRD or right is asked for again. The reflector's own backoff reaches a minute.
	absentPoll = 5 * time.Second
)

// Record is a pointer to what a Cache holds of an object.
type Record interface {
	comparable
	Identity
	metav1.ObjectMetaAccessor
}

type apiObject interface {
	Record
	metav1.Object
	runtime.Object
}

// Cache is a typed informer. Its records are shared, and must not be changed.
type Cache[T Record] struct {
	set      *Set
	resource schema.GroupResource
	informer cache.SharedIndexInformer
	start    sync.Once

	// failed is closed at the first list that fails, with err.
	failed   chan struct{}
	failOnce sync.Once
	err      error
}

// spec defines a Cache.
type spec[O apiObject, T Record] struct {
	resource schema.GroupResource
	// name tells apart the caches of single objects of one resource.
	name    string
	source  *cache.ListWatch
	example O
	// reduce may change its argument.
	reduce  func(O) T
	indexes map[string]func(T) string
}

// of returns the set's one cache for a spec.
func of[O apiObject, T Record](s *Set, def spec[O, T]) *Cache[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := cacheID{def.resource, def.name}
	if existing, ok := s.caches[id]; ok {
		return existing.(*Cache[T])
	}
	c := &Cache[T]{set: s, resource: def.resource, failed: make(chan struct{})}
	indexers := cache.Indexers{}
	for name, index := range def.indexes {
		indexers[name] = func(obj any) ([]string, error) { return []string{index(obj.(T))}, nil }
	}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return c.listOnceAllowed(ctx, def.list)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if s.options.Snapshot {
				return watch.NewFake(), nil
			}
			return def.source.WatchWithContext(ctx, options)
		},
	}
	c.informer = cache.NewSharedIndexInformer(cache.ToListWatcherWithWatchListSemantics(source, s.options), def.example, 0, indexers)
	// These two fail only on an informer that has started.
	_ = c.informer.SetTransform(func(obj any) (any, error) {
		switch obj := obj.(type) {
		case O:
			return def.reduce(obj), nil
		case *listed[T]:
			return obj.record, nil
		}
		return obj, nil
	})
	_ = c.informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		// A missing right is told once, by the transport.
		if ctx.Err() == nil && !s.options.Snapshot && !apierrors.IsForbidden(err) {
			cache.DefaultWatchErrorHandler(ctx, r, err)
		}
	})
	s.caches[id] = c
	return c
}

// listOnceAllowed waits for a missing CRD or right, and says so once.
func (c *Cache[T]) listOnceAllowed(ctx context.Context, listAll func(context.Context) (runtime.Object, error)) (runtime.Object, error) {
	for told := false; ; told = true {
		list, err := listAll(ctx)
		if err == nil {
			return list, nil
		}
		c.failOnce.Do(func() {
			c.err = fmt.Errorf("listing %s: %w", c.resource, err)
			close(c.failed)
		})
		if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return nil, err
		}
		if apierrors.IsNotFound(err) && !told && !c.set.options.Snapshot {
			klog.FromContext(ctx).Info("Waiting for a CRD that is not installed; deploy/crds has it", "resource", c.resource.String())
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(absentPoll):
		}
	}
}

// listed carries a record through the reflector, whose lists hold only runtime.Objects.
type listed[T Record] struct{ record T }

func (l *listed[T]) GetObjectMeta() metav1.Object   { return l.record.GetObjectMeta() }
func (*listed[T]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (l *listed[T]) DeepCopyObject() runtime.Object { return l }

// list reduces page by page, so that the whole objects are never all in memory.
func (def spec[O, T]) list(ctx context.Context) (runtime.Object, error) {
	all := &internalversion.List{}
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, err := def.source.ListWithContext(ctx, options)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItemWithAlloc(page, func(obj runtime.Object) error {
			all.Items = append(all.Items, &listed[T]{def.reduce(obj.(O))})
			return nil
		})
		if err != nil {
			return nil, err
		}
		list := page.(metav1.ListInterface)
		if options.Continue = list.GetContinue(); options.Continue == "" {
			all.ResourceVersion = list.GetResourceVersion()
			return all, nil
		}
	}
}

// Syncer is a Cache of any type.
type Syncer interface {
	run()
	wait(ctx context.Context, orFailure bool) error
	store() cache.Store
}

func (c *Cache[T]) run() {
	c.start.Do(func() { go c.informer.RunWithContext(c.set.ctx) })
}

func (c *Cache[T]) wait(ctx context.Context, orFailure bool) error {
	var failed <-chan struct{}
	if orFailure || c.set.options.Snapshot {
		failed = c.failed
	}
	select {
	case <-c.informer.HasSyncedChecker().Done():
	case <-failed:
		if !c.informer.HasSynced() {
			return c.err
		}
	case <-ctx.Done():
		return fmt.Errorf("waiting for the list of %s: %w", c.resource, ctx.Err())
	}
	return nil
}

func (c *Cache[T]) store() cache.Store { return c.informer.GetStore() }

// Sync starts the caches and waits until they are filled. For a snapshot it returns a list's error; otherwise it waits
// out every error until ctx ends.
func Sync(ctx context.Context, caches ...Syncer) error { return syncAll(ctx, false, caches) }

// TrySync is Sync for a caller that cannot wait out an error. The caches keep trying.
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
func (c *Cache[T]) Get(key string) T {
	obj, _, _ := c.informer.GetStore().GetByKey(key)
	typed, _ := obj.(T)
	return typed
}

// Keys returns every key, in no order.
func (c *Cache[T]) Keys() []string { return c.informer.GetStore().ListKeys() }

// List returns every record, in no order.
func (c *Cache[T]) List() []T { return typed[T](c.informer.GetStore().List()) }

// By returns the records with a value in one of the cache's indexes, in no order.
func (c *Cache[T]) By(index, value string) []T {
	objects, err := c.informer.GetIndexer().ByIndex(index, value)
	if err != nil {
		panic(err) // The names of indexes are constants of this package.
	}
	return typed[T](objects)
}

func typed[T any](objects []any) []T {
	result := make([]T, len(objects))
	for i, obj := range objects {
		result[i] = obj.(T)
	}
	return result
}

// OnChange calls changed for each change from now until ctx ends. before is nil for a new object, and after for a
// deleted one. It tells nothing of the objects that are there already: list them after this call.
func (c *Cache[T]) OnChange(ctx context.Context, changed func(before, after T)) {
	var none T
	registration, err := c.informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(obj any, initial bool) {
			if !initial {
				changed(none, obj.(T))
			}
		},
		UpdateFunc: func(before, after any) {
			if before.(T).GetResourceVersion() != after.(T).GetResourceVersion() {
				changed(before.(T), after.(T))
			}
		},
		DeleteFunc: func(obj any) {
			if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
				obj = tombstone.Obj
			}
			if last, ok := obj.(T); ok {
				changed(last, none)
			}
		},
	})
	if err == nil { // Otherwise the process is stopping.
		context.AfterFunc(ctx, func() { _ = c.informer.RemoveEventHandler(registration) })
	}
}

// KeyOf returns the key for a name, with an empty namespace for a cluster-scoped object.
func KeyOf(namespace, name string) string { return cache.NewObjectName(namespace, name).String() }
