package cronjob

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
)

// creationSkew is how far the API server's clock may be behind ours for a Job of ours to be recognized. Past it, a
// manager that is killed between a Job's creation and the status repeats that run.
const creationSkew = 2 * time.Second

// jobGroups are a CronJob's Jobs by their result, the newest last.
type jobGroups struct{ active, succeeded, failed []*operation.Job }

func groupJobs(jobs []*operation.Job) (groups jobGroups) {
	for _, job := range slices.SortedFunc(slices.Values(jobs), operation.CompareJobsByAge) {
		switch {
		case job.Deleting || neverRuns(job): // It is not history, and must not hold up later runs.
		case job.Result == apis.Succeeded:
			groups.succeeded = append(groups.succeeded, job)
		case job.Result != "":
			groups.failed = append(groups.failed, job)
		default:
			groups.active = append(groups.active, job)
		}
	}
	return groups
}

// neverRuns reports whether a Job has no result, and will not get one as it is.
func neverRuns(job *operation.Job) bool {
	return job.Result == "" && (job.Deleting || job.Unreadable != nil || job.RestoredWithoutStatus)
}

// isRunOf reports whether a Job is the run of a scheduled time. Its annotation alone is no proof: a Job that was
// created before that time, or that never runs, may be a forgery, which must not take the place of the run.
func isRunOf(job *operation.Job, scheduled time.Time) bool {
	annotated := timing.Parse(job.Annotations.Get(operation.ScheduledAt), job.Created.Time().Add(creationSkew))
	return !annotated.IsZero() && annotated.Equal(scheduled) && !neverRuns(job)
}

// jobName avoids the names that someone else's Jobs have taken.
func jobName(v view, scheduled time.Time) string {
	name := reconcile.RunName(v.cronJob.Name, scheduled, "")
	for attempt := 0; ; attempt++ {
		// Our own Job may have arrived since the view was made. Creating it again then fails, as it should.
		if other := v.jobNamed(name); other == nil || (other.BelongsTo(v.cronJob) && isRunOf(other, scheduled)) {
			return name
		}
		name = reconcile.RunName(v.cronJob.Name, scheduled, fmt.Sprint(attempt))
	}
}

func (r rules) confirmCronJob(v view) []caches.Input {
	return []caches.Input{v.cronJob.Input(r.op.CronJob.GroupVersionResource())}
}

// cleanUpHistory deletes the finished Jobs beyond the limits.
func (r rules) cleanUpHistory(d *reconcile.Decision, v view, jobs jobGroups, observed status) {
	stored := storedStatus(v.cronJob)
	// Until the status has a Job's times, the Job is the only proof of its run. Writing the status brings the CronJob
	// back here.
	isOnlyProof := func(job *operation.Job) bool {
		return job.Name == stored.active ||
			(isRunOf(job, observed.lastSchedule) && !stored.lastSchedule.Equal(observed.lastSchedule)) ||
			(job.Completed.Time().Equal(observed.lastSuccess) && !stored.lastSuccess.Equal(observed.lastSuccess))
	}
	cleanUp := func(finished []*operation.Job, limit int32, field string) {
		for _, job := range finished[:max(0, len(finished)-int(max(limit, 0)))] {
			if isOnlyProof(job) {
				continue
			}
			reason := fmt.Sprintf("%s is %d", field, limit)
			change := r.op.Job.Change(decision.Delete, job, "delete the finished Job", reason)
			change.Confirm, change.Independent = r.confirmCronJob(v), true
			v.ConfirmPolicies(&change)
			d.Changes = append(d.Changes, change)
		}
	}
	cleanUp(jobs.succeeded, ptr.Deref(v.cronJob.Spec.SuccessfulJobsHistoryLimit, 3), "successfulJobsHistoryLimit")
	cleanUp(jobs.failed, ptr.Deref(v.cronJob.Spec.FailedJobsHistoryLimit, 1), "failedJobsHistoryLimit")
}

// createJob replaces the active Jobs, if there are any, with one for a scheduled time. It returns the new Job's name.
// If the window closes after the deletions, the new Job is left for the next opening.
func (r rules) createJob(
	d *reconcile.Decision, v view, jobs jobGroups, scheduled time.Time, labels, annotations map[string]string,
	sources []caches.Input,
) string {
	cronJob, windowCloses := v.cronJob, v.Window.NextClose(v.now)
	for _, job := range jobs.active {
		const reason = "the next run is due, and concurrencyPolicy is Replace"
		change := r.op.Job.Change(decision.Delete, job, "delete the unfinished Job", reason)
		change.Confirm, change.NotAfter = r.confirmCronJob(v), windowCloses
		v.ConfirmPolicies(&change)
		d.Changes = append(d.Changes, change)
	}

	annotations[operation.ScheduledAt] = timing.Timestamp(scheduled).String()
	job := &apis.Job{
		TypeMeta: metav1.TypeMeta{APIVersion: r.op.Job.GroupVersion().String(), Kind: r.op.Job.Kind},
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   cronJob.Namespace,
			Name:        jobName(v, scheduled),
			Labels:      labels,
			Annotations: annotations,
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: r.op.CronJob.GroupVersion().String(),
				Kind:       r.op.CronJob.Kind,
				Name:       cronJob.Name,
				UID:        cronJob.UID,
				Controller: new(true),
			}},
		},
		Spec: cronJob.Spec.JobTemplate.Spec,
	}
	summary := r.op.Title + " of " + job.Spec.Target.PersistentVolumeClaim
	reason := fmt.Sprintf("the run of %s is due", timing.Timestamp(scheduled))
	change := r.op.Job.Change(decision.Create, job, summary, reason)
	change.New, change.NotAfter = job, windowCloses
	// A create has no precondition, and a Job's name prevents a duplicate only while that Job exists. So the CronJob
	// must really be as the cache has it: not suspended, with no active Job, and with this run not yet made.
	change.Confirm = append(r.confirmCronJob(v), v.missingJob...)
	change.AlsoConfirm(sources...)
	v.ConfirmPolicies(&change)
	d.Changes = append(d.Changes, change)
	return job.Name
}

// jobMetadata returns the CronJob's labels after the filter, overlaid with the template's, and the template's
// annotations.
func (r rules) jobMetadata(d *reconcile.Decision, cronJob *operation.CronJob) (labels, annotations map[string]string) {
	passed, leftOut := r.filter.Apply(cronJob.Labels.Map())
	for _, key := range slices.Sorted(maps.Keys(leftOut)) {
		d.AddFact("Label left out", "%s: %s", key, leftOut[key])
	}
	var reserved []string
	overlay := func(base, template map[string]string) map[string]string {
		all := map[string]string{}
		maps.Copy(all, base)
		for key, value := range template {
			if labelfilter.Reserved(key) || key == caches.VeleroRestoreLabel {
				reserved = append(reserved, key)
			} else {
				all[key] = value
			}
		}
		return all
	}
	template := cronJob.Spec.JobTemplate.Metadata
	labels, annotations = overlay(passed, template.Labels), overlay(nil, template.Annotations)
	if len(reserved) > 0 {
		slices.Sort(reserved)
		d.Warn("ReservedKey",
			fmt.Sprintf("Jobs do not get %.500s: keys under volume-manager.io are reserved, and so is %s",
				strings.Join(reserved, ", "), caches.VeleroRestoreLabel),
			"Remove them from spec.jobTemplate.metadata.")
	}
	return labels, annotations
}
