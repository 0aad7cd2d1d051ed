package caches

import (
	"context"
	"maps"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// ByVolume indexes VolumeAttachments by the name of their PersistentVolume.
const ByVolume = "volume"

// Metadata is an object of which only the metadata is fetched.
type Metadata = *metav1.PartialObjectMetadata

// Volumes returns the PersistentVolumes.
func (s *Set) Volumes() *Cache[*v1.PersistentVolume] {
	return of(s, spec[*v1.PersistentVolume]{
		resource: v1.Resource("persistentvolumes"),
		source:   everything(s.kube.CoreV1().RESTClient(), "persistentvolumes"),
		example:  &v1.PersistentVolume{},
		trim: func(pv *v1.PersistentVolume) {
			trimMeta(&pv.ObjectMeta)
			pv.Status = v1.PersistentVolumeStatus{Phase: pv.Status.Phase}
			if s.options.WholeVolumes {
				pv.Annotations = keep(pv.Annotations, func(key string) bool { return key != v1.LastAppliedConfigAnnotation })
				return
			}
			pv.Labels, pv.Annotations = nil, nil
			pv.Spec = v1.PersistentVolumeSpec{PersistentVolumeSource: pv.Spec.PersistentVolumeSource, ClaimRef: pv.Spec.ClaimRef}
			if claim := pv.Spec.ClaimRef; claim != nil {
				*claim = v1.ObjectReference{Namespace: intern(claim.Namespace), Name: claim.Name, UID: claim.UID}
			}
			if pv.Spec.CSI != nil {
				pv.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: intern(pv.Spec.CSI.Driver)}
			}
		},
	})
}

// Nodes returns the Nodes' names and labels.
func (s *Set) Nodes() *Cache[Metadata] {
	return of(s, spec[Metadata]{
		resource: v1.Resource("nodes"),
		source:   s.metadataOnly(v1.SchemeGroupVersion.WithResource("nodes")),
		example:  &metav1.PartialObjectMetadata{},
		trim: func(node Metadata) {
			trimMeta(&node.ObjectMeta)
			node.Annotations = nil
		},
	})
}

// Attachments returns the VolumeAttachments, indexed ByVolume.
func (s *Set) Attachments() *Cache[*storagev1.VolumeAttachment] {
	return of(s, spec[*storagev1.VolumeAttachment]{
		resource: storagev1.Resource("volumeattachments"),
		source:   everything(s.kube.StorageV1().RESTClient(), "volumeattachments"),
		example:  &storagev1.VolumeAttachment{},
		trim: func(attachment *storagev1.VolumeAttachment) {
			trimMeta(&attachment.ObjectMeta)
			attachment.Labels, attachment.Annotations, attachment.Spec.Source.InlineVolumeSpec = nil, nil, nil
			attachment.Status = storagev1.VolumeAttachmentStatus{Attached: attachment.Status.Attached}
		},
		indexes: map[string]func(*storagev1.VolumeAttachment) []string{ByVolume: AttachedVolume},
	})
}

// AttachedVolume returns the name of an attachment's PersistentVolume, or none for nil and for an inline volume.
func AttachedVolume(attachment *storagev1.VolumeAttachment) []string {
	if attachment == nil || attachment.Spec.Source.PersistentVolumeName == nil {
		return nil
	}
	return []string{*attachment.Spec.Source.PersistentVolumeName}
}

// Secret returns a cache of one Secret, for which a Role with that name in resourceNames is enough.
func (s *Set) Secret(namespace, name string) *Cache[*v1.Secret] {
	return single(s, s.kube.CoreV1().RESTClient(), v1.Resource("secrets"), namespace, name, &v1.Secret{})
}

// WebhookConfiguration returns a cache of one MutatingWebhookConfiguration.
func (s *Set) WebhookConfiguration(name string) *Cache[*admissionv1.MutatingWebhookConfiguration] {
	return single(s, s.kube.AdmissionregistrationV1().RESTClient(), admissionv1.Resource("mutatingwebhookconfigurations"), "", name,
		&admissionv1.MutatingWebhookConfiguration{})
}

func single[T Object](s *Set, client rest.Interface, resource schema.GroupResource, namespace, name string, example T) *Cache[T] {
	return of(s, spec[T]{
		resource: resource,
		name:     KeyOf(namespace, name),
		source:   cache.NewFilteredListWatchFromClient(client, resource.Resource, namespace, selectName(name)),
		example:  example,
		trim:     func(obj T) { obj.SetManagedFields(nil) },
	})
}

func selectName(name string) func(*metav1.ListOptions) {
	return func(options *metav1.ListOptions) {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", name).String()
	}
}

func everything(client rest.Interface, resource string) *cache.ListWatch {
	return cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything())
}

func (s *Set) metadataOnly(resource schema.GroupVersionResource) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return s.metadata.Resource(resource).List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return s.metadata.Resource(resource).Watch(ctx, options)
		},
	}
}

func trimMeta(meta *metav1.ObjectMeta) {
	meta.ManagedFields, meta.Finalizers, meta.GenerateName = nil, nil, ""
}

// keep drops the other keys in place, and returns nil rather than an empty map, which is not free.
func keep(values map[string]string, wanted func(key string) bool) map[string]string {
	maps.DeleteFunc(values, func(key, _ string) bool { return !wanted(key) })
	if len(values) == 0 {
		return nil
	}
	return values
}
