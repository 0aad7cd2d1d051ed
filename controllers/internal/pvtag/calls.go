package pvtag

import (
	"cmp"
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const (
	readTimeout = 2 * time.Minute
	// updateTimeout lets every update in flight wait for its turn under a cloud's rate limit.
	updateTimeout = 10 * time.Minute
)

// Tagger is a [pluginsdk.VolumeTagger] for the volumes of any provider.
type Tagger interface {
	// ConvertTags returns, for each tag in turn, what the ConvertTag of a volume's provider does.
	ConvertTags(context.Context, *v1.PersistentVolume, []pluginsdk.Tag) ([]pluginsdk.Tag, []error, error)
	GetTags(context.Context, *v1.PersistentVolume) (pluginsdk.DiskTags, error)
	UpdateTags(context.Context, *v1.PersistentVolume, pluginsdk.TagUpdate) error
}

// lookup returns the call that makes a lookup. It reads the caches only once it is admitted: in a backlog every volume
// has a call queued, which should keep as little as possible in memory.
func (c *Controller) lookup(name, namespace, provider string) *reconcile.Call {
	do := func(ctx context.Context) {
		if pv := c.pvs.Get(name); pv != nil {
			vol := c.volumeOf(pv)
			preferred := c.preferredVolumes(vol)
			c.observe(ctx, newLookupKey(pv, provider, c.rules.candidates(vol), preferred), pv, preferred)
		}
	}
	return &reconcile.Call{
		Limits:    c.limits("tag reads", provider),
		Namespace: namespace,
		Timeout:   readTimeout,
		Do:        do,
	}
}

// observe makes a lookup, and stores its outcome. preferred are the volumes in q.preferred.
func (c *Controller) observe(ctx context.Context, q lookupKey, pv *caches.PV, preferred []*caches.PV) {
	recorded, err := readRecord(pv)
	if err != nil {
		return // The next decision reports that.
	}
	o := c.observations.get(pv)
	err = c.read(ctx, &o, q.candidates, pv.Whole(), recorded)
	if err == nil {
		o.sharedWith, err = c.firstWithDisk(ctx, preferred, o.disk.ID)
	}
	o.asked, o.askedAt = q, c.env.Clock.Now()
	o.read = o.read.Then(err)
	o.failedVersion = ""
	if err != nil {
		o.failedVersion = pv.ResourceVersion
	}
	if o.askedAt.Sub(o.retryAt) > readTimeout {
		o.update = reconcile.CallFailure{} // That update was never repeated, so it is no longer needed.
	}
	c.observations.set(pv.Name, o)
}

// limits are apart from those of pv-label, so that tags never delay a zone.
func (c *Controller) limits(scope, provider string) []reconcile.Limit {
	return []reconcile.Limit{{Scope: scope, Name: provider, Max: c.env.Routes.CallsInFlight(provider)}}
}

func (c *Controller) read(
	ctx context.Context, o *observation, candidates []candidate, pv *v1.PersistentVolume, recorded record,
) error {
	tags := c.rules.tagsToConvert(candidates, recorded)
	converted, problems, err := c.tagger.ConvertTags(ctx, pv, tags)
	if err != nil {
		return err
	}
	conversions := map[pluginsdk.Tag]conversion{}
	for i, tag := range tags {
		conversions[tag] = conversion{converted[i], problems[i]}
	}
	read, err := c.tagger.GetTags(ctx, pv)
	if err != nil {
		return err
	}
	o.disk = o.disk.afterRead(read, recorded, c.env.Clock.Now())
	o.desired = c.rules.resolve(candidates, recorded, conversions, read.IgnoresCase)
	return nil
}

// firstWithDisk returns the name of the first of some volumes whose disk has an ID, or "".
func (c *Controller) firstWithDisk(ctx context.Context, pvs []*caches.PV, id string) (string, error) {
	for _, pv := range pvs {
		read, err := c.tagger.GetTags(ctx, pv.Whole())
		switch kind := pluginsdk.KindOf(err); {
		case kind == pluginsdk.NotFound, kind == pluginsdk.InvalidVolume, kind == pluginsdk.Unsupported:
		case err != nil:
			return "", err
		case read.ID == id:
			return pv.Name, nil
		}
	}
	return "", nil
}

// operation returns the call that makes some changes. It reads the disk again first, as it may have waited long for its
// turn, and leaves the volume to another decision if someone has changed one of its tags meanwhile.
func (c *Controller) operation(pv *caches.PV, provider string, changes changes) *reconcile.Operation {
	do := func(ctx context.Context) {
		o, whole := c.observations.get(pv), pv.Whole()
		defer func() { c.observations.set(pv.Name, o) }()
		read, err := c.tagger.GetTags(ctx, whole)
		if err == nil {
			stillHolds := o.disk.agreesOn(changes, read)
			o.disk = o.disk.afterRead(read, changes.record, c.env.Clock.Now())
			if !stillHolds {
				return
			}
			err = c.tagger.UpdateTags(ctx, whole, changes.update(read))
			o.disk = o.disk.afterUpdate(changes, err == nil, c.env.Clock.Now())
			klog.FromContext(ctx).V(2).Info("Updated tags", "pv", pv.Name, "set", changes.set, "remove", changes.remove,
				"err", err)
		}
		o.update, o.retryAt = o.update.Then(err), time.Time{}
		if err != nil {
			o.retryAt = c.env.Clock.Now().Add(cmp.Or(o.update.Backoff(), c.rules.ResyncPeriod))
		}
	}
	call := reconcile.Call{
		Limits:    c.limits("tag updates", provider),
		Namespace: namespaceOf(pv),
		Timeout:   updateTimeout,
		Do:        do,
	}
	return &reconcile.Operation{Call: call}
}
