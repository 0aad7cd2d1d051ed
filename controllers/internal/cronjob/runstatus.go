package cronjob

import (
	"cmp"
	"slices"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// runStatusOf returns what a CronJob's spec says of its volume.
func (r rules) runStatusOf(cronJob *operation.CronJob) reconcile.RunStatus {
	runs := reconcile.RunStatus{
		Namespace: cronJob.Namespace,
		PVC:       cronJob.Spec.JobTemplate.Spec.Target.PersistentVolumeClaim,
		State:     reconcile.RunsScheduled,
		Schedule:  cronJob.Spec.Schedule,
	}
	if cronJob.IsOwnedByAPVC() && !r.op.IsExcluded(cronJob) {
		runs.Source = cronJob.Annotations.Get(operation.ScheduleSource)
	}
	if runs.Source == "" {
		runs.Source = r.op.CronJob.Kind + "/" + cronJob.Name
	}
	return runs
}

// observeJobs adds to d.Runs, which has the last success already, what the Jobs say.
func (r rules) observeJobs(d *reconcile.Decision, jobs jobGroups) {
	for _, job := range jobs.active {
		d.Runs.State = max(d.Runs.State, job.RunState())
	}
	if len(jobs.failed) == 0 {
		return
	}
	last := slices.MaxFunc(jobs.failed, func(a, b *operation.Job) int { return cmp.Compare(a.Completed, b.Completed) })
	// Only a snapshot has the whole of a finished Job, and only `status` asks.
	if last.Whole != nil && !max(last.Completed, last.Created).Time().Before(d.Runs.LastSuccess) {
		d.Runs.Failure = new(r.op.FailureOf(last.Name, last.Whole.Status.Message))
	}
}
