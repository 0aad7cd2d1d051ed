package pvlabel

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// SyncForAdmission prepares a Controller that will only Admit, and so needs no cache of volumes. It returns at the
// first error, and the caches keep trying. ctx must last as long as the Controller is used.
func (c *Controller) SyncForAdmission(ctx context.Context) error {
	c.watchNodes(ctx, func() {})
	return caches.TrySync(ctx, c.nodes, c.attachments)
}

// Admit decides for a volume that is being created. Its changes are already confirmed.
func (c *Controller) Admit(ctx context.Context, pv *v1.PersistentVolume) (decision.Decision, error) {
	v, hasProvider := c.viewWithoutAnswer(pv)
	v.creating = true
	if v.skipped != "" || (!hasProvider && !hasBetaAffinity(pv)) {
		return decision.Decision{}, nil
	}
	if err := caches.TrySync(ctx, c.nodes, c.attachments); err != nil {
		return decision.Decision{}, err
	}
	a := &answer{}
	if hasProvider {
		call := c.lookup("admission lookups", v.provider, func(ctx context.Context) { a = c.ask(ctx, v.provider, pv) })
		if err := c.env.Limiter.Do(ctx, reconcile.High, call); err != nil || ctx.Err() != nil {
			return decision.Decision{}, ctx.Err()
		}
	}

	// A restore creates volumes one after another, so any recent read will do, unless it disagrees with the caches.
	d, err := c.decideAndVerify(ctx, v, a, 0)
	if errors.Is(err, caches.ErrStale) {
		d, err = c.decideAndVerify(ctx, v, a, c.env.Caches.Now())
	}
	return decision.Decision{Incomplete: d.Incomplete, Changes: d.PlainChanges(), Findings: d.Findings}, err
}

func (c *Controller) decideAndVerify(
	ctx context.Context, v view, a *answer, since caches.Instant,
) (reconcile.Decision, error) {
	d := c.decideWithAnswer(v, a, since)
	for _, change := range d.Changes {
		if change.Verify == nil {
			continue
		}
		if err := change.Verify(ctx); err != nil {
			return reconcile.Decision{}, err
		}
	}
	return d, nil
}
