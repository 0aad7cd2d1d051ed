package collector

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/klog/v2"
)

const listsInFlight = 8

// scope follows the stamped objects of one namespace, or of the whole cluster.
type scope struct {
	*collector
	name     string
	families *families
	current  atomic.Pointer[grant]
	// listing is true while types are being listed. A pass in between would see only some of an owner's children.
	listing atomic.Bool

	// watches has the types that are watched. Only refresh touches it.
	watches  map[schema.GroupKind]*typeWatch
	watching sync.WaitGroup
	gaps     []string
}

type typeWatch struct {
	kind *apiType
	stop context.CancelFunc
	// over is closed when the watch has ended. The type is then listed again at the next review.
	over chan struct{}
}

func (s *scope) namespace() string {
	if s.name == wholeCluster {
		return metav1.NamespaceAll
	}
	return s.name
}

// follow reviews once a minute until ctx ends. refreshed is called after each time.
func (s *scope) follow(ctx context.Context, refreshed func()) {
	defer s.watching.Wait()
	logger, said := klog.FromContext(ctx).WithValues("scope", s.name), ""
	for {
		types := s.refresh(ctx)
		if ctx.Err() != nil {
			return
		}
		if report := fmt.Sprint(types, s.gaps); report != said {
			said = report
			if len(types) == 0 {
				logger.Info("Nothing to collect, with no rights to list and delete any type", "gaps", s.gaps)
			} else {
				logger.Info("Collecting", "types", types, "gaps", s.gaps)
			}
		}
		s.env.Metrics.GCTypes.WithLabelValues(s.name).Set(float64(len(types)))
		s.env.Metrics.GCPartialScopes.WithLabelValues(s.name).Set(float64(min(len(s.gaps), 1)))
		refreshed()
		select {
		case <-ctx.Done():
			return
		case <-s.env.Clock.After(reviewEvery - s.env.Clock.Since(s.current.Load().at)):
		}
	}
}

// refresh brings the types in line with a review, lists each that is not being watched, and returns their names.
func (s *scope) refresh(ctx context.Context) (names []string) {
	previous, g := s.current.Load(), s.grant(ctx, s.name)
	s.listing.Store(true)
	defer s.listing.Store(false)
	s.current.Store(g)
	types := g.collectable(s.env.Inspect)

	for kind, w := range s.watches {
		if now := g.types[kind]; now == nil || *now != *w.kind || g.isRefused(now) {
			w.stop()
			<-w.over
		}
		select {
		case <-w.over:
			delete(s.watches, kind)
		default:
		}
	}
	if previous != nil {
		for kind := range previous.types {
			if !slices.Contains(types, g.types[kind]) && previous.types[kind].list {
				s.families.replace(kind, nil)
			}
		}
	}

	var mu sync.Mutex
	var lists errgroup.Group
	lists.SetLimit(listsInFlight)
	s.gaps = slices.Clone(g.gaps)
	for _, t := range slices.DeleteFunc(slices.Clone(types), func(t *apiType) bool { return s.watches[t.GroupKind()] != nil }) {
		lists.Go(func() error {
			children, version, err := s.list(ctx, t, s.namespace(), OwnerLabel)
			s.families.replace(t.GroupKind(), children)
			mu.Lock()
			defer mu.Unlock()
			if apierrors.IsForbidden(err) {
				g.refuse(t)
			}
			if err != nil {
				s.gaps = append(s.gaps, err.Error())
			} else if t.watch && !s.env.Inspect {
				s.watches[t.GroupKind()] = s.watch(ctx, t, version)
			}
			return nil
		})
	}
	_ = lists.Wait()
	slices.Sort(s.gaps)
	for _, t := range types {
		names = append(names, t.resource().GroupResource().String())
	}
	slices.Sort(names)
	return names
}

// watch resumes by itself where it can. An informer would also list again on its own, and go on asking after a 403.
func (s *scope) watch(ctx context.Context, t *apiType, version string) *typeWatch {
	ctx, stop := context.WithCancel(ctx)
	w := &typeWatch{kind: t, stop: stop, over: make(chan struct{})}
	source := &cache.ListWatch{WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		options.LabelSelector = OwnerLabel
		changes, err := s.metadata.Resource(t.resource()).Namespace(s.namespace()).Watch(ctx, options)
		if apierrors.IsForbidden(err) {
			s.current.Load().refuse(t)
		}
		if _, answered := errors.AsType[*apierrors.StatusError](err); answered && !apierrors.IsTooManyRequests(err) {
			stop()
		}
		return changes, err
	}}
	s.watching.Go(func() {
		defer close(w.over)
		defer stop()
		// It would log each retry of each type. What lasts shows at the next review.
		changes, err := watchtools.NewRetryWatcherWithContext(klog.NewContext(ctx, logr.Discard()), version, source)
		if err != nil {
			return
		}
		defer changes.Stop()
		for change := range changes.ResultChan() {
			obj, ok := change.Object.(*metav1.PartialObjectMetadata)
			if !ok {
				return
			}
			if _, stamped := obj.Labels[OwnerLabel]; stamped && change.Type != watch.Deleted {
				s.families.put(newChild(t, obj))
			} else {
				s.families.remove(obj.UID, "")
			}
		}
	})
	return w
}
