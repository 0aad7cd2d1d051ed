package caches

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// pvcPageSize is small, because these lists are made while the caches are full. A page of 500 PVCs takes 10 MiB.
const pvcPageSize = 125

// pendingFrom returns the key of the VolumeSnapshot from which a PVC is yet to be provisioned, or "".
func pendingFrom(pvc *v1.PersistentVolumeClaim) string {
	if pvc.Status.Phase == v1.ClaimBound || pvc.Status.Phase == v1.ClaimLost {
		return ""
	}
	source := pvc.Spec.DataSourceRef
	if old := pvc.Spec.DataSource; source == nil && old != nil {
		source = &v1.TypedObjectReference{Kind: old.Kind, Name: old.Name}
	}
	if source == nil || source.Kind != "VolumeSnapshot" {
		return ""
	}
	if namespace := ptr.Deref(source.Namespace, ""); namespace != "" {
		return KeyOf(namespace, source.Name)
	}
	return KeyOf(pvc.Namespace, source.Name)
}

// ReadPendingDataSources returns the keys of the VolumeSnapshots that the Pending PVCs of a namespace name as their
// data source, as the API server has them. Callers share a list that started after since.
func (s *Set) ReadPendingDataSources(ctx context.Context, namespace string, since Instant) (sets.Set[string], error) {
	id := [...]string{"pending data sources", namespace}
	return share(ctx, s, id, since, func(ctx context.Context) (sets.Set[string], error) {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		if err := s.pvcLists.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer s.pvcLists.Release(1)
		pvcs := wholeObjects(s.kube.CoreV1().RESTClient(), "persistentvolumeclaims", namespace)
		keys, _, err := listInPages(ctx, pvcs, pvcPageSize, func(obj runtime.Object) string {
			return pendingFrom(obj.(*v1.PersistentVolumeClaim))
		})
		if err != nil {
			return nil, fmt.Errorf("listing the PVCs of %s: %w", namespace, err)
		}
		return sets.New(keys...).Delete(""), nil
	})
}
