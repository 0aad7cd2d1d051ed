// Package schedule gives each bound CSI PVC at most one CronJob for each operation, from the VolumePolicies and the
// annotations on the PVC, its Namespace and its StorageClass. It knows nothing of when Jobs run, or how.
package schedule

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/lastrun"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/metrics"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/settings"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/sources"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

// Name is the controller's name in --controllers.
const Name = "schedule"

// missingPVRecheck is for a bound PVC whose PV does not exist. A PV that comes back without its claimRef enqueues no
// PVC.
const missingPVRecheck = 10 * time.Second

// Controller is the schedule controller for one operation.
type Controller struct {
	*sources.Watcher
	env     *reconcile.Env
	rules   rules
	records lastrun.Keys
	// overdue has the volumes that are overdue and have no CronJob to report that.
	overdue          *metrics.OverdueSeries
	competition      competition
	cronJobs         *caches.Cache[*operation.CronJob]
	jobsRunElsewhere bool
}

// New returns a Controller. jobsRunElsewhere says that this process has no job controller.
func New(
	env *reconcile.Env, op operation.Operation, settings *settings.Watcher, policies *policy.Watcher,
	jobsRunElsewhere bool,
) *Controller {
	rules := newRules(op, env.Schedules, env.Labels)
	return &Controller{
		Watcher:          sources.NewWatcher(env, op.Name, settings, policies, rules.checkSource),
		env:              env,
		rules:            rules,
		records:          lastrun.KeysOf(op.Name),
		overdue:          env.Metrics.NewOverdueSeries(op.Name),
		competition:      competition{byPVC: map[string]competingWrites{}},
		cronJobs:         op.CronJobs(env.Caches),
		jobsRunElsewhere: jobsRunElsewhere,
	}
}

// Sync waits for the CRD first, so that a cluster without it costs no cache of PVCs.
func (c *Controller) Sync(ctx context.Context) error {
	if err := caches.Sync(ctx, c.cronJobs); err != nil {
		return err
	}
	return c.Watcher.Sync(ctx)
}

// Stop removes the overdue series.
func (c *Controller) Stop() { c.overdue.Clear() }

// Watch enqueues, for each change, the PVCs that it affects.
func (c *Controller) Watch(ctx context.Context, enqueue reconcile.Enqueue) {
	c.Watcher.Watch(ctx, enqueue)
	c.watchCronJobs(ctx, enqueue)
	if operation.AsksProviders(c.env) {
		reconcile.OnRoutesChange(ctx, c.env.Routes, func() { enqueue.All(c.Keys()) })
	}
}

func (c *Controller) watchCronJobs(ctx context.Context, enqueue reconcile.Enqueue) {
	onceAMinute := rate.Sometimes{Interval: time.Minute}
	c.cronJobs.OnChange(ctx, func(before, after *operation.CronJob) {
		key := pvcKeyOf(cmp.Or(after, before))
		if c.competition.observe(key, before, after, c.env.Clock.Now()) {
			c.env.Metrics.CompetingWrites.Inc()
			onceAMinute.Do(func() {
				klog.FromContext(ctx).Error(errors.New("csi-addons-manager is writing CronJobs"),
					"Two managers are at work: "+
						"delete the Deployment of csi-addons' manager, or set csiAddons.coexist in the chart",
					"cronJob", klog.KObj(after))
			})
		}
		enqueue(key, reconcile.High)
		if before != nil && pvcKeyOf(before) != key {
			enqueue(pvcKeyOf(before), reconcile.High)
		}
	})
}

func pvcKeyOf(cronJob *operation.CronJob) string {
	if cronJob.IsOwnedByAPVC() {
		return caches.KeyOf(cronJob.Namespace, cronJob.Controller.Name)
	}
	return cronJob.Target()
}

// Decide decides for one PVC, or checks one source.
func (c *Controller) Decide(ctx context.Context, key string) (reconcile.Decision, error) {
	if d, isSource := c.DecideForSource(ctx, key); isSource {
		return d, nil
	}
	sourceView := c.View(ctx, key)
	if sourceView.PVC == nil {
		c.competition.forget(key)
		c.overdue.Remove(key)
		return reconcile.Decision{}, nil
	}
	v := c.view(sourceView)
	recheck := c.competition.backoffLeft(key, v.now)
	v.contested = recheck > 0
	if v.PVC.Bound && v.PV == nil {
		recheck = missingPVRecheck
	}
	d := c.rules.decide(v)
	overdue := c.overdueWithoutCronJob(&d, v)
	c.overdue.Set(key, metrics.OverdueLabels{Namespace: v.PVC.Namespace, PVC: v.PVC.Name}, overdue.Since)
	d.RecheckAfter = timing.Until(v.now, v.now.Add(d.RecheckAfter), v.now.Add(recheck), overdue.Next)
	return d, nil
}

// overdueWithoutCronJob checks a volume against its record and a policy's maxAge, unless the cronjob controller does.
func (c *Controller) overdueWithoutCronJob(d *reconcile.Decision, v view) timing.Overdue {
	record := c.records.Read(v.OwnPV(), v.now)
	if (v.MaxAge == 0 && record == lastrun.Record{}) || len(operation.CronJobsTargeting(c.cronJobs, v.PVC)) > 0 {
		return timing.Overdue{}
	}
	overdue := timing.OverdueAt(v.now, v.MaxAgeDeadline(record.LastSuccess), record.Deadline(record.LastSuccess))
	lastrun.Describe(d, record.LastSuccess, overdue)
	return overdue
}

func (c *Controller) view(sourceView sources.View) view {
	pvc := sourceView.PVC
	v := view{View: sourceView, cronJobs: c.cronJobsOf(pvc), now: c.env.Clock.Now()}
	v.nameTaken = func(name string) bool {
		// The PVC's own CronJob may have arrived since cronJobsOf looked. Creating it again then fails, as it should.
		other := c.cronJobs.Get(caches.KeyOf(pvc.Namespace, name))
		return other != nil && other.Controller.UID != pvc.UID
	}
	if v.PV != nil {
		supported, known := c.rules.op.Supports(c.env, v.PV, c.jobsRunElsewhere)
		v.support.unknown, v.support.noProviders = !known, !c.env.HasProviders()
		if known && !supported {
			v.support.unsupportedHint = reconcile.UnsupportedHint(c.env.Routes, c.rules.op.Capability)
		}
	}
	return v
}

// cronJobsOf reads those without an owner first, so that one which is adopted between the two reads is not missed.
func (c *Controller) cronJobsOf(pvc *caches.PVC) []*operation.CronJob {
	orphans := c.cronJobs.By(operation.ByParent, pvc.Key)
	owned := c.cronJobs.By(operation.ByParent, operation.OwnedBy(pvc.Namespace, pvc.UID))
	orphans = slices.DeleteFunc(orphans, func(orphan *operation.CronJob) bool {
		adopted := slices.ContainsFunc(owned, func(other *operation.CronJob) bool { return other.UID == orphan.UID })
		return adopted || orphan.Controller.UID != "" || !c.rules.isMarked(orphan)
	})
	return append(orphans, owned...)
}

// Observer implements [reconcile.Observable].
func (c *Controller) Observer() reconcile.Controller {
	observe := func(d *reconcile.Decision, pvc *caches.PVC) { c.rules.precedence.Observe(d, pvc.Annotations) }
	return sources.Observer{PVCs: c.env.Caches.PVCs(), Observe: observe}
}
