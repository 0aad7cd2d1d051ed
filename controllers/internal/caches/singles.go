package caches

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// ConfigMap returns a cache of one ConfigMap.
func (s *Set) ConfigMap(namespace, name string) *Cache[*v1.ConfigMap] {
	return single(s, s.kube.CoreV1().RESTClient(), v1.Resource("configmaps"), namespace, name, &v1.ConfigMap{})
}

// Secret returns a cache of one Secret.
func (s *Set) Secret(namespace, name string) *Cache[*v1.Secret] {
	return single(s, s.kube.CoreV1().RESTClient(), v1.Resource("secrets"), namespace, name, &v1.Secret{})
}

// WebhookConfiguration returns a cache of one MutatingWebhookConfiguration.
func (s *Set) WebhookConfiguration(name string) *Cache[*admissionv1.MutatingWebhookConfiguration] {
	return single(s, s.kube.AdmissionregistrationV1().RESTClient(), admissionv1.Resource("mutatingwebhookconfigurations"), "", name,
		&admissionv1.MutatingWebhookConfiguration{})
}

// single holds the API object itself. A Role with its name in resourceNames is enough.
func single[O apiObject](s *Set, client rest.Interface, resource schema.GroupResource, namespace, name string, example O) *Cache[O] {
	return of(s, spec[O, O]{
		resource: resource,
		name:     KeyOf(namespace, name),
		source: cache.NewFilteredListWatchFromClient(client, resource.Resource, namespace, func(options *metav1.ListOptions) {
			options.FieldSelector = fields.OneTermEqualSelector("metadata.name", name).String()
		}),
		example: example,
		reduce: func(obj O) O {
			obj.SetManagedFields(nil)
			return obj
		},
	})
}
