// Package collector deletes the children that an owner's committed generation has left behind, and makes only the
// requests that its permissions allow. It is the gc controller, and the inside of package gc. It knows no kind but
// those that it must protect.
package collector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/time/rate"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationv1client "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/metadata"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/permissions"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// Name is the controller's name in --controllers.
const Name = "gc"

// maxOwnerReads bounds the ownerReferences that are followed for one owner. References to one UID agree, unless someone
// wrote a wrong one, and a few of those must not hide the correct one.
const maxOwnerReads = 3

var errNotPermitted = errors.New("the permission to get it is missing, or the API server does not have its kind")

// collector has the reads that the controller, a plan and the library share.
type collector struct {
	env           *reconcile.Env
	allowed       Allowed
	reviews       *Reviews
	authorization authorizationv1client.AuthorizationV1Interface
	metadata      metadata.Interface
	deletionRate  *rate.Limiter
}

func newCollector(env *reconcile.Env, reviews *Reviews) (*collector, error) {
	c := &collector{env: env, reviews: reviews}
	c.deletionRate = rate.NewLimiter(rate.Limit(env.Config.GC.DeletesPerSecond), 1)
	var err error
	if c.allowed, err = Allow(env.Config.GC.AllowKinds); err != nil {
		return nil, err
	}
	if c.authorization, err = authorizationv1client.NewForConfigAndClient(env.Cluster, env.HTTPClient); err != nil {
		return nil, err
	}
	c.metadata, err = metadata.NewForConfigAndClient(env.Cluster, env.HTTPClient)
	return c, err
}

func (c *collector) review(ctx context.Context, namespace string) *review {
	return c.reviews.get(ctx, namespace, c.env.Clock.Now(), c.requestReview)
}

// view reads the children's owner through the ownerReferences of some of them, and not at all if there are none. The
// error is one that may be transient.
func (c *collector) view(ctx context.Context, r *review, children, through []*child) (v view, err error) {
	v = view{children: children, whyUnread: "no child is older than another"}
	var tried []metav1.OwnerReference
	for _, child := range through {
		ref := metav1.OwnerReference{APIVersion: child.owner.APIVersion, Kind: child.owner.Kind, Name: child.owner.Name}
		if len(tried) == maxOwnerReads || slices.Contains(tried, ref) {
			continue
		}
		tried = append(tried, ref)
		v.ownerKind = r.typeOf(ref.APIVersion, ref.Kind)
		v.owner, err = c.readOwner(ctx, r, v.ownerKind, child.namespace, ref.Name)
		switch {
		case err == nil && v.owner.UID == child.owner.UID:
			v.missingPermission = nil
			return v, nil
		case apierrors.IsNotFound(err):
			v.whyUnread = "its owner is gone, which leaves it to Kubernetes' own garbage collector"
			err = nil
		case errors.Is(err, errNotPermitted):
			v.whyUnread = fmt.Sprintf("its owner, a %s of %s, cannot be read: %v", ref.Kind, ref.APIVersion, err)
			v.missingPermission = permissionToGet(v.ownerKind, child.namespace)
			err = nil
		case err != nil:
			v.whyUnread = "its owner cannot be read: " + err.Error()
		}
	}
	return v, err
}

// permissionToGet returns nil for a kind that discovery does not list.
func permissionToGet(kind *apiType, namespace string) *permissions.Permission {
	if kind == nil {
		return nil
	}
	if !kind.namespaced {
		namespace = ""
	}
	return &permissions.Permission{Verb: "get", Group: kind.Group, Resource: kind.Resource, Namespace: namespace}
}

func (c *collector) readOwner(
	ctx context.Context, r *review, kind *apiType, namespace, name string,
) (*metav1.PartialObjectMetadata, error) {
	if kind == nil || !kind.canGet || r.isRefused(kind) {
		return nil, errNotPermitted
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if !kind.namespaced {
		namespace = ""
		get := authorizationv1.ResourceAttributes{Verb: "get", Group: kind.Group, Resource: kind.Resource}
		if allowed, err := c.checkAccess(ctx, r, get); !allowed {
			return nil, cmp.Or(err, errNotPermitted)
		}
	}
	client := c.metadata.Resource(kind.GroupVersionResource()).Namespace(namespace)
	owner, err := client.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsForbidden(err) {
		r.refuse(kind)
		return nil, errNotPermitted
	}
	return owner, err
}

// list reads the metadata of one type's children, in pages. options must select by the owner label.
func (c *collector) list(
	ctx context.Context, r *review, t *apiType, namespace string, options metav1.ListOptions,
) (children []*child, resourceVersion string, err error) {
	options.Limit = 500
	for {
		bounded, cancel := context.WithTimeout(ctx, requestTimeout)
		page, err := c.metadata.Resource(t.GroupVersionResource()).Namespace(namespace).List(bounded, options)
		cancel()
		if apierrors.IsForbidden(err) {
			r.refuse(t)
		}
		if err != nil {
			return nil, "", fmt.Errorf("listing %s: %w", t.GroupVersionResource().GroupResource(), err)
		}
		for i := range page.Items {
			// An aggregated API may ignore the selector.
			if _, labelled := page.Items[i].Labels[OwnerLabel]; labelled {
				children = append(children, newChild(t, &page.Items[i]))
			}
		}
		if page.Continue == "" {
			return children, page.ResourceVersion, nil
		}
		options.Continue = page.Continue
	}
}
