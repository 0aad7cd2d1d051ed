package caches

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
)

// IsServed asks discovery whether the API server has a resource of a named group. That needs no permission, whereas a
// list without one cannot tell that the CRD is missing.
func IsServed(ctx context.Context, kube kubernetes.Interface, resource schema.GroupVersionResource) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	request := kube.Discovery().RESTClient().Get().AbsPath("/apis", resource.Group, resource.Version)
	var served metav1.APIResourceList
	err := getJSON(ctx, request.SetHeader("Accept", runtime.ContentTypeJSON), &served)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	isWanted := func(r metav1.APIResource) bool { return r.Name == resource.Resource }
	return slices.ContainsFunc(served.APIResources, isWanted), err
}

// IsServed asks with the Set's client.
func (s *Set) IsServed(ctx context.Context, resource schema.GroupVersionResource) (bool, error) {
	return IsServed(ctx, s.kube, resource)
}

// ReadIsServed is IsServed for callers that share an answer from after since.
func (s *Set) ReadIsServed(ctx context.Context, resource schema.GroupVersionResource, since Instant) (bool, error) {
	return share(ctx, s, [...]any{resource, "served"}, since, func(ctx context.Context) (bool, error) {
		return s.IsServed(ctx, resource)
	})
}
