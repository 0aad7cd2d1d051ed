package csiaddons

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
)

// newTestRegistry returns a registry that trusts the namespaces storage and tools. Its informers never run: a test
// fills their stores with addToCache.
func newTestRegistry(readOnly bool) (*registry, *dynamicfake.FakeDynamicClient) {
	client := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme())
	return newRegistry(kubernetes.New(nil), client, []string{"storage", "tools"}, nil, readOnly), client
}

// addToCache stores an object as a running informer would. An object in a namespace that is not watched is dropped.
func addToCache(t *testing.T, informers map[string]cache.SharedInformer, obj metav1.Object) {
	t.Helper()
	informer, watched := informers[obj.GetNamespace()]
	if !watched {
		return
	}
	stripped, err := stripUnusedFields(obj)
	if err != nil {
		t.Fatal(err)
	}
	if err := informer.GetStore().Add(stripped); err != nil {
		t.Fatal(err)
	}
}

func newAddonsNode(endpoint string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"metadata": map[string]any{"namespace": "storage", "name": "registration", "resourceVersion": "7"},
		"spec":     map[string]any{"driver": map[string]any{"name": rbd, "nodeID": "node-1", "endpoint": endpoint}},
	}}
}

func newPod() *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "storage", Name: "plugin", UID: "pod-uid"},
		Status: v1.PodStatus{
			Phase:             v1.PodRunning,
			PodIP:             "127.0.0.1",
			ContainerStatuses: []v1.ContainerStatus{{RestartCount: 1}, {RestartCount: 2}},
		},
	}
}

func TestWhichSidecarsAreRunning(t *testing.T) {
	running := func(namespace, address string, restarts int32) []sidecar {
		return []sidecar{{
			driver:   rbd,
			node:     "node-1",
			endpoint: endpoint{pod: "plugin", namespace: namespace, port: 9070},
			podUID:   "pod-uid",
			restarts: restarts,
			address:  netip.MustParseAddrPort(address),
		}}
	}
	notRunning := func(namespace, pod string) []sidecar {
		target := endpoint{pod: pod, namespace: namespace, port: 9070}
		return []sidecar{{driver: rbd, node: "node-1", endpoint: target, down: true}}
	}
	inPhase := func(phase v1.PodPhase) func(*v1.Pod) { return func(pod *v1.Pod) { pod.Status.Phase = phase } }
	for name, test := range map[string]struct {
		// endpoint defaults to that of the Pod from newPod.
		endpoint    string
		deleted     bool
		editPod     func(*v1.Pod)
		want        []sidecar
		wantWarning string
	}{
		"a running Pod": {want: running("storage", "127.0.0.1:9070", 3)},
		"an IPv6 address": {
			editPod: func(pod *v1.Pod) { pod.Status.PodIP = "::1" },
			want:    running("storage", "[::1]:9070", 3),
		},
		"a pending Pod with an address and no container statuses": {
			editPod: func(pod *v1.Pod) { pod.Status = v1.PodStatus{Phase: v1.PodPending, PodIP: "127.0.0.1"} },
			want:    running("storage", "127.0.0.1:9070", 0),
		},
		"a Pod in another trusted namespace": {
			endpoint: "pod://plugin.tools:9070",
			editPod:  func(pod *v1.Pod) { pod.Namespace = "tools" },
			want:     running("tools", "127.0.0.1:9070", 3),
		},
		"a Pod in an untrusted namespace": {
			endpoint:    "pod://plugin.shop:9070",
			editPod:     func(pod *v1.Pod) { pod.Namespace = "shop" },
			wantWarning: "is in shop, which is not one of the provider's namespaces",
		},
		"an endpoint that is an address": {
			endpoint:    "127.0.0.1:9070",
			wantWarning: "must have the form pod://",
		},
		"the Pod is gone":                   {endpoint: "pod://gone.storage:9070", want: notRunning("storage", "gone")},
		"the Pod is in the wrong namespace": {endpoint: "pod://plugin.tools:9070", want: notRunning("tools", "plugin")},
		"the Pod has succeeded":             {editPod: inPhase(v1.PodSucceeded), want: notRunning("storage", "plugin")},
		"the Pod has failed":                {editPod: inPhase(v1.PodFailed), want: notRunning("storage", "plugin")},
		"the Pod has no address": {
			editPod: func(pod *v1.Pod) { pod.Status.PodIP = "" },
			want:    notRunning("storage", "plugin"),
		},
		"the CSIAddonsNode is being deleted": {deleted: true},
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := newTestRegistry(false)
			pod := newPod()
			if test.editPod != nil {
				test.editPod(pod)
			}
			addToCache(t, r.podInformers, pod)
			addonsNode := newAddonsNode(cmp.Or(test.endpoint, "pod://plugin.storage:9070"))
			if test.deleted {
				addonsNode.SetDeletionTimestamp(new(metav1.Now()))
			}
			addToCache(t, r.addonsNodeInformers, addonsNode)

			got, _ := r.syncAddonsNodes(t.Context())
			if !slices.Equal(got, test.want) {
				t.Errorf("got sidecars %#v, want %#v", got, test.want)
			}
			warning, warned := r.lastWarnings.Load("storage/registration")
			if warned != (test.wantWarning != "") || !strings.Contains(fmt.Sprint(warning), test.wantWarning) {
				t.Errorf("got warning %v, want %q", warning, test.wantWarning)
			}
		})
	}
}

func TestFinalizerRemoval(t *testing.T) {
	const (
		addonsFinalizer = "csiaddons.openshift.io/csiaddonsnode"
		otherFinalizer  = "example.com/other"
		removeAll       = `storage/registration {"metadata":{"finalizers":[],"resourceVersion":"7"}}`
	)
	resource := schema.GroupResource{Resource: "csiaddonsnodes"}
	for name, test := range map[string]struct {
		finalizers           []string
		notDeleted, readOnly bool
		patchErr             error
		wantPatches          []string
		wantRetry            bool
	}{
		"the finalizer of csi-addons is removed": {
			finalizers:  []string{addonsFinalizer},
			wantPatches: []string{removeAll},
		},
		"other finalizers stay": {
			finalizers: []string{addonsFinalizer, otherFinalizer},
			wantPatches: []string{
				`storage/registration {"metadata":{"finalizers":["example.com/other"],"resourceVersion":"7"}}`,
			},
		},
		"only another finalizer":          {finalizers: []string{otherFinalizer}},
		"the object is not being deleted": {finalizers: []string{addonsFinalizer}, notDeleted: true},
		"a read-only provider":            {finalizers: []string{addonsFinalizer}, readOnly: true},
		"the object is already gone": {
			finalizers:  []string{addonsFinalizer},
			patchErr:    apierrors.NewNotFound(resource, "registration"),
			wantPatches: []string{removeAll},
		},
		"a conflict waits for the watch event": {
			finalizers:  []string{addonsFinalizer},
			patchErr:    apierrors.NewConflict(resource, "registration", errors.New("modified")),
			wantPatches: []string{removeAll},
		},
		"any other error is retried": {
			finalizers:  []string{addonsFinalizer},
			patchErr:    apierrors.NewForbidden(resource, "registration", errors.New("denied")),
			wantPatches: []string{removeAll},
			wantRetry:   true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, client := newTestRegistry(test.readOnly)
			addonsNode := newAddonsNode("pod://plugin.storage:9070")
			addonsNode.SetFinalizers(test.finalizers)
			if !test.notDeleted {
				addonsNode.SetDeletionTimestamp(new(metav1.Now()))
			}
			addToCache(t, r.addonsNodeInformers, addonsNode)
			var patches []string
			client.PrependReactor("patch", "*", func(a clienttesting.Action) (bool, runtime.Object, error) {
				patch := a.(clienttesting.PatchAction)
				patches = append(patches, fmt.Sprintf("%s/%s %s", a.GetNamespace(), patch.GetName(), patch.GetPatch()))
				return true, addonsNode, test.patchErr
			})

			_, retry := r.syncAddonsNodes(t.Context())
			if !slices.Equal(patches, test.wantPatches) {
				t.Errorf("got patches %v, want %v", patches, test.wantPatches)
			}
			if retry != test.wantRetry {
				t.Errorf("got retry %t, want %t", retry, test.wantRetry)
			}
		})
	}
}

func TestProbeBackoff(t *testing.T) {
	now := time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)
	for failures, want := range map[int]time.Duration{
		1:   time.Second,
		3:   3 * time.Second,
		100: 30 * time.Second,
	} {
		var state probeState
		for range failures {
			state.inFlight = true
			state.record(unresponsive, now)
		}
		if state.isDue(now.Add(want-time.Nanosecond)) || !state.isDue(now.Add(want)) {
			t.Errorf("after %d failures, got %+v, want a probe that is due in %s", failures, state, want)
		}
	}
}

func TestProbeIsDue(t *testing.T) {
	for name, test := range map[string]struct {
		state probeState
		want  bool
	}{
		"a new sidecar":             {want: true},
		"a probe is in flight":      {state: probeState{inFlight: true}},
		"the sidecar has responded": {state: probeState{probeResult: responded(0)}},
	} {
		if got := test.state.isDue(time.Now()); got != test.want {
			t.Errorf("%s: got %t, want %t", name, got, test.want)
		}
	}
}

// No probe is due in any of these cases. The registry has no dialer, so it cannot send one.
func TestPublish(t *testing.T) {
	for name, test := range map[string]struct {
		readOnly    bool
		states      map[sidecar]*probeState
		running     []sidecar
		want        probes
		wantPending bool
	}{
		"a read-only provider assumes every capability": {
			readOnly: true,
			running:  []sidecar{rbdNode1},
			want:     probes{rbdNode1: responded(allCapabilities)},
		},
		"a sidecar that has gone is forgotten": {
			states: map[sidecar]*probeState{
				rbdNode1: {probeResult: responded(rotateKeys)},
				rbdNode2: {probeResult: unresponsive},
			},
			running: []sidecar{rbdNode1},
			want:    probes{rbdNode1: responded(rotateKeys)},
		},
		"an unresponsive sidecar needs another sync": {
			states: map[sidecar]*probeState{
				rbdNode1: {probeResult: unresponsive, inFlight: true},
				rbdNode2: {probeResult: responded(rotateKeys)},
			},
			running:     []sidecar{rbdNode1, rbdNode2},
			want:        probes{rbdNode1: unresponsive, rbdNode2: responded(rotateKeys)},
			wantPending: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := newTestRegistry(test.readOnly)
			maps.Copy(r.probes, test.states)
			previous := r.current.Load()

			if pending := r.publish(t.Context(), test.running, nil); pending != test.wantPending {
				t.Errorf("got pending %t, want %t", pending, test.wantPending)
			}
			if got := r.current.Load().sidecars; !maps.Equal(got, test.want) {
				t.Errorf("got sidecars %v, want %v", got, test.want)
			}
			if len(r.probes) != len(test.running) {
				t.Errorf("got probe states for %d sidecars, want %d", len(r.probes), len(test.running))
			}
			select {
			case <-previous.outdated:
			default:
				t.Error("the previous snapshot was not marked as outdated")
			}
		})
	}
}
