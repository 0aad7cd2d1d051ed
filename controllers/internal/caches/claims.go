package caches

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
)

// The indexes of Claims.
const (
	ByNamespace = "namespace"
	ByClass     = "class"
)

// csiAddonsManager is the field manager of csi-addons.
const csiAddonsManager = "csi-addons-manager"

// ourAnnotations drops all others from the object.
func ourAnnotations(obj metav1.Object) Pairs {
	maps.DeleteFunc(obj.GetAnnotations(), func(key, _ string) bool {
		return !strings.Contains(key, apis.Group+"/") && !strings.HasPrefix(key, "volume-manager.io/")
	})
	return PairsOf(obj.GetAnnotations())
}

// Claim is the record of a PersistentVolumeClaim.
type Claim struct {
	Meta
	// Annotations are only ours.
	Labels, Annotations Pairs
	// Class and Volume are names, or empty.
	Class, Volume string
	Bound         bool
	// SharedBlock says that it is ReadWriteMany, and has no file system.
	SharedBlock bool
	// addonsFields are the managedFields of csi-addons, if they have a schedule.
	addonsFields string
}

func claimOf(pvc *v1.PersistentVolumeClaim) *Claim {
	class, annotated := pvc.Annotations[v1.BetaStorageClassAnnotation]
	if !annotated {
		class = ptr.Deref(pvc.Spec.StorageClassName, "")
	}
	claim := &Claim{
		Meta: metaOf(pvc), Labels: PairsOf(pvc.Labels), Annotations: ourAnnotations(pvc),
		Class: intern(class), Volume: pvc.Spec.VolumeName, Bound: pvc.Status.Phase == v1.ClaimBound,
		SharedBlock: ptr.Deref(pvc.Spec.VolumeMode, "") == v1.PersistentVolumeBlock && slices.Contains(pvc.Spec.AccessModes, v1.ReadWriteMany),
	}
	for _, entry := range pvc.ManagedFields {
		if entry.Manager != csiAddonsManager || entry.FieldsV1 == nil {
			continue
		}
		if fields := string(entry.FieldsV1.GetRawBytes()); strings.Contains(fields, apis.Group+"/schedule") {
			claim.addonsFields = intern(claim.addonsFields + fields)
		}
	}
	return claim
}

// CopiedByCSIAddons reports whether it was csi-addons that put a schedule annotation on the claim.
func (c *Claim) CopiedByCSIAddons(key string) bool {
	return c.addonsFields != "" && strings.Contains(c.addonsFields, `"f:`+key+`"`)
}

// Claims returns the PersistentVolumeClaims, indexed ByNamespace and ByClass.
func (s *Set) Claims() *Cache[*Claim] {
	return of(s, spec[*v1.PersistentVolumeClaim, *Claim]{
		resource: v1.Resource("persistentvolumeclaims"),
		source:   everything(s.kube.CoreV1().RESTClient(), "persistentvolumeclaims"),
		example:  &v1.PersistentVolumeClaim{},
		reduce:   claimOf,
		indexes: map[string]func(*Claim) string{
			ByNamespace: func(claim *Claim) string { return claim.Namespace },
			ByClass:     func(claim *Claim) string { return claim.Class },
		},
	})
}

// Level is the record of what a claim inherits from: a Namespace or a StorageClass.
type Level struct {
	Meta
	// Annotations are only ours.
	Annotations Pairs
}

// Namespaces returns the Namespaces.
func (s *Set) Namespaces() *Cache[*Level] {
	return s.levels(v1.SchemeGroupVersion.WithResource("namespaces"))
}

// StorageClasses returns the StorageClasses.
func (s *Set) StorageClasses() *Cache[*Level] {
	return s.levels(storagev1.SchemeGroupVersion.WithResource("storageclasses"))
}

func (s *Set) levels(resource schema.GroupVersionResource) *Cache[*Level] {
	return of(s, spec[*metav1.PartialObjectMetadata, *Level]{
		resource: resource.GroupResource(),
		source:   s.metadataOnly(resource),
		example:  &metav1.PartialObjectMetadata{},
		reduce: func(obj *metav1.PartialObjectMetadata) *Level {
			return &Level{Meta: metaOf(obj), Annotations: ourAnnotations(obj)}
		},
	})
}
