package trigger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// checkPolicies returns the policy that suspends the operation, if it finds one. It also points out a closed window,
// which holds nothing back.
func (r *run) checkPolicies(ctx context.Context, pvc *v1.PersistentVolumeClaim) (suspendedBy *policy.Policy) {
	effect, err := r.policyEffect(ctx, pvc)
	switch now := time.Now(); {
	case err != nil:
		r.note("Not checked: whether a VolumePolicy suspends %s, as %v.", r.op.title, err)
	case effect.SuspendedBy != nil:
		return effect.SuspendedBy
	case !effect.Window.NextOpen(now).Equal(now):
		r.note("A triggered run does not wait for the PVC's window (%s).", effect.Window.Describe(now))
	}
	return nil
}

// policyEffect reads the PV and the Namespace only if a policy selects by them, as the user may not be allowed to.
func (r *run) policyEffect(ctx context.Context, pvc *v1.PersistentVolumeClaim) (policy.Effect, error) {
	policies, err := r.listPolicies(ctx)
	if err != nil {
		return policy.Effect{}, errors.New(whyUnreadable("list", policy.Kind().Resource, err))
	}
	volume := policy.Volume{PVC: &caches.PVC{
		Labels: caches.PairsOf(pvc.Labels),
		Class:  storagehelpers.GetPersistentVolumeClaimClass(pvc),
	}}
	selectsDrivers := func(p *policy.Policy) bool { return len(p.Object.Spec.Match.Drivers) > 0 }
	if slices.ContainsFunc(policies, selectsDrivers) {
		pv, err := r.kube.CoreV1().PersistentVolumes().Get(ctx, pvc.Spec.VolumeName, metav1.GetOptions{})
		if err != nil {
			return policy.Effect{}, errors.New(whyUnreadable("get", "persistentvolumes", err))
		}
		volume.PV = &caches.PV{Source: pluginsdk.SourceOf(pv)}
	}
	selectsNamespaces := func(p *policy.Policy) bool { return p.Object.Spec.Match.NamespaceSelector != nil }
	if slices.ContainsFunc(policies, selectsNamespaces) {
		namespace, err := r.kube.CoreV1().Namespaces().Get(ctx, r.Namespace, metav1.GetOptions{})
		if err != nil {
			return policy.Effect{}, errors.New(whyUnreadable("get", "namespaces", err))
		}
		volume.Namespace = &caches.Annotated{Labels: caches.PairsOf(namespace.Labels)}
	}
	return policy.NewSet(policies).Effect(r.Operation, volume), nil
}

func (r *run) listPolicies(ctx context.Context) (policies []*policy.Policy, err error) {
	resource := policy.Kind().GroupVersionResource()
	if installed, err := caches.IsServed(ctx, r.kube, resource); err != nil || !installed {
		return nil, err
	}
	list, err := r.dynamic.Resource(resource).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	schedules := cronspec.NewParser(r.config.Schedule.MinInterval)
	for _, item := range list.Items {
		delete(item.Object, "status") // The CRD accepts times in it that Go does not.
		obj := &v1alpha1.VolumePolicy{}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, obj); err != nil {
			return nil, fmt.Errorf("decoding %s: %w", item.GetName(), err)
		}
		policies = append(policies, policy.Compile(obj, schedules))
	}
	return policies, nil
}

// whyUnreadable returns the clause that explains a check that could not be made.
func whyUnreadable(verb, resource string, err error) string {
	if apierrors.IsForbidden(err) {
		return fmt.Sprintf("you may not %s %s", verb, resource)
	}
	return fmt.Sprintf("the request to %s %s failed: %v", verb, resource, err)
}
