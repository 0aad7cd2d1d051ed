package orphans

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
	"k8s.io/utils/ptr"
)

// clusterSnapshots are our VolumeSnapshots in one cluster, and what refers to them. Nothing counts if err is set.
type clusterSnapshots struct {
	cluster   string
	snapshots []snapshot
	pvcUIDs   sets.Set[types.UID]
	// dataSources has the NAMESPACE/NAME of each snapshot that a Pending PVC is to be restored from.
	dataSources sets.Set[string]
	err         error
}

type snapshot struct {
	Orphan
	uid, pvcUID types.UID
}

func newSnapshotLister(client rest.Interface, config *rest.Config) (pager.ListPageFunc, error) {
	snapshots := schema.GroupVersion{Group: "snapshot.storage.k8s.io", Version: "v1"}.WithResource("volumesnapshots")
	objects, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		if options.Continue == "" {
			// A list without the permission is refused even if the CRD is missing. Discovery needs none.
			err := client.Get().AbsPath("/apis", snapshots.Group, snapshots.Version).Do(ctx).Error()
			if apierrors.IsNotFound(err) {
				return nil, err
			}
		}
		return objects.Resource(snapshots).List(ctx, options)
	}, nil
}

func (v *view) readSnapshots(ctx context.Context, query Query) {
	for _, c := range query.Clusters {
		if query.SnapshotLabel != "" && slices.Contains(v.clusters, c.name) {
			found := clusterSnapshots{cluster: c.name, pvcUIDs: sets.New[types.UID](), dataSources: sets.New[string]()}
			found.err = found.read(ctx, c, query)
			v.snapshots = append(v.snapshots, found)
		}
	}
}

// read lists the PVCs last. In the other order, the first snapshot of a new PVC could seem to have none.
func (s *clusterSnapshots) read(ctx context.Context, c Cluster, query Query) error {
	pages := pager.New(c.listSnapshots)
	pages.PageBufferSize = 1
	ours := metav1.ListOptions{LabelSelector: query.SnapshotLabel}
	err := pages.EachListItem(ctx, ours, func(item runtime.Object) error {
		query.Progress("Reading volumesnapshots in "+c.name, 1, 0)
		if obj := item.(*unstructured.Unstructured); obj.GetDeletionTimestamp() == nil {
			pvcUID := types.UID(obj.GetLabels()[query.SnapshotLabel])
			s.snapshots = append(s.snapshots, snapshot{describeSnapshot(c.name, obj), obj.GetUID(), pvcUID})
		}
		return nil
	})
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return fmt.Errorf("listing volumesnapshots: %w", err)
	case len(s.snapshots) == 0:
		return nil
	}
	return c.each(ctx, "persistentvolumeclaims", query, func(obj runtime.Object) error {
		pvc := obj.(*v1.PersistentVolumeClaim)
		s.pvcUIDs.Insert(pvc.UID)
		if ref := pvc.Spec.DataSourceRef; ref != nil && ref.Kind == "VolumeSnapshot" && pvc.Spec.VolumeName == "" {
			s.dataSources.Insert(cmp.Or(ptr.Deref(ref.Namespace, ""), pvc.Namespace) + "/" + ref.Name)
		}
		return nil
	})
}

func describeSnapshot(cluster string, obj *unstructured.Unstructured) Orphan {
	orphan := Orphan{
		Kind:      Snapshot,
		ID:        obj.GetName(),
		Created:   obj.GetCreationTimestamp(),
		Namespace: obj.GetNamespace(),
		Cluster:   cluster,
	}
	orphan.PVC, _, _ = unstructured.NestedString(obj.Object, "spec", "source", "persistentVolumeClaimName")
	size, _, _ := unstructured.NestedFieldNoCopy(obj.Object, "status", "restoreSize")
	if quantity, err := resource.ParseQuantity(fmt.Sprint(size)); err == nil {
		orphan.SizeBytes = quantity.Value()
	}
	return orphan
}

// addSnapshots adds the orphans of the kind [Snapshot].
func (r *Report) addSnapshots(v *view) {
	seen := sets.New[types.UID]() // Two contexts can lead to the same cluster.
	for _, found := range v.snapshots {
		switch {
		case apierrors.IsForbidden(found.err):
			r.Unchecked = append(r.Unchecked, fmt.Sprintf("The snapshots of cluster %s were not checked, as that "+
				"needs the permission to list volumesnapshots and persistentvolumeclaims.", found.cluster))
			continue
		case found.err != nil:
			r.Errors = append(r.Errors,
				fmt.Sprintf("the snapshots of cluster %s could not be checked: %v", found.cluster, found.err))
			continue
		}
		for _, s := range found.snapshots {
			isOrphan := s.pvcUID != "" && !found.pvcUIDs.Has(s.pvcUID) && !found.dataSources.Has(s.Namespace+"/"+s.ID)
			if isOrphan && !seen.Has(s.uid) {
				seen.Insert(s.uid)
				r.Orphans = append(r.Orphans, s.Orphan)
			}
		}
	}
	if len(seen) > 0 {
		r.Notes = append(r.Notes, "A listed snapshot may be the last copy of its PVC's data.")
	}
}
