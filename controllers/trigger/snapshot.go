package trigger

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/metrics"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/settings"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/snapshot"
)

// snapshotRegistration triggers a snapshot with a VolumeSnapshot. Kubernetes' snapshot controller carries it out, so
// it needs no manager.
func snapshotRegistration() registration {
	const permissionHint = "the chart's value rbac.aggregateSnapshotsToEdit=true adds it to the roles edit and admin"
	return registration{
		title:          "snapshot",
		kind:           snapshot.Kind(),
		prepare:        prepareSnapshot,
		progress:       snapshotProgress,
		installHint:    "install the CRDs and the snapshot controller of kubernetes-csi/external-snapshotter",
		createHint:     permissionHint,
		readHint:       permissionHint,
		notStartedHint: "Either Kubernetes' snapshot controller is not running, or it has a backlog.",
	}
}

func prepareSnapshot(ctx context.Context, r *run, pvc *v1.PersistentVolumeClaim, obj *unstructured.Unstructured) error {
	// Unlike a Job, a VolumeSnapshot cannot be made to wait.
	if suspendedBy := r.checkPolicies(ctx, pvc); suspendedBy != nil {
		return fmt.Errorf("%s suspends snapshots for this PVC, until an admin clears suspend there", suspendedBy)
	}
	class, err := r.resolveClass(ctx)
	switch {
	case apierrors.IsForbidden(err):
		class = r.guessClass(ctx, pvc)
	case err != nil:
		return fmt.Errorf("choosing the VolumeSnapshotClass: %w", err)
	}
	spec := map[string]any{"source": map[string]any{"persistentVolumeClaimName": pvc.Name}}
	if class != "" {
		spec["volumeSnapshotClassName"] = class
	}
	obj.Object["spec"] = spec
	obj.SetLabels(labels.Merge(obj.GetLabels(), labels.Set{snapshot.PVCUIDLabel: string(pvc.UID)}))
	return nil
}

// resolveClass asks the snapshot controller's own code, on one reading of the PVC's namespace.
func (r *run) resolveClass(ctx context.Context) (string, error) {
	ctx, cancel := context.WithCancel(klog.NewContext(ctx, klog.Background().V(1)))
	defer cancel()
	env := &reconcile.Env{
		Config:    r.config,
		Cluster:   r.cluster,
		Schedules: cronspec.NewParser(r.config.Schedule.MinInterval),
		Metrics:   metrics.New(nil),
		Clock:     clock.RealClock{},
	}
	var err error
	if env.HTTPClient, err = rest.HTTPClientFor(r.cluster); err != nil {
		return "", err
	}
	env.Caches, err = caches.NewSet(ctx, r.cluster, env.HTTPClient, caches.Options{
		Clock:          env.Clock,
		Snapshot:       true,
		Namespace:      r.Namespace,
		KeepAnnotation: operation.IsOurAnnotation,
	})
	if err != nil {
		return "", err
	}
	policies := policy.NewWatcher(ctx, env, policy.Options{})
	controller := snapshot.New(env, settings.NewWatcher(ctx, env, &settings.Memory{}), policies)
	if err := controller.Sync(ctx); err != nil {
		return "", err
	}
	return controller.ClassFor(ctx, caches.KeyOf(r.Namespace, r.PVC))
}

// guessClass is for a user who may read only the PVC's namespace. It returns "" for the driver's default.
func (r *run) guessClass(ctx context.Context, pvc *v1.PersistentVolumeClaim) string {
	const notChecked = "Not checked: which VolumeSnapshotClass a schedule would use, as that needs cluster-wide " +
		"read permissions. "
	if name, class := r.newestSnapshot(ctx, pvc); class != "" {
		r.note(notChecked+"Using %s, as %s does.", class, name)
		return class
	}
	class := strings.TrimSpace(pvc.Annotations[snapshot.ClassKey])
	r.note(notChecked+"Using %s.", cmp.Or(class, "the driver's default"))
	return class
}

// newestSnapshot returns the name and class of the PVC's newest scheduled snapshot, if it finds one.
func (r *run) newestSnapshot(ctx context.Context, pvc *v1.PersistentVolumeClaim) (name, class string) {
	selector := labels.Set{snapshot.PVCUIDLabel: string(pvc.UID)}.String()
	list, err := r.objects(snapshot.Kind()).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return "", ""
	}
	// The names of scheduled snapshots end in their times.
	for _, item := range list.Items {
		if item.GetGenerateName() == "" && item.GetName() > name {
			name = item.GetName()
			class, _, _ = unstructured.NestedString(item.Object, "spec", "volumeSnapshotClassName")
		}
	}
	return name, class
}

// snapshotProgress never says failed: the snapshot controller retries after an error, and clears it.
func snapshotProgress(obj *unstructured.Unstructured) progress {
	status, _ := obj.Object["status"].(map[string]any)
	message, _, _ := unstructured.NestedString(status, "error", "message")
	switch {
	case status["readyToUse"] == true:
		return progress{succeeded, "The snapshot is ready to use."}
	case message != "":
		return progress{started, "An attempt failed, and will be made again: " + sentence(message)}
	case status["creationTime"] != nil:
		return progress{started, "The snapshot has been taken, and is not ready to use yet."}
	case len(status) > 0:
		return progress{started, "Waiting for the driver."}
	}
	return progress{phase: notStarted}
}
