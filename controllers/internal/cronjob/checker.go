package cronjob

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

// VolumeChecker says whether a volume is supported and whether it is overdue, for the status of the policies. It works
// from the caches, so the Controller need not run.
type VolumeChecker struct{ controller *Controller }

// VolumeChecker returns one for the same operation.
func (c *Controller) VolumeChecker() VolumeChecker { return VolumeChecker{c} }

// Operation returns the operation's name.
func (vc VolumeChecker) Operation() string { return vc.controller.rules.op.Name }

// Sync does not wait for a CRD that is missing, as there are no CronJobs then.
func (vc VolumeChecker) Sync(ctx context.Context) error {
	if err := caches.TrySync(ctx, vc.controller.cronJobs); err != nil && !apierrors.IsNotFound(err) {
		return caches.Sync(ctx, vc.controller.cronJobs, vc.controller.settings)
	}
	return caches.Sync(ctx, vc.controller.settings)
}

// Watch calls changed whenever a check may have another result, apart from the volumes and the policies.
func (vc VolumeChecker) Watch(ctx context.Context, changed func()) {
	vc.controller.cronJobs.OnChange(ctx, func(_, _ *operation.CronJob) { changed() })
	vc.controller.settings.OnChange(ctx, func(_, _ *caches.ConfigMap) { changed() })
	reconcile.OnRoutesChange(ctx, vc.controller.env.Routes, changed)
}

// Supports reports whether the operation can run on a volume, and whether that is known. A volume that inherited
// schedules skip is unsupported until it has a CronJob.
func (vc VolumeChecker) Supports(_ context.Context, v policy.Effect) (supported, known bool) {
	c := vc.controller
	if c.rules.op.SkipsInherited(v.PVC) && len(operation.CronJobsTargeting(c.cronJobs, v.PVC)) == 0 {
		return false, true
	}
	return c.rules.op.Supports(c.env, v.PV, c.jobsRunElsewhere)
}

// Overdue checks a volume against its maxAge, its record, and the schedules of all its CronJobs.
func (vc VolumeChecker) Overdue(ctx context.Context, effect policy.Effect) timing.Overdue {
	v := vc.controller.volumeView(ctx, effect)
	lastSuccess := v.lastSuccess(v.lastSuccessOfAnyCronJob())
	overdue := timing.OverdueAt(v.now, v.MaxAgeDeadline(lastSuccess), v.record.Deadline(lastSuccess))
	for _, cronJob := range v.siblings {
		v.cronJob = cronJob
		schedule, _ := vc.controller.rules.parser.Parse(v.cronJob.Spec.Schedule) // An invalid one has no deadline.
		own := v.overdue(schedule, v.plausibleLastSuccess(v.cronJob))
		overdue.Since, overdue.Next = timing.Earliest(overdue.Since, own.Since), timing.Earliest(overdue.Next, own.Next)
	}
	return overdue
}
