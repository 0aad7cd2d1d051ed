package pvtag

import (
	"cmp"
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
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

// lookupKey is all that the result of a lookup depends on, besides the cloud.
type lookupKey struct {
	uid        types.UID
	provider   string
	candidates []candidate
	// preferred has the volumes that would tag the disk if it is theirs too, the strongest first.
	preferred []types.UID
}

func (q lookupKey) equal(other lookupKey) bool {
	return q.uid == other.uid && q.provider == other.provider &&
		slices.Equal(q.candidates, other.candidates) && slices.Equal(q.preferred, other.preferred)
}

// observation is the outcome of the calls about one volume.
type observation struct {
	asked lookupKey
	// askedAt and askedVersion are the time of the last lookup, and the PV's resourceVersion then.
	askedAt      time.Time
	askedVersion string
	read         reconcile.CallFailure

	// These are valid unless read has an error. sharedWith names the volume that tags the disk, if that is another.
	desired    desired
	disk       disk
	sharedWith string

	update reconcile.CallFailure
	// retryAt is when an update that has failed may be repeated.
	retryAt time.Time
}

// storedObservation has the disk's tags packed, as there is one for every volume.
type storedObservation struct {
	observation
	diskTags caches.Pairs
}

// lookup returns the call that makes a lookup. It reads the volume from the cache only once it is admitted: in a
// backlog every volume has a call queued, which would otherwise keep an outdated record in memory.
func (c *Controller) lookup(q lookupKey, name, namespace string, preferred []*caches.PV) *reconcile.Call {
	do := func(ctx context.Context) {
		if pv := c.pvs.Get(name); pv != nil && pv.UID == q.uid {
			c.observe(ctx, q, pv, preferred)
		}
	}
	return &reconcile.Call{
		Limits:    c.limits("tag reads", q.provider),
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
	o := c.observationOf(pv)
	err = c.read(ctx, &o, q.candidates, pv.Whole(), recorded)
	if err == nil {
		o.sharedWith, err = c.firstWithDisk(ctx, preferred, o.disk.ID)
	}
	o.asked = q
	o.askedAt, o.askedVersion = c.env.Clock.Now(), pv.ResourceVersion
	o.read = o.read.Then(err)
	if o.askedAt.Sub(o.retryAt) > readTimeout {
		o.update = reconcile.CallFailure{} // That update was never repeated, so it is no longer needed.
	}
	c.store(pv.Name, o)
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
		o, whole := c.observationOf(pv), pv.Whole()
		defer func() { c.store(pv.Name, o) }()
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

// observationOf returns the zero observation for a volume that has not been asked about.
func (c *Controller) observationOf(pv *caches.PV) observation {
	c.mu.Lock()
	defer c.mu.Unlock()
	stored := c.observations[pv.Name]
	if stored == nil || stored.asked.uid != pv.UID {
		return observation{}
	}
	o := stored.observation
	o.disk.Tags = stored.diskTags.Map()
	return o
}

func (c *Controller) store(name string, o observation) {
	stored := &storedObservation{observation: o, diskTags: caches.PairsOf(o.disk.Tags)}
	stored.disk.Tags = nil
	c.mu.Lock()
	defer c.mu.Unlock()
	c.observations[name] = stored
}

func (c *Controller) forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.observations, name)
}
