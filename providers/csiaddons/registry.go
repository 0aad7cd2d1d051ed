package csiaddons

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

const (
	// finalizer is put on by the manager of csi-addons alone. Until it is gone, a new sidecar of that name crash-loops.
	finalizer = "csiaddons.openshift.io/csiaddonsnode"

	probesInFlight = 32
	retryEvery     = 2 * time.Second
	// settleTime merges the changes of a rolling restart into few passes.
	settleTime = 50 * time.Millisecond
)

// registry follows the CSIAddonsNodes and the Pods of the trusted namespaces, and asks each sidecar what it can do.
type registry struct {
	registrations dynamic.NamespaceableResourceInterface
	dialer        *dialer
	readOnly      bool
	nodes, pods   map[string]cache.SharedInformer
	changed       chan struct{}
	current       atomic.Pointer[snapshot]

	mu     sync.Mutex
	probes map[sidecar]*probeState
	// problems has what was last logged about each thing, so that nothing is said twice.
	problems sync.Map
}

type probeState struct {
	probe
	asking  bool
	tries   int
	retryAt time.Time
}

func newRegistry(kube kubernetes.Interface, custom dynamic.Interface, namespaces []string, d *dialer, readOnly bool) *registry {
	r := &registry{
		registrations: custom.Resource(schema.GroupVersionResource{Group: "csiaddons.openshift.io", Version: "v1alpha1", Resource: "csiaddonsnodes"}),
		dialer:        d, readOnly: readOnly, changed: make(chan struct{}, 1), probes: map[sidecar]*probeState{},
		nodes: map[string]cache.SharedInformer{}, pods: map[string]cache.SharedInformer{},
	}
	r.current.Store(&snapshot{drivers: map[string]ability{}, outdated: make(chan struct{})})
	for _, namespace := range namespaces {
		client := r.registrations.Namespace(namespace)
		r.nodes[namespace] = r.inform("csiaddonsnodes in "+namespace, &unstructured.Unstructured{}, &cache.ListWatch{
			ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return client.List(ctx, o) },
			WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) { return client.Watch(ctx, o) },
		})
		r.pods[namespace] = r.inform("pods in "+namespace, &v1.Pod{}, cache.NewListWatchFromClient(kube.CoreV1().RESTClient(), "pods", namespace, fields.Everything()))
	}
	return r
}

func (r *registry) inform(what string, example runtime.Object, source *cache.ListWatch) cache.SharedInformer {
	informer := cache.NewSharedInformer(source, example, 0)
	// These three fail only on an informer that has started.
	_ = informer.SetTransform(trim)
	_ = informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) { r.tell(what, "Cannot follow "+what, err) })
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(any) { r.poke() }, UpdateFunc: func(_, _ any) { r.poke() }, DeleteFunc: func(any) { r.poke() },
	})
	return informer
}

func trim(obj any) (any, error) {
	switch o := obj.(type) {
	case *unstructured.Unstructured:
		o.SetManagedFields(nil)
		delete(o.Object, "status")
	case *v1.Pod:
		restarts := v1.ContainerStatus{}
		for _, container := range o.Status.ContainerStatuses {
			restarts.RestartCount += container.RestartCount
		}
		return &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name, UID: o.UID, ResourceVersion: o.ResourceVersion},
			Status:     v1.PodStatus{Phase: o.Status.Phase, PodIP: o.Status.PodIP, ContainerStatuses: []v1.ContainerStatus{restarts}},
		}, nil
	}
	return obj, nil
}

func (r *registry) poke() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

func (r *registry) tell(about, message string, err error) {
	if last, _ := r.problems.Swap(about, err.Error()); last != err.Error() {
		slog.Warn(message, "err", err)
	}
}

func (r *registry) run(ctx context.Context) {
	var synced []cache.DoneChecker
	for _, informers := range []map[string]cache.SharedInformer{r.nodes, r.pods} {
		for _, informer := range informers {
			go informer.RunWithContext(ctx)
			synced = append(synced, informer.HasSyncedChecker())
		}
	}
	if !cache.WaitFor(ctx, "", synced...) {
		return
	}
	slots := make(chan struct{}, probesInFlight)
	for {
		var retry <-chan time.Time
		sidecars, stuck := r.scan(ctx)
		if unanswered := r.publish(ctx, sidecars, slots); unanswered || stuck {
			retry = time.After(retryEvery)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.changed:
			time.Sleep(settleTime)
		case <-retry:
		}
	}
}

// scan returns the living sidecars, and frees the deleted ones of the finalizer. stuck says that one could not be.
func (r *registry) scan(ctx context.Context) (sidecars []sidecar, stuck bool) {
	for _, informer := range r.nodes {
		for _, obj := range informer.GetStore().List() {
			node := obj.(*unstructured.Unstructured)
			name := cache.MetaObjectToName(node).String()
			if node.GetDeletionTimestamp() != nil {
				if err := r.free(ctx, node); err != nil {
					stuck = true
					r.tell(name, "Cannot remove the finalizer of CSIAddonsNode "+name, err)
				}
			} else if s, err := r.resolve(node); err == nil {
				sidecars = append(sidecars, s)
			} else if !errors.Is(err, errNoPod) {
				r.tell(name, "Ignoring CSIAddonsNode "+name, err)
			}
		}
	}
	return sidecars, stuck
}

func (r *registry) free(ctx context.Context, node *unstructured.Unstructured) error {
	if r.readOnly || !slices.Contains(node.GetFinalizers(), finalizer) {
		return nil
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{
		"resourceVersion": node.GetResourceVersion(),
		"finalizers":      slices.DeleteFunc(node.GetFinalizers(), func(name string) bool { return name == finalizer }),
	}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_, err = r.registrations.Namespace(node.GetNamespace()).Patch(ctx, node.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "volume-controller-manager"})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil // The change that caused it brings another pass.
	}
	return err
}

var errNoPod = errors.New("its Pod is gone, or has no address")

func (r *registry) resolve(node *unstructured.Unstructured) (sidecar, error) {
	field := func(name string) string {
		value, _, _ := unstructured.NestedString(node.Object, "spec", "driver", name)
		return value
	}
	at, err := parseEndpoint(field("endpoint"))
	if err != nil {
		return sidecar{}, err
	}
	pods, trusted := r.pods[at.namespace]
	if !trusted {
		return sidecar{}, fmt.Errorf("its Pod is in %s, which the provider's namespaces do not list", at.namespace)
	}
	obj, _, _ := pods.GetStore().GetByKey(at.namespace + "/" + at.pod)
	pod, exists := obj.(*v1.Pod)
	// A Pod that has ended keeps its address in its status, though another may have it by now.
	if !exists || pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed {
		return sidecar{}, errNoPod
	}
	ip, err := netip.ParseAddr(pod.Status.PodIP)
	if err != nil {
		return sidecar{}, errNoPod
	}
	return sidecar{
		driver: field("name"), node: field("nodeID"), endpoint: at,
		podUID: pod.UID, restarts: pod.Status.ContainerStatuses[0].RestartCount, address: netip.AddrPortFrom(ip, at.port),
	}, nil
}

// publish starts the probes that are due, and makes the next snapshot. It reports whether a sidecar has not answered.
func (r *registry) publish(ctx context.Context, sidecars []sidecar, slots chan struct{}) (unanswered bool) {
	previous := r.current.Load()
	next := &snapshot{sidecars: map[sidecar]probe{}, drivers: maps.Clone(previous.drivers), synced: true, outdated: make(chan struct{})}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range sidecars {
		state := r.probes[s]
		if state == nil {
			state = &probeState{}
			if r.readOnly { // Asking takes a token, and a token is a write.
				state.probe = probe{abilities: reclaimOnline | reclaimOffline | rotateKeys, answered: true}
			}
			r.probes[s] = state
		}
		if !state.answered && !state.asking && !time.Now().Before(state.retryAt) {
			state.asking = true
			go r.ask(ctx, s, state, slots)
		}
		next.sidecars[s] = state.probe
		next.drivers[s.driver] |= state.abilities
		unanswered = unanswered || !state.answered
		// One more sidecar of a driver that has answered before tells nothing new about who is served.
		next.synced = next.synced && (state.answered || state.err != nil || (previous.synced && previous.drivers[s.driver] != 0))
	}
	maps.DeleteFunc(r.probes, func(s sidecar, _ *probeState) bool {
		_, living := next.sidecars[s]
		return !living
	})
	r.current.Store(next)
	close(previous.outdated)
	return unanswered
}

func (r *registry) ask(ctx context.Context, s sidecar, state *probeState, slots chan struct{}) {
	slots <- struct{}{}
	answer := r.dialer.probe(ctx, s)
	<-slots
	r.mu.Lock()
	defer r.mu.Unlock()
	// A sidecar registers before it listens, so one failure is nothing to tell.
	if state.tries++; answer.err != nil && state.tries == 3 {
		slog.Warn("A sidecar does not answer", "sidecar", s.String(), "driver", s.driver, "err", answer.err)
	}
	state.probe, state.asking, state.retryAt = answer, false, time.Now().Add(min(time.Duration(state.tries)*time.Second, 30*time.Second))
	r.poke()
}
