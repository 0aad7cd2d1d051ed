package caches

import (
	"bytes"
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
)

// The indexes of claims, CronJobs and Jobs.
const (
	ByNamespace = "namespace"
	ByClass     = "class"
	// ByParent has a child under OwnedBy its controller, or without one, under the key of the claim that it targets.
	ByParent = "parent"
)

// CSIAddonsManager is the field manager of csi-addons. Its entries are the only managedFields that are kept.
const CSIAddonsManager = "csi-addons-manager"

// OwnedBy is the value in ByParent of an owner's children. An ownerReference means nothing across namespaces.
func OwnedBy(namespace string, owner types.UID) string { return namespace + "#" + string(owner) }

func parent(child metav1.Object, spec *apis.JobSpec) []string {
	if owner := metav1.GetControllerOfNoCopy(child); owner != nil {
		return []string{OwnedBy(child.GetNamespace(), owner.UID)}
	}
	return []string{KeyOf(child.GetNamespace(), spec.Target.PersistentVolumeClaim)}
}

func isOurAnnotation(key string) bool {
	return strings.Contains(key, apis.Group+"/") || strings.HasPrefix(key, "volume-manager.io/")
}

// Claims returns the PersistentVolumeClaims, indexed ByNamespace and ByClass. The class is always in the spec, even
// where the claim has it in the beta annotation.
func (s *Set) Claims() *Cache[*v1.PersistentVolumeClaim] {
	return of(s, spec[*v1.PersistentVolumeClaim]{
		resource: v1.Resource("persistentvolumeclaims"),
		source:   everything(s.kube.CoreV1().RESTClient(), "persistentvolumeclaims"),
		example:  &v1.PersistentVolumeClaim{},
		trim: func(claim *v1.PersistentVolumeClaim) {
			copies := ofCSIAddons(claim, func(entry *metav1.ManagedFieldsEntry) bool {
				return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(apis.Group+"/schedule"))
			})
			trimMeta(&claim.ObjectMeta)
			if class, ok := claim.Annotations[v1.BetaStorageClassAnnotation]; ok {
				claim.Spec.StorageClassName = &class
			}
			claim.ManagedFields, claim.OwnerReferences, claim.Annotations = copies, nil, keep(claim.Annotations, isOurAnnotation)
			s.shared.meta(&claim.ObjectMeta)
			claim.Spec = v1.PersistentVolumeClaimSpec{
				AccessModes: claim.Spec.AccessModes, VolumeMode: claim.Spec.VolumeMode, VolumeName: claim.Spec.VolumeName, StorageClassName: claim.Spec.StorageClassName,
			}
			claim.Status = v1.PersistentVolumeClaimStatus{Phase: claim.Status.Phase}
		},
		indexes: map[string]func(*v1.PersistentVolumeClaim) []string{
			ByNamespace: func(claim *v1.PersistentVolumeClaim) []string { return []string{claim.Namespace} },
			ByClass: func(claim *v1.PersistentVolumeClaim) []string {
				return []string{ptr.Deref(claim.Spec.StorageClassName, "")}
			},
		},
	})
}

func ofCSIAddons(obj metav1.Object, wanted func(*metav1.ManagedFieldsEntry) bool) (kept []metav1.ManagedFieldsEntry) {
	for _, entry := range obj.GetManagedFields() {
		if entry.Manager == CSIAddonsManager && wanted(&entry) {
			kept = append(kept, entry)
		}
	}
	return kept
}

// Namespaces returns the Namespaces' names, and our annotations on them.
func (s *Set) Namespaces() *Cache[Metadata] {
	return s.annotated(v1.SchemeGroupVersion.WithResource("namespaces"))
}

// StorageClasses returns the StorageClasses' names, and our annotations on them.
func (s *Set) StorageClasses() *Cache[Metadata] {
	return s.annotated(storagev1.SchemeGroupVersion.WithResource("storageclasses"))
}

func (s *Set) annotated(resource schema.GroupVersionResource) *Cache[Metadata] {
	return of(s, spec[Metadata]{
		resource: resource.GroupResource(),
		source:   s.metadataOnly(resource),
		example:  &metav1.PartialObjectMetadata{},
		trim: func(obj Metadata) {
			trimMeta(&obj.ObjectMeta)
			obj.Labels, obj.Annotations = nil, keep(obj.Annotations, isOurAnnotation)
		},
	})
}

// ConfigMap returns a cache of one ConfigMap.
func (s *Set) ConfigMap(namespace, name string) *Cache[*v1.ConfigMap] {
	return single(s, s.kube.CoreV1().RESTClient(), v1.Resource("configmaps"), namespace, name, &v1.ConfigMap{})
}

// CronJobs returns the CronJobs of one resource, indexed ByParent.
func (s *Set) CronJobs(resource string) *Cache[*apis.CronJob] {
	return of(s, spec[*apis.CronJob]{
		resource: schema.GroupResource{Group: apis.Group, Resource: resource},
		source:   s.custom(resource),
		example:  &apis.CronJob{},
		trim: func(cronJob *apis.CronJob) {
			writes := ofCSIAddons(cronJob, func(entry *metav1.ManagedFieldsEntry) bool {
				entry.FieldsV1 = nil
				return true
			})
			trimMeta(&cronJob.ObjectMeta)
			cronJob.TypeMeta, cronJob.ManagedFields, cronJob.Annotations = metav1.TypeMeta{}, writes, keep(cronJob.Annotations, isOurAnnotation)
			s.shared.meta(&cronJob.ObjectMeta)
		},
		indexes: map[string]func(*apis.CronJob) []string{
			ByParent: func(cronJob *apis.CronJob) []string { return parent(cronJob, &cronJob.Spec.JobTemplate.Spec) },
		},
	})
}

// Jobs returns the Jobs of one resource, indexed ByParent.
func (s *Set) Jobs(resource string) *Cache[*apis.Job] {
	return of(s, spec[*apis.Job]{
		resource: schema.GroupResource{Group: apis.Group, Resource: resource},
		source:   s.custom(resource),
		example:  &apis.Job{},
		trim: func(job *apis.Job) {
			trimMeta(&job.ObjectMeta)
			job.TypeMeta, job.Labels, job.Annotations = metav1.TypeMeta{}, nil, keep(job.Annotations, isOurAnnotation)
			s.shared.meta(&job.ObjectMeta)
			if job.Status.Result != "" && !s.options.Snapshot {
				job.Spec = apis.JobSpec{}
				job.Status.Progress = apis.Progress{Result: intern(job.Status.Result), CompletionTime: job.Status.CompletionTime}
				job.Status.ReclaimedSpace = nil
			}
		},
		indexes: map[string]func(*apis.Job) []string{
			ByParent: func(job *apis.Job) []string { return parent(job, &job.Spec) },
		},
	})
}

// custom asks discovery before it lists. Without the right to list, a missing CRD would look like a missing right.
func (s *Set) custom(resource string) *cache.ListWatch {
	source := everything(s.addons, resource)
	list := source.ListWithContextFunc
	source.ListWithContextFunc = func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		if options.Continue == "" {
			served := &metav1.APIResourceList{}
			if err := s.addons.Get().Do(ctx).Into(served); err != nil {
				return nil, err
			}
			if !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == resource }) {
				return nil, apierrors.NewNotFound(schema.GroupResource{Resource: "customresourcedefinitions"}, resource+"."+apis.Group)
			}
		}
		return list(ctx, options)
	}
	return source
}

// IsCurrent asks the API server whether a CronJob or Job is still at the cache's version.
func (s *Set) IsCurrent(ctx context.Context, resource string, cached metav1.Object) (bool, error) {
	live, err := s.metadata.Resource(schema.GroupVersionResource{Group: apis.Group, Version: apis.Version, Resource: resource}).
		Namespace(cached.GetNamespace()).Get(ctx, cached.GetName(), metav1.GetOptions{})
	return err == nil && live.ResourceVersion == cached.GetResourceVersion(), err
}
