// Package collector deletes the children that an owner's committed generation has left behind, and asks the API server
// only for what a review of its rights allows. It is the gc controller, and the inside of package gc. It knows no kind
// but those that it must spare.
package collector

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/controller"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/loop"
)

// Name is the controller's name in --controllers.
const Name = "gc"

// Controller is the gc controller. Its keys are families: NAMESPACE/OWNER-UID.
type Controller struct {
	*collector
	scopes map[string]*scope
	work   *loop.Loop
	// backoff paces the readings of an owner that has not committed yet. Owners are not watched.
	backoff workqueue.TypedRateLimiter[string]
}

// New returns a Controller.
func New(env *controller.Env, reviews *Reviews) (*Controller, error) {
	shared, err := newCollector(env, reviews)
	if err != nil {
		return nil, err
	}
	c := &Controller{collector: shared, scopes: map[string]*scope{}, backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Second, time.Minute)}
	names := env.Config.GC.Namespaces
	if len(names) == 0 {
		names = []string{env.Config.ManagerNamespace}
	}
	for _, name := range names {
		c.scopes[name] = &scope{collector: shared, name: name, families: newFamilies(c.familyChanged), watches: map[schema.GroupKind]*typeWatch{}}
	}
	return c, nil
}

func (c *Controller) familyChanged(family string) {
	if c.work != nil {
		c.backoff.Forget(family)
		// An apply changes many children in a row, and one look after them costs fewer readings of the owner.
		time.AfterFunc(100*time.Millisecond, func() { c.work.Add(family) })
	}
}

// Sync reads every scope once, for a plan. A controller that runs does so scope by scope, so that none holds another up.
func (c *Controller) Sync(ctx context.Context) error {
	if !c.env.Inspect {
		return nil
	}
	for _, s := range c.scopes {
		if s.refresh(ctx); s.current.Load().err != nil {
			return s.current.Load().err
		}
	}
	return nil
}

// Run collects until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	c.work = loop.New(c.env, Name, "", c.pass)
	var following sync.WaitGroup
	for _, s := range c.scopes {
		following.Go(func() {
			s.follow(ctx, func() { c.work.AddAll(s.families.keys()) })
			c.env.Metrics.GCTypes.Delete(prometheus.Labels{"scope": s.name})
			c.env.Metrics.GCPartialScopes.Delete(prometheus.Labels{"scope": s.name})
		})
	}
	c.work.Run(ctx)
	following.Wait()
}

func (c *Controller) scopeOf(family string) *scope {
	namespace, _, _ := strings.Cut(family, "/")
	if s := c.scopes[namespace]; s != nil {
		return s
	}
	return c.scopes[wholeCluster]
}

// pass does its own deleting, as it must pace that, and read the owner again on the way.
func (c *Controller) pass(ctx context.Context, family string) (decision.Decision, bool) {
	s := c.scopeOf(family)
	if s.listing.Load() {
		return decision.Decision{}, false
	}
	g, children := s.current.Load(), s.families.get(family)
	suspects := slices.DeleteFunc(c.allowed.suspects(children), func(suspect *child) bool { return g.isRefused(suspect.kind) })
	if len(suspects) == 0 && (!c.env.DryRun || len(children) == 0) {
		c.backoff.Forget(family)
		return decision.Decision{}, true
	}
	v, err := c.look(ctx, g, children, suspects)
	d := c.allowed.decide(v)
	if c.env.DryRun {
		if d.State == "waiting" {
			d.RecheckAfter = c.backoff.When(family)
		}
		return d, true
	}
	if err == nil && len(d.Changes) > 0 {
		_, err = c.collect(ctx, s.current.Load, v, d, func(change decision.Change) { s.families.remove(change.Object.UID, change.ResourceVersion) })
		if err != nil && ctx.Err() == nil && c.backoff.NumRequeues(family) == 0 {
			c.env.Metrics.Warnings.WithLabelValues(Name, "WriteFailed").Inc()
			c.raise(ctx, g, d.Object, decision.Finding{
				Type: decision.Warning, Reason: "WriteFailed", Message: "A stale child could not be deleted", Cause: err.Error(),
				Remedy: "Check the manager's rights, and any admission policy. It is tried again.",
			})
		}
	}
	if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "A pass of the collector failed; trying again", "owner", d.Object.String())
	}
	d.Changes, d.RecheckAfter = nil, c.backoff.When(family)
	return d, true
}

// Keys returns every family.
func (c *Controller) Keys() (keys []string) {
	for _, s := range c.scopes {
		keys = append(keys, s.families.keys()...)
	}
	return keys
}

// Plan reads the owner even where the controller would not, to say why each child is kept.
func (c *Controller) Plan(ctx context.Context, family string) decision.Decision {
	s := c.scopeOf(family)
	children := s.families.get(family)
	v, err := c.look(ctx, s.current.Load(), children, slices.DeleteFunc(slices.Clone(children), func(c *child) bool { return !c.isTrue() }))
	d := c.allowed.decide(v)
	if d.Incomplete = err != nil; err != nil {
		d.Findings = append(d.Findings, decision.Finding{Type: decision.Note, Reason: "OwnerUnread", Message: "The owner could not be read", Cause: err.Error()})
	}
	return d
}

// Notes say what the plan assumes, and what it could not see.
func (c *Controller) Notes(context.Context) (notes []string) {
	names := slices.Sorted(maps.Keys(c.scopes))
	notes = append(notes, "gc looked in "+strings.Join(names, ", ")+" at every type that you may list, and assumes the right to delete them.")
	for _, name := range names {
		for _, gap := range c.scopes[name].gaps {
			notes = append(notes, "gc made a partial pass in "+name+": "+gap+".")
		}
	}
	return notes
}
