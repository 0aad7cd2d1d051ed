package harness

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// SnapshotVersion is the apiVersion of a VolumeSnapshot.
	SnapshotVersion = "snapshot.storage.k8s.io/v1"
	// SnapshotPrefix is that of the snapshot controller's annotations and labels.
	SnapshotPrefix = "snapshot.volume-manager.io/"

	snapshotClientModule = "github.com/kubernetes-csi/external-snapshotter/client/v8"
)

var snapshotControllerPath = sync.OnceValues(func() (string, error) { return runMake("snapshot-controller") })

// SnapshotRef returns the Ref of a VolumeSnapshot. The key is NAMESPACE/NAME.
func SnapshotRef(key string) Ref { return Ref{SnapshotVersion, "VolumeSnapshot", key} }

// InstallSnapshotCRDs applies the CRDs of the module that has their Go types.
func (c *Cluster) InstallSnapshotCRDs() {
	c.T.Helper()
	module := Run(c.T, nil, "go", "list", "-C", Path(c.T), "-m", "-f", "{{.Dir}}", snapshotClientModule).OK(c.T)
	files := filepath.Join(strings.TrimSpace(module), "config", "crd", "snapshot.storage.k8s.io_*.yaml")
	for _, file := range Must(filepath.Glob(files))(c.T) {
		c.Apply("%s", Must(os.ReadFile(file))(c.T))
	}
}

// SnapshotClass creates a VolumeSnapshotClass.
func (c *Cluster) SnapshotClass(name, driver string, isDefault bool) Ref {
	c.T.Helper()
	return RefOf(c.Apply(`
apiVersion: %s
kind: VolumeSnapshotClass
metadata: {name: %q, annotations: {snapshot.storage.kubernetes.io/is-default-class: "%t"}}
driver: %q
deletionPolicy: Delete
`, SnapshotVersion, name, isDefault, driver))
}

// Snapshots returns the VolumeSnapshots of a PVC that are not being deleted, sorted by name. The key is NAMESPACE/NAME,
// or empty for all PVCs.
func (c *Cluster) Snapshots(pvc string) (snapshots []snapshotv1.VolumeSnapshot) {
	c.T.Helper()
	for _, obj := range c.List(SnapshotVersion, "VolumeSnapshot") {
		var s snapshotv1.VolumeSnapshot
		Check(c.T, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &s))
		source := s.Spec.Source.PersistentVolumeClaimName
		if s.DeletionTimestamp == nil && (pvc == "" || source != nil && pvc == s.Namespace+"/"+*source) {
			snapshots = append(snapshots, s)
		}
	}
	return snapshots
}

// IsReady reports whether a snapshot is ready to use.
func IsReady(s snapshotv1.VolumeSnapshot) bool {
	return s.Status != nil && s.Status.ReadyToUse != nil && *s.Status.ReadyToUse
}

// PastSnapshot creates a snapshot of a PVC as the manager would have at an earlier time, without a status.
func (c *Cluster) PastSnapshot(pvc Ref, at time.Time, class, keep string) Ref {
	c.T.Helper()
	return RefOf(c.Apply("%s", SnapshotManifest(c.Get(pvc), at, class, keep)))
}

// SnapshotManifest returns the JSON of the snapshot of PastSnapshot.
func SnapshotManifest(pvc metav1.Object, at time.Time, class, keep string) string {
	return fmt.Sprintf(`{"apiVersion": %[1]q, "kind": "VolumeSnapshot",
"metadata": {"namespace": %[2]q, "name": "%[3]s-%[4]d", "labels": {"%[5]spvc-uid": %[6]q},
	"annotations": {"%[5]skeep": %[7]q}},
"spec": {"source": {"persistentVolumeClaimName": %[3]q}, "volumeSnapshotClassName": %[8]q}}`,
		SnapshotVersion, pvc.GetNamespace(), pvc.GetName(), at.Unix(), SnapshotPrefix, pvc.GetUID(), keep, class)
}

// Restore plays a driver's csi-provisioner sidecar for a PVC whose data source is a snapshot. It makes the checks that
// the sidecar does, and binds the PVC to a new volume.
func (c *Cluster) Restore(ref Ref) {
	c.T.Helper()
	namespace, name, _ := strings.Cut(ref.Key, "/")
	pvc := Must(c.Kube.CoreV1().PersistentVolumeClaims(namespace).Get(c.T.Context(), name, metav1.GetOptions{}))(c.T)
	source := pvc.Spec.DataSource
	snapshots := c.Snapshots("")
	i := slices.IndexFunc(snapshots, func(s snapshotv1.VolumeSnapshot) bool {
		return source != nil && *source.APIGroup == snapshotv1.GroupName && source.Kind == s.Kind &&
			s.Namespace == namespace && s.Name == source.Name
	})
	requested := *pvc.Spec.Resources.Requests.Storage()
	if i < 0 || !IsReady(snapshots[i]) || snapshots[i].Status.RestoreSize.Cmp(requested) > 0 {
		c.T.Fatalf("the data source %v is not a ready snapshot that fits the PVC %s", source, ref.Key)
	}
	content := Ref{SnapshotVersion, "VolumeSnapshotContent", *snapshots[i].Status.BoundVolumeSnapshotContentName}
	if handle, _, _ := unstructured.NestedString(c.Get(content).Object, "status", "snapshotHandle"); handle == "" {
		c.T.Fatalf("%s has no snapshot handle", content.Key)
	}
	c.Patch(ref, fmt.Sprintf(`{"spec": {"volumeName": "pvc-%s"}}`, pvc.UID))
	c.Patch(ref, `{"status": {"phase": "Bound"}}`, "status")
}

// Snapshotter plays a driver's csi-snapshotter sidecar. It makes each VolumeSnapshotContent ready at once, unless it
// has been given an error.
type Snapshotter struct {
	cluster *Cluster
	// controller is Kubernetes' snapshot controller.
	controller *Process

	mu      sync.Mutex
	failure string
}

// Fail makes each snapshot that is not ready yet get an error. An empty message lets them become ready.
func (s *Snapshotter) Fail(message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = message
}

// StartSnapshots installs the CRDs, and starts Kubernetes' snapshot controller and a Snapshotter.
func (c *Cluster) StartSnapshots() *Snapshotter {
	c.T.Helper()
	c.InstallSnapshotCRDs()
	s := &Snapshotter{cluster: c}
	s.startController()

	ctx, cancel := context.WithCancel(c.T.Context())
	var running sync.WaitGroup
	running.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) { s.sync(ctx) }, 200*time.Millisecond)
	})
	c.T.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return s
}

func (s *Snapshotter) startController() {
	c := s.cluster
	s.controller = StartProcess(c.T, nil, Must(snapshotControllerPath())(c.T),
		"--kubeconfig="+c.Kubeconfig, "--kube-api-qps=200", "--kube-api-burst=400", "--retry-interval-max=2s")
}

// RestartController restarts Kubernetes' snapshot controller. Call it after the API server was killed: if v8.4.0 loses
// the response to creating a VolumeSnapshotContent, it may cache one without a resourceVersion. It then ignores every
// update to it, and the snapshot never becomes ready.
func (s *Snapshotter) RestartController() {
	s.controller.Kill()
	s.startController()
}

// sync ignores errors, as the next round does whatever is left.
func (s *Snapshotter) sync(ctx context.Context) {
	contents := s.cluster.Dynamic.Resource(snapshotv1.SchemeGroupVersion.WithResource("volumesnapshotcontents"))
	list, err := contents.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, content := range list.Items {
		patch := func(body string, subresource ...string) {
			_, _ = contents.Patch(ctx, content.GetName(), types.MergePatchType, []byte(body), metav1.PatchOptions{},
				subresource...)
		}
		ready, _, _ := unstructured.NestedBool(content.Object, "status", "readyToUse")
		failure, _, _ := unstructured.NestedString(content.Object, "status", "error", "message")
		switch now := time.Now(); {
		case content.GetDeletionTimestamp() != nil:
			patch(`{"metadata": {"finalizers": null}}`)
		case ready:
		case s.failure == "":
			patch(fmt.Sprintf(`{"status": {"readyToUse": true, "error": null, "snapshotHandle": %q, "creationTime": %d,
				"restoreSize": %d}}`, content.GetUID(), now.UnixNano(), int64(10<<30)), "status")
		case failure != s.failure:
			patch(fmt.Sprintf(`{"status": {"readyToUse": false, "error": {"time": %q, "message": %q}}}`,
				now.UTC().Format(time.RFC3339), s.failure), "status")
		}
	}
}
