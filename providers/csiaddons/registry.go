package csiaddons

import (
	"context"
	"encoding/json"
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
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

const (
	// finalizer is added only by csi-addons' own controller manager. Until it is removed from a deleted CSIAddonsNode,
	// a new sidecar of the same name crash-loops.
	finalizer = "csiaddons.openshift.io/csiaddonsnode"

	maxConcurrentProbes = 32
	retryInterval       = 2 * time.Second
	// debounceDelay merges the many changes of a rolling restart into a few syncs.
	debounceDelay = 50 * time.Millisecond
)

// registry watches the CSIAddonsNodes and Pods in the trusted namespaces, and probes each sidecar for its capabilities.
type registry struct {
	addonsNodes dynamic.NamespaceableResourceInterface
	dialer      *dialer
	readOnly    bool
	// The informers are indexed by namespace.
	addonsNodeInformers, podInformers map[string]cache.SharedInformer
	changed                           chan struct{}
	current                           atomic.Pointer[snapshot]

	mu     sync.Mutex
	probes map[sidecar]*probeState
	// lastWarnings has the error that was last logged for each subject, so that it is not logged twice in a row.
	lastWarnings sync.Map
}

func newRegistry(
	kube kubernetes.Interface, dynamicClient dynamic.Interface, namespaces []string, d *dialer, readOnly bool,
) *registry {
	r := &registry{
		addonsNodes: dynamicClient.Resource(schema.GroupVersionResource{
			Group:    "csiaddons.openshift.io",
			Version:  "v1alpha1",
			Resource: "csiaddonsnodes",
		}),
		dialer:              d,
		readOnly:            readOnly,
		addonsNodeInformers: map[string]cache.SharedInformer{},
		podInformers:        map[string]cache.SharedInformer{},
		changed:             make(chan struct{}, 1),
		probes:              map[sidecar]*probeState{},
	}
	r.current.Store(&snapshot{drivers: map[string]capabilities{}, outdated: make(chan struct{})})
	for _, namespace := range namespaces {
		client := r.addonsNodes.Namespace(namespace)
		addonsNodes := &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return client.List(ctx, options)
			},
			WatchFuncWithContext: client.Watch,
		}
		r.addonsNodeInformers[namespace] = r.newInformer(
			"csiaddonsnodes in "+namespace, &unstructured.Unstructured{}, addonsNodes)

		pods := cache.NewListWatchFromClient(kube.CoreV1().RESTClient(), "pods", namespace, fields.Everything())
		r.podInformers[namespace] = r.newInformer("pods in "+namespace, &v1.Pod{}, pods)
	}
	return r
}

func (r *registry) newInformer(subject string, example runtime.Object, source *cache.ListWatch) cache.SharedInformer {
	informer := cache.NewSharedInformer(source, example, 0)
	// These three calls can fail only after the informer has started.
	_ = informer.SetTransform(stripUnusedFields)
	_ = informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
		r.warnOnce(subject, "Cannot watch "+subject, err)
	})
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { r.requestSync() },
		UpdateFunc: func(_, _ any) { r.requestSync() },
		DeleteFunc: func(any) { r.requestSync() },
	})
	return informer
}

// stripUnusedFields keeps the caches small. A Pod is left with a single container status, which holds the sum of all
// its restart counts.
func stripUnusedFields(obj any) (any, error) {
	switch o := obj.(type) {
	case *unstructured.Unstructured:
		o.SetManagedFields(nil)
		delete(o.Object, "status")
	case *v1.Pod:
		var total v1.ContainerStatus
		for _, container := range o.Status.ContainerStatuses {
			total.RestartCount += container.RestartCount
		}
		return &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace:       o.Namespace,
				Name:            o.Name,
				UID:             o.UID,
				ResourceVersion: o.ResourceVersion,
			},
			Status: v1.PodStatus{
				Phase:             o.Status.Phase,
				PodIP:             o.Status.PodIP,
				ContainerStatuses: []v1.ContainerStatus{total},
			},
		}, nil
	}
	return obj, nil
}

// requestSync wakes up run. It never blocks.
func (r *registry) requestSync() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// warnOnce logs a warning, unless the previous warning for this subject had the same error.
func (r *registry) warnOnce(subject, message string, err error) {
	if last, _ := r.lastWarnings.Swap(subject, err.Error()); last != err.Error() {
		slog.Warn(message, "err", err)
	}
}

// run starts the informers, and publishes a new snapshot after every change until ctx is done.
func (r *registry) run(ctx context.Context) {
	var synced []cache.DoneChecker
	for _, informers := range []map[string]cache.SharedInformer{r.addonsNodeInformers, r.podInformers} {
		for _, informer := range informers {
			go informer.RunWithContext(ctx)
			synced = append(synced, informer.HasSyncedChecker())
		}
	}
	if !cache.WaitFor(ctx, "", synced...) {
		return
	}
	probeSlots := make(chan struct{}, maxConcurrentProbes)
	for {
		sidecars, patchFailed := r.syncAddonsNodes(ctx)
		r.warnIfNoSidecars(sidecars)
		probesPending := r.publish(ctx, sidecars, probeSlots)
		var retry <-chan time.Time
		if probesPending || patchFailed {
			retry = time.After(retryInterval)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.changed:
			select {
			case <-ctx.Done():
			case <-time.After(debounceDelay):
			}
		case <-retry:
		}
	}
}

// warnIfNoSidecars names the usual cause of a provider that is healthy and supports nothing.
func (r *registry) warnIfNoSidecars(sidecars []sidecar) {
	const subject = "sidecars"
	if len(sidecars) > 0 {
		r.lastWarnings.Delete(subject)
		return
	}
	r.warnOnce(subject, "No sidecar was found. Set the provider's namespaces to those that the CSI drivers run in",
		fmt.Errorf("there is no usable CSIAddonsNode in %v", slices.Sorted(maps.Keys(r.addonsNodeInformers))))
}

// syncAddonsNodes returns the registered sidecars, and removes the finalizer from CSIAddonsNodes that are being
// deleted. patchFailed is true if a finalizer could not be removed.
func (r *registry) syncAddonsNodes(ctx context.Context) (sidecars []sidecar, patchFailed bool) {
	for _, informer := range r.addonsNodeInformers {
		for _, obj := range informer.GetStore().List() {
			addonsNode := obj.(*unstructured.Unstructured)
			name := cache.MetaObjectToName(addonsNode).String()
			if addonsNode.GetDeletionTimestamp() != nil {
				if err := r.removeFinalizer(ctx, addonsNode); err != nil {
					patchFailed = true
					r.warnOnce(name, "Cannot remove the finalizer of CSIAddonsNode "+name, err)
				}
				continue
			}
			s, err := r.resolveSidecar(addonsNode)
			if err == nil {
				sidecars = append(sidecars, s)
			} else {
				r.warnOnce(name, "Ignoring CSIAddonsNode "+name, err)
			}
		}
	}
	return sidecars, patchFailed
}

func (r *registry) removeFinalizer(ctx context.Context, addonsNode *unstructured.Unstructured) error {
	if r.readOnly || !slices.Contains(addonsNode.GetFinalizers(), finalizer) {
		return nil
	}
	remaining := slices.DeleteFunc(addonsNode.GetFinalizers(), func(name string) bool { return name == finalizer })
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{
		"resourceVersion": addonsNode.GetResourceVersion(),
		"finalizers":      remaining,
	}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	client := r.addonsNodes.Namespace(addonsNode.GetNamespace())
	options := metav1.PatchOptions{FieldManager: "volume-controller-manager"}
	_, err = client.Patch(ctx, addonsNode.GetName(), types.MergePatchType, patch, options)
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		// The object has changed, and the watch event for that change triggers another sync.
		return nil
	}
	return err
}

// resolveSidecar returns the sidecar that a CSIAddonsNode points to.
func (r *registry) resolveSidecar(addonsNode *unstructured.Unstructured) (sidecar, error) {
	driverField := func(name string) string {
		value, _, _ := unstructured.NestedString(addonsNode.Object, "spec", "driver", name)
		return value
	}
	target, err := parseEndpoint(driverField("endpoint"))
	if err != nil {
		return sidecar{}, err
	}
	pods, trusted := r.podInformers[target.namespace]
	if !trusted {
		return sidecar{}, fmt.Errorf("the sidecar's Pod is in %s, which is not one of the provider's namespaces",
			target.namespace)
	}
	s := sidecar{driver: driverField("name"), node: driverField("nodeID"), endpoint: target}
	if owners := addonsNode.GetOwnerReferences(); len(owners) > 0 {
		s.ownerKind = owners[0].Kind
	}
	obj, _, _ := pods.GetStore().GetByKey(target.namespace + "/" + target.pod)
	pod, exists := obj.(*v1.Pod)
	var ip netip.Addr
	// A terminated Pod keeps its IP address in its status, although another Pod may be using it by now.
	if exists && pod.Status.Phase != v1.PodSucceeded && pod.Status.Phase != v1.PodFailed {
		ip, _ = netip.ParseAddr(pod.Status.PodIP) // The zero address stands for a Pod that has none yet.
	}
	s.down = !ip.IsValid()
	if !s.down {
		s.podUID = pod.UID
		s.restarts = pod.Status.ContainerStatuses[0].RestartCount
		s.address = netip.AddrPortFrom(ip, target.port)
	}
	return s, nil
}

// publish starts the probes that are due, and stores the next snapshot. It reports whether any sidecar has yet to
// respond.
func (r *registry) publish(ctx context.Context, sidecars []sidecar, probeSlots chan struct{}) (probesPending bool) {
	results := make(map[sidecar]probeResult, len(sidecars))
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range sidecars {
		if s.down {
			results[s] = probeResult{}
			continue
		}
		state := r.probes[s]
		if state == nil {
			state = &probeState{}
			if r.readOnly {
				// A probe needs a token, and requesting a token is a write. Assume that it has every capability
				// that a node or a controller sidecar can have.
				state.probeResult = probeResult{capabilities: s.mayHave(0) & allCapabilities, responded: true}
			}
			r.probes[s] = state
		}
		if state.isDue(time.Now()) {
			state.inFlight = true
			go r.runProbe(ctx, s, state, probeSlots)
		}
		results[s] = state.probeResult
		probesPending = probesPending || !state.responded
	}
	maps.DeleteFunc(r.probes, func(s sidecar, _ *probeState) bool {
		_, running := results[s]
		return !running
	})
	previous := r.current.Load()
	r.current.Store(previous.next(results))
	close(previous.outdated)
	return probesPending
}
