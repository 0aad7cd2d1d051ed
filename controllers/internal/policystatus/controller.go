// Package policystatus keeps the status of each VolumePolicy, and says what is wrong with one. It knows the operations
// only through the VolumeChecker interface.
package policystatus

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

// Name is the controller's name in logs, metrics and plans. It runs with the schedule or the snapshot controller.
const Name = "policy"

// VolumeChecker says whether volumes are supported and whether they are overdue, for one operation.
type VolumeChecker interface {
	Operation() string
	Sync(ctx context.Context) error
	// Watch calls changed whenever an answer may have changed, for a cause other than the volumes and the policies.
	Watch(ctx context.Context, changed func())
	// Supports reports whether the operation can run on a bound CSI volume, and whether that is known.
	Supports(ctx context.Context, effect policy.Effect) (supported, known bool)
	Overdue(ctx context.Context, effect policy.Effect) timing.Overdue
}

// Controller is the policy controller.
type Controller struct {
	env      *reconcile.Env
	policies *policy.Watcher
	checkers []VolumeChecker
	// jobsRunElsewhere says that this process has no job controller.
	jobsRunElsewhere bool

	// counting is held while the PVCs are counted, for all policies at once.
	counting sync.Mutex
	last     *pvcCounts
	// outdated is set when something has changed since the last count.
	outdated atomic.Bool
}

// New returns a Controller.
func New(env *reconcile.Env, policies *policy.Watcher, checkers []VolumeChecker, jobsRunElsewhere bool) *Controller {
	return &Controller{env: env, policies: policies, checkers: checkers, jobsRunElsewhere: jobsRunElsewhere}
}

// Sync waits for the CRD first, so that a cluster without it costs nothing.
func (c *Controller) Sync(ctx context.Context) error {
	if err := c.policies.Sync(ctx); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-c.policies.Installed():
	}
	if c.env.Caches.IsSnapshot() && len(c.Keys()) == 0 {
		return nil
	}
	for _, checker := range c.checkers {
		if err := checker.Sync(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Watch enqueues all policies at the first change after each count.
func (c *Controller) Watch(ctx context.Context, enqueue reconcile.Enqueue) {
	changed := func() {
		if !c.outdated.Swap(true) {
			enqueue.All(c.Keys())
		}
	}
	c.policies.Watch(ctx, func() { enqueue.All(c.Keys()) }, func(*caches.PVC) { changed() })
	c.policies.Stored().OnChange(ctx, func(before, after *policy.Policy) {
		enqueue(cmp.Or(after, before).Key, reconcile.High)
	})
	for _, checker := range c.checkers {
		checker.Watch(ctx, changed)
	}
}

// Keys returns the names of all policies.
func (c *Controller) Keys() (names []string) {
	for _, p := range c.policies.Set().All() {
		names = append(names, p.Name)
	}
	return names
}

// Decide brings one policy's status up to date. A plan leaves that out, as it changes nothing for a volume.
func (c *Controller) Decide(ctx context.Context, name string) (reconcile.Decision, error) {
	set := c.policies.Set()
	p := set.Get(name)
	if p == nil {
		return reconcile.Decision{}, nil
	}
	v := view{policy: p, excess: set.IsExcess(p), jobsRunElsewhere: c.jobsRunElsewhere, now: c.env.Clock.Now()}
	for _, block := range p.Object.Blocks() {
		if !slices.ContainsFunc(c.checkers, func(vc VolumeChecker) bool { return vc.Operation() == block.Operation }) {
			v.disabled = append(v.disabled, block.Operation)
		}
	}
	if c.env.Caches.IsSnapshot() {
		return check(v), nil
	}
	// The Set is not replaced when only a status changes.
	v.stored = c.policies.Stored().Get(name)
	if v.stored == nil {
		return reconcile.Decision{}, nil
	}
	if v.stored.UID != p.UID || v.stored.Object.Generation != p.Object.Generation {
		return reconcile.Decision{}, &reconcile.NotReadyError{}
	}
	var recountAt time.Time
	v.counts, recountAt = c.currentCounts(ctx, v.now)
	if v.counts.set != set { // A new Set enqueues every policy again.
		return reconcile.Decision{}, &reconcile.NotReadyError{}
	}
	d := decide(v)
	d.RecheckAfter = timing.Until(v.now, recountAt)
	return d, nil
}

// currentCounts returns the counts of the Set in force, and when to count again if nothing more changes.
func (c *Controller) currentCounts(ctx context.Context, now time.Time) (*pvcCounts, time.Time) {
	c.counting.Lock()
	defer c.counting.Unlock()
	// The Set is read under the lock. Otherwise, after many edits, each waiting worker would count for an outdated one.
	set := c.policies.Set()
	if c.last == nil || c.last.set != set || !now.Before(c.last.nextDue(c.outdated.Load())) {
		c.outdated.Store(false)
		c.last = c.countPVCs(ctx, set)
	}
	return c.last, c.last.nextDue(c.outdated.Load())
}

// Notes give each policy's counts.
func (c *Controller) Notes(ctx context.Context) (notes []string) {
	set := c.policies.Set()
	all := c.countPVCs(ctx, set)
	for _, p := range set.All() {
		v := view{policy: p, stored: p, excess: set.IsExcess(p), counts: all}
		for _, block := range p.Object.Blocks() {
			if counts := countsFor(v, block); counts != nil {
				notes = append(notes, fmt.Sprintf("%s, %s: %s.", p, block.Field, counts.Summary))
			}
		}
	}
	return notes
}
