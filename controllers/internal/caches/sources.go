package caches

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
)

func everything(client rest.Interface, resource string) *cache.ListWatch {
	return cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything())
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

// custom is the source of one of our CRDs, whose objects are a *T.
func custom[T any](client rest.Interface, resource string) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// Without the right to list, a missing CRD would look like a missing right. So discovery is asked first.
			if options.Continue == "" {
				served := &metav1.APIResourceList{}
				if err := client.Get().Do(ctx).Into(served); err != nil {
					return nil, err
				}
				if !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == resource }) {
					return nil, apierrors.NewNotFound(schema.GroupResource{Resource: "customresourcedefinitions"}, resource+"."+apis.Group)
				}
			}
			return everything(client, resource).ListWithContext(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.Watch = true
			body, err := client.Get().Resource(resource).VersionedParams(&options, metav1.ParameterCodec).Stream(ctx)
			if err != nil {
				return nil, err
			}
			return watch.NewStreamWatcherWithLogger(klog.FromContext(ctx), events[T]{body, json.NewDecoder(body)},
				apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")), nil
		},
	}
}

// events decodes a watch of one known kind. client-go finds each event's kind out anew, and so reads its bytes ten
// times, which would be a fifth of the manager's CPU time.
type events[T any] struct {
	body   io.Closer
	stream *json.Decoder
}

func (e events[T]) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType
		Object json.RawMessage
	}
	if err := e.stream.Decode(&event); err != nil {
		return "", nil, err
	}
	var obj any = new(T)
	if event.Type == watch.Error {
		obj = &metav1.Status{}
	}
	return event.Type, obj.(runtime.Object), utiljson.Unmarshal(event.Object, obj)
}

func (e events[T]) Close() { _ = e.body.Close() }
