package caches

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
)

// Options configure a Set.
type Options struct {
	Clock clock.WithDelayedExecution
	// Snapshot lists once and never watches, so that `plan` needs no permission but list.
	Snapshot bool
	// Namespace, if set, limits a snapshot to the objects in one namespace, that Namespace, and the other
	// cluster-scoped objects.
	Namespace string
	// WholePVs keeps all that a provider may want of a PersistentVolume. It is for the controllers that call one.
	WholePVs bool
	// IndexDisks indexes the PVs [ByDiskName].
	IndexDisks bool
	// KeepAnnotation selects the annotations that records keep. nil keeps none.
	KeepAnnotation func(key string) bool
	// TrackedManager is a field manager whose annotations on PVCs can be told from everyone else's.
	TrackedManager string
}

// IsWatchListSemanticsUnSupported makes the reflector of a snapshot list.
func (o Options) IsWatchListSemanticsUnSupported() bool { return o.Snapshot }

type cacheID struct {
	resource schema.GroupResource
	// key is empty, except for a cache of a single object.
	key string
}

// Set is the caches of one term as leader, of the webhook, or of one plan.
type Set struct {
	// ctx is the caches' lifetime, which is longer than that of whoever starts one.
	ctx       context.Context
	options   Options
	createdAt time.Time
	kube      kubernetes.Interface
	metadata  metadata.Interface

	// pvcLists limits the live lists of PVCs in flight, as each holds a page of whole objects.
	pvcLists     *semaphore.Weighted
	pvCompressor compressor

	mu     sync.Mutex
	caches map[cacheID]Syncer
	reads  map[any]*sharedRead
}

// NewSet returns a Set whose caches stop when ctx ends.
func NewSet(ctx context.Context, config *rest.Config, client *http.Client, options Options) (*Set, error) {
	s := &Set{
		ctx:       ctx,
		options:   options,
		createdAt: options.Clock.Now(),
		pvcLists:  semaphore.NewWeighted(2),
		caches:    map[cacheID]Syncer{},
		reads:     map[any]*sharedRead{},
	}
	var err error
	if s.kube, err = kubernetes.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	if s.metadata, err = metadata.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	return s, nil
}

// IsSnapshot reports whether the Set lists once, and so need not save memory for the long run.
func (s *Set) IsSnapshot() bool { return s.options.Snapshot }

// Namespace returns [Options.Namespace].
func (s *Set) Namespace() string { return s.options.Namespace }

// Age returns how long ago a snapshot began, and so how much may have happened that it does not show. It is 0 for
// caches that are kept up to date.
func (s *Set) Age() time.Duration {
	if !s.options.Snapshot {
		return 0
	}
	return time.Duration(s.Now())
}

// Forbidden waits for the lists of a snapshot, and returns the resources whose list was refused.
func (s *Set) Forbidden(ctx context.Context) (resources []string) {
	s.mu.Lock()
	all := maps.Clone(s.caches)
	s.mu.Unlock()
	for id, c := range all {
		if c.isStarted() && apierrors.IsForbidden(c.wait(ctx, true)) {
			resources = append(resources, id.resource.Resource)
		}
	}
	slices.Sort(resources)
	return resources
}

// Instant is a moment, as the monotonic time since the Set was made.
type Instant time.Duration

// Now returns the present Instant.
func (s *Set) Now() Instant { return Instant(s.options.Clock.Since(s.createdAt)) }

func (s *Set) keptAnnotations(annotations map[string]string) Pairs {
	return SelectPairs(annotations, func(key string) bool {
		return s.options.KeepAnnotation != nil && s.options.KeepAnnotation(key)
	})
}
