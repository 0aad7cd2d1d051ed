package caches

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

// The indexes of PVCs.
const (
	ByNamespace   = "namespace"
	ByClass       = "class"
	ByPendingFrom = "pendingFrom"
)

// PVC is the record of a PersistentVolumeClaim.
type PVC struct {
	Meta
	Labels, Annotations Pairs
	// Class and Volume are the names of its StorageClass and PersistentVolume. Either may be empty.
	Class, Volume string
	Bound         bool
	// PendingFrom is the key of the VolumeSnapshot from which it is yet to be provisioned, if any.
	PendingFrom string
	// Capacity is set only in a snapshot.
	Capacity string
	// SharedBlock says that it is ReadWriteMany, and has no file system.
	SharedBlock bool
	// trackedFields are the managedFields of [Options.TrackedManager], as JSON.
	trackedFields string
}

func (s *Set) pvcOf(obj *v1.PersistentVolumeClaim) *PVC {
	class, annotated := obj.Annotations[v1.BetaStorageClassAnnotation]
	if !annotated {
		class = ptr.Deref(obj.Spec.StorageClassName, "")
	}
	isBlock := ptr.Deref(obj.Spec.VolumeMode, "") == v1.PersistentVolumeBlock
	pvc := &PVC{
		Meta:        MetaOf(obj),
		Labels:      PairsOf(obj.Labels),
		Annotations: s.keptAnnotations(obj.Annotations),
		Class:       Intern(class),
		Volume:      obj.Spec.VolumeName,
		Bound:       obj.Status.Phase == v1.ClaimBound,
		PendingFrom: pendingFrom(obj),
		SharedBlock: isBlock && slices.Contains(obj.Spec.AccessModes, v1.ReadWriteMany),
	}
	if capacity, ok := obj.Status.Capacity[v1.ResourceStorage]; ok && s.options.Snapshot {
		pvc.Capacity = Intern(capacity.String())
	}
	for _, entry := range obj.ManagedFields {
		if entry.Manager == s.options.TrackedManager && entry.FieldsV1 != nil {
			pvc.trackedFields = Intern(pvc.trackedFields + string(entry.FieldsV1.GetRawBytes()))
		}
	}
	return pvc
}

// SetByTrackedManager reports whether [Options.TrackedManager] owns an annotation.
func (p *PVC) SetByTrackedManager(annotation string) bool {
	return p.trackedFields != "" && strings.Contains(p.trackedFields, `"f:`+annotation+`"`)
}

// PVCs returns the PersistentVolumeClaims, indexed ByNamespace, ByClass and ByPendingFrom.
func (s *Set) PVCs() *Cache[*PVC] {
	return cacheFor(s, spec[*v1.PersistentVolumeClaim, *PVC]{
		resource: v1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
		source:   wholeObjects(s.kube.CoreV1().RESTClient(), "persistentvolumeclaims", s.options.Namespace),
		example:  &v1.PersistentVolumeClaim{},
		reduce:   s.pvcOf,
		indexes: Indexes[*PVC]{
			ByNamespace:   func(pvc *PVC) string { return pvc.Namespace },
			ByClass:       func(pvc *PVC) string { return pvc.Class },
			ByPendingFrom: func(pvc *PVC) string { return pvc.PendingFrom },
		},
	})
}

// Annotated is the record of an object of which only the metadata matters: a Namespace or a StorageClass.
type Annotated struct {
	Meta
	Labels, Annotations Pairs
}

// Namespaces returns the Namespaces.
func (s *Set) Namespaces() *Cache[*Annotated] {
	resource := v1.SchemeGroupVersion.WithResource("namespaces")
	if s.options.Namespace == "" {
		return s.annotated(resource, s.metadataOnly(resource))
	}
	return s.annotated(resource, &cache.ListWatch{ListWithContextFunc: s.listOwnNamespace})
}

// listOwnNamespace needs either the permission to list Namespaces, or that to get this one, which its admin has.
func (s *Set) listOwnNamespace(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	client := s.metadata.Resource(v1.SchemeGroupVersion.WithResource("namespaces"))
	options.FieldSelector = fields.OneTermEqualSelector("metadata.name", s.options.Namespace).String()
	list, err := client.List(ctx, options)
	if !apierrors.IsForbidden(err) {
		return list, err
	}
	namespace, err := client.Get(ctx, s.options.Namespace, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return &metav1.PartialObjectMetadataList{Items: []metav1.PartialObjectMetadata{*namespace}}, nil
}

// StorageClasses returns the StorageClasses.
func (s *Set) StorageClasses() *Cache[*Annotated] {
	resource := storagev1.SchemeGroupVersion.WithResource("storageclasses")
	return s.annotated(resource, s.metadataOnly(resource))
}

func (s *Set) annotated(resource schema.GroupVersionResource, source *cache.ListWatch) *Cache[*Annotated] {
	return cacheFor(s, spec[*metav1.PartialObjectMetadata, *Annotated]{
		resource: resource,
		source:   source,
		example:  &metav1.PartialObjectMetadata{},
		reduce: func(obj *metav1.PartialObjectMetadata) *Annotated {
			annotations := s.keptAnnotations(obj.Annotations)
			return &Annotated{Meta: MetaOf(obj), Labels: PairsOf(obj.Labels), Annotations: annotations}
		},
	})
}
