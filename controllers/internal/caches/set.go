package caches

import (
	"context"
	"net/http"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
)

// Options configure a Set.
type Options struct {
	// Snapshot lists once and never watches, so that `plan` needs no right but list.
	Snapshot bool
	// WholeVolumes keeps all that a provider may want of a PersistentVolume. It is for the controllers that call one.
	WholeVolumes bool
}

// IsWatchListSemanticsUnSupported tells the reflector of a snapshot to list.
func (o Options) IsWatchListSemanticsUnSupported() bool { return o.Snapshot }

type cacheID struct {
	resource schema.GroupResource
	name     string
}

// Set is the caches of one term as leader, of the webhook, or of one plan.
type Set struct {
	// ctx is the caches' lifetime, which is longer than that of whoever starts one.
	ctx      context.Context
	options  Options
	kube     kubernetes.Interface
	metadata metadata.Interface
	addons   rest.Interface

	mu     sync.Mutex
	caches map[cacheID]Syncer
}

// NewSet returns a Set whose caches stop when ctx ends.
func NewSet(ctx context.Context, config *rest.Config, client *http.Client, options Options) (*Set, error) {
	s := &Set{ctx: ctx, options: options, caches: map[cacheID]Syncer{}}
	var err error
	if s.kube, err = kubernetes.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	if s.metadata, err = metadata.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	if s.addons, err = apis.NewRESTClient(config, client); err != nil {
		return nil, err
	}
	return s, nil
}

// Write is a write of ours that a cache may not show yet.
type Write struct {
	Object decision.Object
	// ResourceVersion is the object's after the write. It is empty for a deletion.
	ResourceVersion string
}

// Shows reports whether the cache of a write's resource has caught up with it. Deciding before it has would repeat
// the write.
func (s *Set) Shows(write Write) bool {
	group := schema.FromAPIVersionAndKind(write.Object.APIVersion, "").Group
	s.mu.Lock()
	c := s.caches[cacheID{resource: schema.GroupResource{Group: group, Resource: write.Object.Resource}}]
	s.mu.Unlock()
	if c == nil {
		return true
	}
	cached, exists, _ := c.store().GetByKey(KeyOf(write.Object.Namespace, write.Object.Name))
	obj, _ := cached.(Identity)
	if write.ResourceVersion == "" {
		return !exists || obj.GetUID() != write.Object.UID || cached.(metav1.ObjectMetaAccessor).GetObjectMeta().GetDeletionTimestamp() != nil
	}
	reached := func(version string) bool {
		order, err := resourceversion.CompareResourceVersion(version, write.ResourceVersion)
		return err == nil && order >= 0
	}
	return (exists && reached(obj.GetResourceVersion())) || reached(c.store().LastStoreSyncResourceVersion())
}
