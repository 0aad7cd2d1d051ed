// Package snapshot takes VolumeSnapshots of PVCs on a schedule, and prunes them. The VolumeSnapshot is the run, so it
// needs no provider, CronJob or Job. It knows nothing of csi-addons, or of how a driver takes a snapshot.
package snapshot

import (
	"cmp"
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/metrics"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/settings"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/sources"
)

// Name is that of the controller in --controllers, and of its operation.
const Name = "snapshot"

// Controller is the snapshot controller. Its keys are those of PVCs.
type Controller struct {
	*sources.Watcher
	env      *reconcile.Env
	rules    rules
	policies *policy.Watcher
	overdue  *metrics.OverdueSeries
	observed observations
	// pendingByDriver counts the snapshots that hold a slot. It is only for a plan, whose caches do not change.
	pendingByDriver func() map[string]int

	pvcs      *caches.Cache[*caches.PVC]
	snapshots *caches.Cache[*volumeSnapshot]
	classes   *caches.Cache[*snapshotClass]
}

// New returns a Controller.
func New(env *reconcile.Env, settings *settings.Watcher, policies *policy.Watcher) *Controller {
	maxPending := cmp.Or(env.Config.Snapshot.MaxPendingPerDriver, config.Default().Snapshot.MaxPendingPerDriver)
	c := &Controller{
		env:       env,
		rules:     newRules(env.Schedules, env.Labels, maxPending),
		policies:  policies,
		overdue:   env.Metrics.NewOverdueSeries(Name),
		observed:  observations{byPVC: map[types.UID]runs{}},
		pvcs:      env.Caches.PVCs(),
		snapshots: snapshotsIn(env.Caches),
		classes:   classesIn(env.Caches),
	}
	c.Watcher = sources.NewWatcher(env, Name, settings, policies, c.rules.checkSource)
	c.pendingByDriver = sync.OnceValue(func() map[string]int {
		counts := map[string]int{}
		for _, limits := range c.Occupied() {
			counts[limits[0].Name]++
		}
		return counts
	})
	return c
}

// Sync waits for the CRDs first, so that a cluster without them costs no cache of PVCs.
func (c *Controller) Sync(ctx context.Context) error {
	if err := caches.Sync(ctx, c.classes, c.snapshots); err != nil {
		return err
	}
	return c.Watcher.Sync(ctx)
}

// Stop removes the overdue series.
func (c *Controller) Stop() { c.overdue.Clear() }

// Watch enqueues, for each change, the PVCs that it affects.
func (c *Controller) Watch(ctx context.Context, enqueue reconcile.Enqueue) {
	c.Watcher.Watch(ctx, enqueue)
	c.classes.OnChange(ctx, func(_, _ *snapshotClass) { enqueue.All(c.pvcs.Keys()) })
	c.pvcs.OnChange(ctx, func(before, after *caches.PVC) {
		if before == nil {
			return
		}
		if after == nil || after.UID != before.UID {
			c.observed.forget(before)
		}
		// The PVC may no longer be Pending, so the snapshot that it was restored from may now be pruned.
		if source := c.snapshots.Get(before.PendingFrom); source != nil && source.pvc() != "" {
			enqueue(source.pvcKey(), reconcile.Low)
		}
	})
	c.snapshots.OnChange(ctx, func(before, after *volumeSnapshot) {
		if before != nil && (after == nil || after.UID != before.UID || after.pvcUID() != before.pvcUID()) {
			c.observe(before, c.observed.deleted, enqueue)
		}
		if after != nil {
			c.observe(after, c.observed.saw, enqueue)
		}
	})
	for _, s := range c.snapshots.List() {
		c.observe(s, c.observed.saw, func(string, reconcile.Priority) {})
	}
}

// observe calls note for one of our snapshots, and enqueues its PVC. It does nothing if that PVC is gone.
func (c *Controller) observe(
	s *volumeSnapshot, note func(*caches.PVC, *volumeSnapshot, time.Time), enqueue reconcile.Enqueue,
) {
	if pvc := c.pvcs.Get(s.pvcKey()); pvc != nil && s.isOf(pvc) {
		note(pvc, s, c.env.Clock.Now())
		enqueue(pvc.Key, reconcile.High)
	}
}

// Occupied implements [reconcile.Occupier], so that the limit holds across a restart.
func (c *Controller) Occupied() map[string][]reconcile.Limit {
	occupied, now := map[string][]reconcile.Limit{}, c.env.Clock.Now()
	for _, s := range c.snapshots.List() {
		if s.ready || s.Deleting || !s.isScheduled(now) || !now.Before(s.slotEnd()) {
			continue
		}
		if v := c.policies.Volume(s.pvcKey()); v.IsBoundCSI() && s.isOf(v.PVC) {
			occupied[v.Key] = c.rules.limits(v.Driver())
		}
	}
	return occupied
}

// Decide decides for one PVC, or checks one source of schedules.
func (c *Controller) Decide(ctx context.Context, key string) (reconcile.Decision, error) {
	if d, isSource := c.DecideForSource(ctx, key); isSource {
		return d, nil
	}
	sourceView := c.View(ctx, key)
	if sourceView.PVC == nil {
		c.overdue.Remove(key)
		return reconcile.Decision{}, nil
	}
	d, overdue := c.rules.decide(c.view(sourceView))
	c.overdue.Set(key, metrics.OverdueLabels{Namespace: d.Object.Namespace, PVC: d.Object.Name}, overdue.Since)
	return d, nil
}

func (c *Controller) view(sourceView sources.View) view {
	pvc, set, now := sourceView.PVC, c.env.Caches, c.env.Clock.Now()
	v := view{
		View:            sourceView,
		observed:        c.observed.of(pvc),
		snapshots:       c.snapshotsOf(pvc),
		classes:         c.classes.List(),
		record:          c.rules.records.Read(sourceView.OwnPV(), now),
		knownSince:      now.Add(-time.Duration(set.Now() - sourceView.LastChanged())).Truncate(time.Second),
		cacheAge:        set.Age(),
		now:             now,
		confirmDeletion: c.confirmDeletion,
		taken:           func(scheduled time.Time) { c.observed.taken(pvc, scheduled) },
	}
	v.limitReached = set.IsSnapshot() && c.pendingByDriver()[v.Driver()] >= c.rules.maxPending
	v.nameTaken = func(name string) bool {
		// The PVC's own snapshot may have arrived since snapshotsOf looked. Creating it again then fails, as it should.
		other := c.snapshots.Get(caches.KeyOf(pvc.Namespace, name))
		return other != nil && !other.isOf(pvc)
	}
	v.pendingPVCFrom = func(key string) (first string) {
		for _, pending := range c.pvcs.By(caches.ByPendingFrom, key) {
			if first == "" || pending.Key < first {
				first = pending.Key
			}
		}
		return first
	}
	return v
}

func (c *Controller) snapshotsOf(pvc *caches.PVC) []*volumeSnapshot {
	return c.snapshots.By(byPVCUID, caches.KeyOf(pvc.Namespace, string(pvc.UID)))
}
