package caches

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	pageSize = 500
	// relistInterval is how often a list is repeated while its CRD or permission is missing. The reflector's own
	// backoff would grow to a minute.
	relistInterval = 5 * time.Second
)

func wholeObjects(client rest.Interface, resource, namespace string) *cache.ListWatch {
	return cache.NewListWatchFromClient(client, resource, namespace, fields.Everything())
}

func (s *Set) metadataOnly(resource schema.GroupVersionResource) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return s.metadata.Resource(resource).List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return s.metadata.Resource(resource).Watch(ctx, options)
		},
	}
}

// listInPages reduces each page before it asks for the next, so that the whole objects are never all in memory.
func listInPages[T any](
	ctx context.Context, source *cache.ListWatch, limit int64, reduce func(runtime.Object) T,
) (records []T, resourceVersion string, err error) {
	options := metav1.ListOptions{Limit: limit}
	for {
		page, err := source.ListWithContext(ctx, options)
		if err != nil {
			return nil, "", err
		}
		err = meta.EachListItemWithAlloc(page, func(obj runtime.Object) error {
			records = append(records, reduce(obj))
			return nil
		})
		if err != nil {
			return nil, "", err
		}
		list := page.(metav1.ListInterface)
		if list.GetContinue() == "" {
			return records, list.GetResourceVersion(), nil
		}
		options.Continue = list.GetContinue()
	}
}

// listForReflector waits for a missing CRD or permission, and logs a missing CRD once.
func (c *Cache[T]) listForReflector(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	resource := c.resource.GroupResource()
	for attempt := 0; ; attempt++ {
		records, resourceVersion, err := c.listAll(ctx)
		if err == nil {
			list := &internalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: resourceVersion}}
			for _, record := range records {
				list.Items = append(list.Items, &envelope[T]{record: record})
			}
			return list, nil
		}
		c.failOnce.Do(func() {
			c.err = fmt.Errorf("listing %s: %w", resource, err)
			close(c.failed)
		})
		if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return nil, err
		}
		if apierrors.IsNotFound(err) && attempt == 0 && !c.set.options.Snapshot {
			klog.FromContext(ctx).Info("Waiting for a CRD that is not installed; see docs/install.md",
				"resource", resource.String())
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-c.set.options.Clock.After(relistInterval):
		}
	}
}

// envelope carries a record, or a watch's bookmark, through the reflector, which handles only runtime.Objects.
type envelope[T Record] struct {
	record   T
	bookmark *metav1.ObjectMeta
}

func (e *envelope[T]) GetObjectMeta() metav1.Object {
	if e.bookmark != nil {
		return e.bookmark
	}
	return e.record.GetObjectMeta()
}

func (*envelope[T]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (e *envelope[T]) DeepCopyObject() runtime.Object { return e }
