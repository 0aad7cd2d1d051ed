package cronjob

import (
	"context"

	"k8s.io/utils/ptr"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/lastrun"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

// observer says what a CronJob and its Jobs say themselves. Without the policies and the settings, it is not known
// when a run starts, or whether one was missed.
type observer struct {
	reconcile.ExplainsPVCs
	c *Controller
}

// Observer implements [reconcile.Observable].
func (c *Controller) Observer() reconcile.Controller { return observer{c: c} }

func (o observer) Sync(ctx context.Context) error { return caches.Sync(ctx, o.c.cronJobs, o.c.jobs) }

func (observer) Watch(context.Context, reconcile.Enqueue) {}

func (o observer) Keys() []string { return o.c.Keys() }

func (o observer) Related(pvc string) []string { return o.c.Related(pvc) }

func (o observer) Decide(_ context.Context, key string) (reconcile.Decision, error) {
	cronJob, r := o.c.cronJobs.Get(key), o.c.rules
	if cronJob == nil || cronJob.Deleting {
		return reconcile.Decision{}, nil
	}
	v := view{cronJob: cronJob, jobs: o.c.jobsOf(cronJob), now: o.c.env.Clock.Now()}
	d := reconcile.Decision{Object: r.op.CronJob.Ref(cronJob), Runs: r.runStatusOf(cronJob)}
	if cronJob.Unreadable != nil {
		d.Runs.State = reconcile.RunsInvalid
		d.Findings = append(d.Findings, operation.UnreadableFinding(cronJob.Unreadable))
		return d, nil
	}
	schedule, jobs := r.parseSchedule(&d, cronJob), groupJobs(v.jobs)
	status := observedStatus(&reconcile.Decision{}, v, jobs) // A time that is ahead may be due to the stagger.
	switch {
	case schedule == nil:
		d.Runs.State = reconcile.RunsInvalid
	case ptr.Deref(cronJob.Spec.Suspend, false):
		d.Runs.State = reconcile.RunsSuspended
		d.AddFact("Next run", "none, as the CronJob is suspended")
	default:
		d.Runs.NextRun = v.timetable(schedule).NextRun(v.countFrom(schedule, status.lastSchedule), v.now).Scheduled
		d.AddFact("Next run", "nominally %s; a stagger, a window or a suspension may delay it",
			timing.Timestamp(d.Runs.NextRun))
	}
	lastrun.Describe(&d, status.lastSuccess, timing.Overdue{})
	r.observeJobs(&d, jobs)
	d.State = d.Runs.State.String()
	return d, nil
}
