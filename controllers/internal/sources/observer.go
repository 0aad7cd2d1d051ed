package sources

import (
	"context"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// Observer is a controller for a namespace's admin, who cannot read the other sources. It says what each PVC itself
// asks for.
type Observer struct {
	reconcile.ExplainsPVCs
	PVCs *caches.Cache[*caches.PVC]
	// Others are the further caches that Observe reads.
	Others []caches.Syncer
	// Observe adds to the decision about a PVC.
	Observe func(*reconcile.Decision, *caches.PVC)
}

// Sync implements [reconcile.Controller].
func (o Observer) Sync(ctx context.Context) error {
	return caches.Sync(ctx, append([]caches.Syncer{o.PVCs}, o.Others...)...)
}

// Watch does nothing, as an Observer is only for plans.
func (Observer) Watch(context.Context, reconcile.Enqueue) {}

// Keys returns those of all PVCs.
func (o Observer) Keys() []string { return o.PVCs.Keys() }

// Related returns the PVC's own key.
func (Observer) Related(pvc string) []string { return []string{pvc} }

// Decide returns a decision without changes.
func (o Observer) Decide(_ context.Context, key string) (reconcile.Decision, error) {
	pvc := o.PVCs.Get(key)
	if pvc == nil {
		return reconcile.Decision{}, nil
	}
	d := reconcile.Decision{
		Object: reconcile.PVCKind().Ref(pvc),
		Runs:   reconcile.RunStatus{Namespace: pvc.Namespace, PVC: pvc.Name, State: reconcile.RunsUnknown},
	}
	o.Observe(&d, pvc)
	return d, nil
}
