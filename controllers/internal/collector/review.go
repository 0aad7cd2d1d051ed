package collector

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

const (
	reviewInterval = time.Minute
	// reviewRetention is how long the review of a namespace is kept after its last use.
	reviewRetention = 5 * reviewInterval
	requestTimeout  = 30 * time.Second
	// allNamespaces stands for the whole cluster. As a review's namespace it matches no RoleBinding, which leaves the
	// cluster-wide rules.
	allNamespaces = "*"
)

// apiType is a type that discovery lists, with the verbs that both it and our permissions allow.
type apiType struct {
	reconcile.Kind
	namespaced                           bool
	canGet, canList, canWatch, canDelete bool
	// supportsDelete says that discovery lists the verb, whatever our permissions.
	supportsDelete bool
}

// review is what we may do in one namespace. Only refused and accessChecks change after it is made.
type review struct {
	at    time.Time
	rules []rbacv1.PolicyRule
	types map[schema.GroupKind]*apiType
	// gaps say why the rules review or discovery is incomplete.
	gaps []string
	// err is set when no review has succeeded yet.
	err error
	// refused has each GroupKind for which the authorizer answered 403 all the same.
	refused sync.Map
	// accessChecks has the results of checkAccess.
	accessChecks sync.Map
}

func (r *review) allows(group, resource, verb string) bool {
	wanted := rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: []string{verb}}
	covered, _ := validation.Covers(r.rules, []rbacv1.PolicyRule{wanted})
	return covered
}

func (r *review) typeOf(apiVersion, kind string) *apiType {
	return r.types[schema.FromAPIVersionAndKind(apiVersion, kind).GroupKind()]
}

func (r *review) isRefused(t *apiType) bool {
	_, refused := r.refused.Load(t.GroupKind())
	return refused
}

func (r *review) refuse(t *apiType) { r.refused.Store(t.GroupKind(), true) }

// listable returns the namespaced types that we may list.
func (r *review) listable() (types []*apiType) {
	for _, t := range r.types {
		if t.namespaced && t.canList && !r.isRefused(t) {
			types = append(types, t)
		}
	}
	return types
}

// collectable returns the listable types that we may also delete.
func (r *review) collectable() []*apiType {
	return slices.DeleteFunc(r.listable(), func(t *apiType) bool {
		return !t.canDelete || isNeverCollected(t.GroupKind())
	})
}

func newReview(status authorizationv1.SubjectRulesReviewStatus, served []*metav1.APIResourceList) *review {
	r := &review{types: map[schema.GroupKind]*apiType{}}
	for _, rule := range status.ResourceRules {
		if len(rule.ResourceNames) == 0 {
			usable := rbacv1.PolicyRule{APIGroups: rule.APIGroups, Resources: rule.Resources, Verbs: rule.Verbs}
			r.rules = append(r.rules, usable)
		}
	}
	if status.Incomplete || status.EvaluationError != "" {
		const gap = "the review of permissions is incomplete, so only the rules that it returned are used: "
		r.gaps = append(r.gaps, strings.TrimSuffix(gap+status.EvaluationError, ": "))
	}
	for _, list := range served {
		if version, err := schema.ParseGroupVersion(list.GroupVersion); err == nil {
			for _, resource := range list.APIResources {
				r.addType(version, resource)
			}
		}
	}
	return r
}

func (r *review) addType(version schema.GroupVersion, resource metav1.APIResource) {
	can := func(verb string) bool {
		return slices.Contains(resource.Verbs, verb) && r.allows(version.Group, resource.Name, verb)
	}
	t := &apiType{
		Kind:           reconcile.Kind{GroupVersionKind: version.WithKind(resource.Kind), Resource: resource.Name},
		namespaced:     resource.Namespaced,
		canGet:         can("get"),
		canList:        can("list"),
		canWatch:       can("watch"),
		canDelete:      can("delete"),
		supportsDelete: slices.Contains(resource.Verbs, "delete"),
	}
	// Some groups serve a kind under a second name that cannot be listed.
	if other := r.types[t.GroupKind()]; other == nil || (!other.canList && slices.Contains(resource.Verbs, "list")) {
		r.types[t.GroupKind()] = t
	}
}

// requestReview intersects one SelfSubjectRulesReview with discovery.
func (c *collector) requestReview(ctx context.Context, namespace string) (*review, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	rules := &authorizationv1.SelfSubjectRulesReview{}
	rules.Spec.Namespace = namespace
	request := c.authorization.RESTClient().Post().Resource("selfsubjectrulesreviews").MaxRetries(0).Body(rules)
	if err := request.Do(ctx).Into(rules); err != nil {
		return nil, fmt.Errorf("reviewing the permissions in %s: %w", namespace, err)
	}
	served, err := preferredResources(ctx, c.env.Cluster, c.env.HTTPClient)
	broken, partial := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err)
	if err != nil && (!partial || ctx.Err() != nil) {
		return nil, fmt.Errorf("discovering the types: %w", err)
	}
	r := newReview(rules.Status, served)
	if partial {
		for version := range broken.Groups {
			r.gaps = append(r.gaps, "the API "+version.String()+" is unavailable, so its types are left out")
		}
		slices.Sort(r.gaps)
	}
	return r, nil
}

// checkAccess is for a permission outside the namespace, as on a cluster-scoped owner. A rules review shows a
// RoleBinding's rules as if they held there too. Each permission is asked for once for each review.
func (c *collector) checkAccess(
	ctx context.Context, r *review, attributes authorizationv1.ResourceAttributes,
) (bool, error) {
	if allowed, asked := r.accessChecks.Load(attributes); asked {
		return allowed.(bool), nil
	}
	question := &authorizationv1.SelfSubjectAccessReview{}
	question.Spec.ResourceAttributes = &attributes
	answer, err := c.authorization.SelfSubjectAccessReviews().Create(ctx, question, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("checking the permission to %s %s: %w", attributes.Verb, attributes.Resource, err)
	}
	r.accessChecks.Store(attributes, answer.Status.Allowed)
	return answer.Status.Allowed, nil
}
