package collector

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/permissions"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// maxConfirmationAge is how long ago the owner and a current-generation child may have been read when a child is
// deleted. A long pass reads them again.
const maxConfirmationAge = time.Second

// pass is the deletions of one decision. They are made one after another.
type pass struct {
	*collector
	v view
	// review returns the review in force, which may change during a long pass.
	review func() *review
	index  *childIndex

	ownerReadAt, childReadAt time.Time
	// aborted is why the remaining deletions are no longer justified.
	aborted error
}

// decidePass decides, and adds to the decision what makes its deletions safe. The owner must just have been read.
func (c *collector) decidePass(v view, review func() *review, index *childIndex) reconcile.Decision {
	p := &pass{collector: c, v: v, review: review, index: index, ownerReadAt: c.env.Clock.Now()}
	d := c.allowed.decide(v)
	for i, change := range d.Changes {
		d.Changes[i].Verify = func(ctx context.Context) error { return p.verify(ctx, change.Object) }
		d.Changes[i].Done = func(ctx context.Context, err error) { p.done(ctx, change.Change, err) }
	}
	d.MayRecord = p.mayRecord
	d.Report = func(deleted int) []reconcile.Event {
		return []reconcile.Event{{On: d.Object, Finding: decision.Finding{
			Type:   decision.Normal,
			Reason: "StaleChildrenDeleted",
			Message: fmt.Sprintf("Deleted %d of its children, which generation %d has left behind",
				deleted, committedGeneration(v.owner)),
		}}}
	}
	return d
}

// verify waits for the rate limiter, and then checks that it is still permitted and justified.
// The child itself needs no read, as the deletion has its resourceVersion as a precondition.
func (p *pass) verify(ctx context.Context, object decision.Object) error {
	if p.aborted != nil {
		return p.aborted
	}
	r := p.review()
	if kind := r.typeOf(object.APIVersion, object.Kind); kind == nil || !kind.canDelete || r.isRefused(kind) {
		return fmt.Errorf("the permission to delete %s is gone: %w", object.Resource, caches.ErrStale)
	}
	p.aborted = p.deletionRate.Wait(ctx)
	if p.aborted == nil && p.env.Clock.Since(p.ownerReadAt) > maxConfirmationAge {
		p.ownerReadAt = p.env.Clock.Now() // This comes first, so that a slow read counts as old.
		p.aborted = p.confirmOwner(ctx, r)
	}
	if p.aborted == nil && p.env.Clock.Since(p.childReadAt) > maxConfirmationAge {
		p.childReadAt = p.env.Clock.Now()
		p.aborted = p.confirmCurrentChild(ctx, r)
	}
	return p.aborted
}

func (p *pass) confirmOwner(ctx context.Context, r *review) error {
	before := p.v.owner
	now, err := p.readOwner(ctx, r, r.types[p.v.ownerKind.GroupKind()], before.Namespace, before.Name)
	if err != nil && !apierrors.IsNotFound(err) && !errors.Is(err, errNotPermitted) {
		return fmt.Errorf("reading the owner: %w", err)
	}
	if err != nil || now.UID != before.UID || now.DeletionTimestamp != nil ||
		committedGeneration(now) != committedGeneration(before) {
		return fmt.Errorf("confirming the owner: %w", caches.ErrStale)
	}
	return nil
}

func (p *pass) confirmCurrentChild(ctx context.Context, r *review) error {
	cached := p.v.currentChild()
	isSame := func(live *child) bool { return live.uid == cached.uid && live.decidesAlike(cached) }
	if !r.isRefused(cached.kind) {
		live, _, err := p.list(ctx, r, cached.kind, cached.namespace, metav1.ListOptions{
			LabelSelector: OwnerLabel,
			FieldSelector: fields.OneTermEqualSelector("metadata.name", cached.name).String(),
		})
		if err != nil || slices.ContainsFunc(live, isSame) {
			return err
		}
	}
	return fmt.Errorf("confirming the current-generation child %s: %w", cached.name, caches.ErrStale)
}

func (p *pass) done(ctx context.Context, change decision.Change, err error) {
	object, r := change.Object, p.review()
	kind := r.typeOf(object.APIVersion, object.Kind)
	switch {
	case err == nil:
		klog.FromContext(ctx).Info("Deleted a stale child",
			"object", object.String(), "uid", object.UID, "reason", change.Reason)
		group := schema.FromAPIVersionAndKind(object.APIVersion, object.Kind).Group
		p.env.Metrics.GCDeletions.WithLabelValues(group, object.Kind).Inc()
		p.index.remove(object.UID, change.ResourceVersion)
	case reconcile.IsConflict(err):
		// The child is gone or has changed. If it still exists, the watch or the next list brings it back.
		p.index.remove(object.UID, change.ResourceVersion)
	case kind != nil && apierrors.IsForbidden(err) && permissions.IsAuthorizerRefusal(err.Error()):
		// The permission was revoked for the whole type. A 403 from an admission policy is about this child alone.
		r.refuse(kind)
	}
}

// mayRecord avoids a 403, as the permission to record Events is optional. The log has each deletion anyway.
func (p *pass) mayRecord(ctx context.Context, event reconcile.Event) bool {
	r := p.review()
	if !r.allows("", "events", "create") || (event.Type == decision.Warning && !r.allows("", "events", "get")) {
		return false
	}
	if event.On.Namespace != "" {
		return true
	}
	inDefault := authorizationv1.ResourceAttributes{Verb: "create", Resource: "events", Namespace: "default"}
	allowed, _ := p.checkAccess(ctx, r, inDefault) // After an error, the Event is left out.
	return allowed
}
