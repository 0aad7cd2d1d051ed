// Package pvlabel gives PersistentVolumes the zone labels and the node affinity of their disks. It knows the PVLabeler
// interface, and no cloud.
package pvlabel

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// Name is the controller's name in --controllers.
const Name = "pv-label"

// answerLifetime is how old an answer may be when something is written from it. A disk can be re-created elsewhere
// under the same name.
const answerLifetime = 15 * time.Minute

// Controller is the pv-label controller.
type Controller struct {
	env     *reconcile.Env
	rules   rules
	labeler pluginsdk.PVLabeler

	pvs         *caches.Cache[*caches.PV]
	nodes       *caches.Cache[*caches.Node]
	attachments *caches.Cache[*caches.Attachment]

	mu        sync.Mutex
	answers   map[string]*answer
	locations map[string]*location
	// cluster is nil after a change to the Nodes, until it is next needed.
	cluster *clusterTopology
	// enqueuedFor is the topology of the Nodes when all volumes were last enqueued for a change to it.
	enqueuedFor *clusterTopology
	// unsettled has the volumes with a change or a finding, which may depend on the labels of one particular Node.
	unsettled sets.Set[string]
}

// New returns a Controller.
func New(env *reconcile.Env, labeler pluginsdk.PVLabeler) (*Controller, error) {
	selector, err := labels.Parse(env.Config.PVLabel.Selector)
	if err != nil {
		return nil, fmt.Errorf("--pv-selector: %w", err)
	}
	return &Controller{
		env:         env,
		rules:       rules{PVLabel: env.Config.PVLabel, selector: selector},
		labeler:     labeler,
		pvs:         env.Caches.PVs(),
		nodes:       env.Caches.Nodes(),
		attachments: env.Caches.Attachments(),
		answers:     map[string]*answer{},
		locations:   map[string]*location{},
		unsettled:   sets.New[string](),
	}, nil
}

// Sync waits for the caches.
func (c *Controller) Sync(ctx context.Context) error {
	return caches.Sync(ctx, c.pvs, c.nodes, c.attachments)
}

// Watch enqueues a volume when it, its attachments, its provider or the Nodes' topology change.
func (c *Controller) Watch(ctx context.Context, enqueue reconcile.Enqueue) {
	c.pvs.OnChange(ctx, func(before, after *caches.PV) { enqueue(cmp.Or(after, before).Name, reconcile.High) })
	c.attachments.OnChange(ctx, func(before, after *caches.Attachment) {
		for _, attachment := range []*caches.Attachment{before, after} {
			if attachment != nil && attachment.PV != "" {
				enqueue(attachment.PV, reconcile.Low)
			}
		}
	})
	c.watchNodes(ctx, func() { enqueue.All(c.affectedByNodes()) })
	reconcile.OnRoutesChange(ctx, c.env.Routes, func() { enqueue.All(c.Keys()) })
}

func (c *Controller) watchNodes(ctx context.Context, changed func()) {
	invalidate := func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.cluster = nil
	}
	c.nodes.OnChange(ctx, func(before, after *caches.Node) {
		if before == nil || after == nil || !maps.Equal(before.Labels, after.Labels) {
			invalidate()
			changed()
		}
	})
	invalidate() // A change may have come before the handler.
}

// affectedByNodes returns the volumes to decide again after a Node has changed.
func (c *Controller) affectedByNodes() []string {
	cluster := c.clusterTopology()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.enqueuedFor != nil && c.enqueuedFor.equal(cluster) {
		return c.unsettled.UnsortedList()
	}
	c.enqueuedFor = cluster
	return c.Keys()
}

// Keys returns the names of all volumes, those without topology first.
func (c *Controller) Keys() []string {
	var without, with []string
	for _, pv := range c.pvs.List() {
		if pv.HasTopology {
			with = append(with, pv.Name)
		} else {
			without = append(without, pv.Name)
		}
	}
	return append(without, with...)
}

// Decide never waits for a provider. Without a usable answer, it asks for a lookup.
func (c *Controller) Decide(_ context.Context, name string) (reconcile.Decision, error) {
	pv := c.pvs.Get(name)
	if pv == nil {
		c.forget(name)
		return reconcile.Decision{}, nil
	}
	v, hasProvider := c.viewWithoutAnswer(pv.Whole())
	if v.skipped != "" || !hasProvider {
		c.forget(name)
		return c.decideWithAnswer(v, &answer{}, pv.Received), nil
	}
	lookUp := func() (reconcile.Decision, error) {
		notReady := &reconcile.NotReadyError{Lookup: c.lookupOfCached(name, v.provider)}
		return reconcile.Decision{Object: reconcile.PVKind().Ref(pv)}, notReady
	}
	a := c.answerFor(name)
	if !a.appliesTo(v.pv, v.provider) {
		return lookUp()
	}
	age, backoff := c.env.Clock.Since(a.at), a.failure().Backoff()
	if backoff > 0 && age >= backoff {
		return lookUp()
	}

	// Registering before the Nodes are read leaves no gap in which a change to them would be missed.
	c.setUnsettled(name, true)
	d := c.decideWithAnswer(v, a, pv.Received)
	c.setUnsettled(name, len(d.Changes) > 0 || len(d.Findings) > 0 && a.err == nil)
	switch {
	case len(d.Changes) > 0 && age > answerLifetime:
		return lookUp()
	case a.failure().IsQuiet():
		return d, &reconcile.NotReadyError{RetryAfter: backoff - age}
	case backoff > 0:
		d.RecheckAfter = backoff - age
	}
	return d, nil
}

// lookupOfCached reads the volume from the cache only once the call is admitted. In a backlog every volume has a call
// queued, which would otherwise keep an outdated record in memory.
func (c *Controller) lookupOfCached(name, provider string) *reconcile.Call {
	return c.lookup("lookups", provider, func(ctx context.Context) {
		if pv := c.pvs.Get(name); pv != nil {
			c.storeAnswer(name, c.ask(ctx, provider, pv.Whole()))
		}
	})
}

func (c *Controller) setUnsettled(name string, unsettled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if unsettled {
		c.unsettled.Insert(name)
	} else {
		c.unsettled.Delete(name)
	}
}

// viewWithoutAnswer returns the part of a view that needs no lookup, and whether there may be a provider to ask.
func (c *Controller) viewWithoutAnswer(pv *v1.PersistentVolume) (view, bool) {
	provider, known := c.env.Routes.ServingSource(pluginsdk.CapabilityPVLabeler, pluginsdk.SourceOf(pv))
	return view{pv: pv, provider: provider, skipped: c.rules.whySkipped(pv)}, provider != "" || !known
}

// decideWithAnswer completes a view and decides. since is when the volume was seen, for [Controller.verify].
func (c *Controller) decideWithAnswer(v view, a *answer, since caches.Instant) reconcile.Decision {
	v.location, v.err, v.cluster = a.location, a.err, c.clusterTopology()
	v.attachments = v.cluster.locate(c.attachments.By(caches.ByPV, v.pv.Name))
	d := c.rules.decide(v)
	for i, change := range d.Changes {
		// A new zone label on an in-tree GCE volume can be removed, but not the detach that it may have caused.
		if change.Irreversible || v.pv.Spec.GCEPersistentDisk != nil {
			d.Changes[i].Verify = func(ctx context.Context) error { return c.verify(ctx, v, since) }
		}
	}
	return d
}

// verify checks a view's Nodes and attachments against the API server. All the volumes that were seen before such a
// read started share it, so a backlog costs a few lists and not a read for each volume.
func (c *Controller) verify(ctx context.Context, v view, since caches.Instant) error {
	cluster, err := caches.ReadAll(ctx, c.nodes, since, c.rules.summarizeNodes)
	if err != nil {
		return err
	}
	attachments, err := c.env.Caches.ReadAttachments(ctx, v.pv.Name, since)
	if err != nil {
		return err
	}
	if !cluster.equal(v.cluster) || !equalAttachments(cluster.locate(attachments), v.attachments) {
		return fmt.Errorf("confirming the Nodes and VolumeAttachments: %w", caches.ErrStale)
	}
	return nil
}

func (c *Controller) clusterTopology() *clusterTopology {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cluster == nil {
		c.cluster = c.rules.summarizeNodes(c.nodes.List())
	}
	return c.cluster
}

// Explains returns the kind of `explain pv`.
func (*Controller) Explains() string { return reconcile.PVKind().Kind }

// Related returns the volume's own key, if it exists.
func (c *Controller) Related(key string) []string {
	if c.pvs.Get(key) == nil {
		return nil
	}
	return []string{key}
}
