package snapshot

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

// VolumeChecker says whether a volume is supported and whether it is overdue, for the status of the policies. It works
// from the caches, so the Controller need not run.
type VolumeChecker struct{ controller *Controller }

// VolumeChecker returns one on the same caches.
func (c *Controller) VolumeChecker() VolumeChecker { return VolumeChecker{c} }

// Operation returns the operation's name.
func (VolumeChecker) Operation() string { return Name }

// Sync waits neither for the snapshot CRDs nor for the permission to list them, so that it stalls no other operation's
// counts. Without either, no volume is supported.
func (vc VolumeChecker) Sync(ctx context.Context) error {
	c := vc.controller
	err := caches.TrySync(ctx, c.classes, c.snapshots)
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return c.Sync(ctx)
	}
	return c.Watcher.Sync(ctx)
}

// Watch calls changed whenever a check may have another result, apart from the volumes' labels and the policies.
func (vc VolumeChecker) Watch(ctx context.Context, changed func()) {
	c := vc.controller
	c.classes.OnChange(ctx, func(_, _ *snapshotClass) { changed() })
	c.snapshots.OnChange(ctx, func(_, _ *volumeSnapshot) { changed() })
	c.Watcher.Watch(ctx, func(string, reconcile.Priority) { changed() })
}

// Supports reports whether the volume has a VolumeSnapshotClass to use. That is always known.
func (vc VolumeChecker) Supports(ctx context.Context, effect policy.Effect) (supported, known bool) {
	v := vc.controller.view(vc.controller.ViewOf(ctx, effect))
	if v.Obstacle() != "" {
		return true, true
	}
	d, rules := &reconcile.Decision{}, vc.controller.rules
	_, err := rules.resolveClass(d, v, rules.precedence.Resolve(d, v.PrecedenceInput()))
	return err == nil, true
}

// Overdue checks a volume against its maxAge and its schedule.
func (vc VolumeChecker) Overdue(ctx context.Context, effect policy.Effect) timing.Overdue {
	_, overdue := vc.controller.rules.decide(vc.controller.view(vc.controller.ViewOf(ctx, effect)))
	return overdue
}
