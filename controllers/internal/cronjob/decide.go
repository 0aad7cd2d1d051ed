package cronjob

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/lastrun"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
)

const (
	stateIdle      = "idle"
	stateActive    = "active"
	stateMissed    = "missed"
	stateSuspended = "suspended"
	stateInvalid   = "invalid"
)

// rules are what holds for every CronJob of one operation.
type rules struct {
	op     operation.Operation
	parser *cronspec.Parser
	filter *labelfilter.Filter
}

// view is all that a decision rests on.
type view struct {
	cronJob *operation.CronJob
	// jobs are those that belong to it. jobNamed finds any Job in its namespace.
	jobs     []*operation.Job
	jobNamed func(name string) *operation.Job
	// missingJob is the Job that the status calls active, if that is not among jobs. It may have been deleted, or the
	// cache may not have it yet.
	missingJob []caches.Input
	// editedAt is when this process saw the schedule being edited by hand, or zero.
	editedAt time.Time
	// checkDeletion is called only when a run is due, as it resolves all the sources of the schedule.
	checkDeletion func() operation.PendingDeletion

	// Effect and record are those of the volume that it targets, and siblings are all the CronJobs that do.
	policy.Effect
	record   lastrun.Record
	siblings []*operation.CronJob
	// jobsRunElsewhere says that the job controller of this process is off.
	jobsRunElsewhere bool
	stagger          time.Duration
	now              time.Time
	// cacheAge is how long ago the objects were read. A Job that has been created since is not among them.
	cacheAge time.Duration
}

// decide is the pure function behind the controller, `plan` and `explain`. overdueSince is zero unless the volume is
// overdue.
func (r rules) decide(v view) (d reconcile.Decision, overdueSince time.Time) {
	cronJob := v.cronJob
	d = reconcile.Decision{Object: r.op.CronJob.Ref(cronJob), State: stateIdle}
	if cronJob.Deleting {
		return d, time.Time{}
	}
	d.Runs = r.runStatusOf(cronJob)
	var schedule *cronspec.Schedule
	var status status
	var recheckAt time.Time
	if cronJob.Unreadable == nil {
		schedule = r.parseSchedule(&d, cronJob)
		status, recheckAt = r.decideRuns(&d, v, schedule)
	} else {
		d.State = stateInvalid
		d.Findings = append(d.Findings, operation.UnreadableFinding(cronJob.Unreadable))
	}

	if !status.lastSchedule.IsZero() {
		d.AddFact("Last scheduled", "%s", timing.Timestamp(status.lastSchedule))
	}
	overdue := v.overdue(schedule, status.lastSuccess)
	lastrun.Describe(&d, v.lastSuccess(status.lastSuccess), overdue)
	if d.State == stateInvalid {
		d.Runs.State = reconcile.RunsInvalid
	}
	r.observeJobs(&d, groupJobs(v.jobs))
	d.RecheckAfter = timing.Until(v.now, recheckAt, overdue.Next)
	return d, overdue.Since
}

// parseSchedule returns nil for an invalid schedule.
func (r rules) parseSchedule(d *reconcile.Decision, cronJob *operation.CronJob) *cronspec.Schedule {
	d.AddFact("Schedule", "%q", cronJob.Spec.Schedule)
	schedule, err := r.parser.Parse(cronJob.Spec.Schedule)
	switch {
	case err != nil:
		d.State = stateInvalid
		d.Warn("InvalidSchedule", fmt.Sprintf("The schedule %.100q is invalid: %.300v", cronJob.Spec.Schedule, err),
			"Fix spec.schedule. Until then no Job is created.")
	case schedule.StepWarning != "" &&
		(!cronJob.IsOwnedByAPVC() || cronJob.Annotations.Has(r.op.Annotation("exclude"))):
		// Any other CronJob has its schedule from a source, which gets the Warning.
		d.Findings = append(d.Findings, precedence.StepTooLargeFinding("In spec.schedule, "+schedule.StepWarning))
	}
	return schedule
}

// decideRuns adds the changes. It returns the status as it is without a new Job, and when the next run may start.
func (r rules) decideRuns(d *reconcile.Decision, v view, schedule *cronspec.Schedule) (_ status, nextStart time.Time) {
	jobs := groupJobs(v.jobs)
	status := observedStatus(d, v, jobs)
	timetable := v.timetable(schedule)
	var run timing.Run
	if schedule != nil {
		run = timetable.NextRun(v.countFrom(schedule, status.lastSchedule), v.now)
		// If a manager was killed just after it created a Job, that Job is not in the status yet.
		isItsJob := func(job *operation.Job) bool { return isRunOf(job, run.Scheduled) }
		if run.IsDue(v.now) && slices.ContainsFunc(v.jobs, isItsJob) {
			status.lastSchedule = run.Scheduled
			run = timetable.NextRun(run.Scheduled, v.now)
		}
	}

	// The status and the cleanup come first and block nothing, because the create may be refused until the cleanup has
	// made room in a quota.
	r.updateStatus(d, v, storedStatus(v.cronJob), status)
	if v.Paused() == "" {
		r.cleanUpHistory(d, v, jobs, status)
	}
	if schedule == nil {
		return status, time.Time{}
	}

	labels, annotations := r.jobMetadata(d, v.cronJob)
	var deletion operation.PendingDeletion
	if run.IsDue(v.now) && v.Paused() == "" {
		deletion = v.checkDeletion()
	}
	if deletion.Reason != "" {
		d.Runs.State = reconcile.RunsUnscheduled
		d.AddFact("Next run", "none: the CronJob is about to be deleted, as %s", deletion.Reason)
		return status, v.now.Add(operation.DeletionRecheck)
	}
	if mayStart(d, v, jobs, timetable, run) {
		d.Runs.MissedRun = timetable.MissedStart(v.countFrom(schedule, status.lastSchedule), v.now.Add(-v.cacheAge))
		withJob := status
		withJob.active = r.createJob(d, v, jobs, run.Scheduled, labels, annotations, deletion.Sources)
		withJob.lastSchedule = run.Scheduled
		r.updateStatus(d, v, status, withJob)
	}
	if status.active != "" && d.State == stateIdle {
		d.State = stateActive
	}
	if run.IsDue(v.now) {
		run = timetable.NextRun(run.Scheduled, v.now)
	}
	return status, run.Start
}

// mayStart reports whether a Job is to be created now, and adds the fact of when the next run is.
func mayStart(d *reconcile.Decision, v view, jobs jobGroups, timetable timing.Timetable, run timing.Run) bool {
	spec, scheduled := v.cronJob.Spec, timing.Timestamp(run.Scheduled)
	switch {
	case ptr.Deref(spec.Suspend, false):
		d.State, d.Runs.State = stateSuspended, reconcile.RunsSuspended
		d.AddFact("Next run", "none, as the CronJob is suspended")
		return false
	case v.Paused() != "":
		d.State, d.Runs.State = stateSuspended, reconcile.RunsSuspended
		d.AddFact("Next run", "none, as %s", v.Paused())
		return false
	case run.Start.IsZero():
		d.Runs.State = reconcile.RunsSuspended
		d.AddFact("Next run", "none, as the window of an invalid policy is closed")
		return false
	case !run.IsDue(v.now): // It is described below.
	case v.missedStartingDeadline(timetable, run):
		d.Warn("MissedSchedule",
			fmt.Sprintf("The run of %s could not start within startingDeadlineSeconds, and is left out", scheduled),
			"Raise or remove spec.startingDeadlineSeconds to have such a run start late.")
		d.Runs.State, run = reconcile.RunsMissed, timetable.NextRun(run.Scheduled, v.now)
	case len(jobs.active) > 0 && spec.ConcurrencyPolicy != apis.Replace:
		d.Runs.NextRun = run.Start
		d.AddFact("Next run", "that of %s, once %s has finished", scheduled, jobs.active[0].Name)
		return false
	default:
		d.AddFact("Next run", "that of %s, which is due and has no Job", scheduled)
		d.Runs.NextRun = run.Start
		if run.IsDue(v.now.Add(-v.cacheAge)) {
			d.State, d.Runs.State = stateMissed, reconcile.RunsMissed
		}
		return true
	}
	d.Runs.NextRun = run.Start
	d.AddFact("Next run", "%s", timetable.Describe(run))
	return false
}
