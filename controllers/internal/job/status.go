package job

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const (
	defaultBackOffLimit    = 6
	defaultDeadlineSeconds = 600

	// conditionRunning is true during an attempt, and false between two. A new leader that finds it true knows that the
	// attempt was interrupted.
	conditionRunning  = "Running"
	conditionComplete = "Complete"
	conditionFailed   = "Failed"
	// conditionCallSkipped is true beside conditionComplete if the driver did not do all of the work.
	conditionCallSkipped = "CallSkipped"
	// conditionNotRun is true for a Job that was restored without its status.
	conditionNotRun = "NotRun"
	// conditionDeadlineExtended follows conditionRunning once a retry has had to wait, as for a slot or a window. Its
	// lastTransitionTime is the start time plus all such waits, and the deadline counts from there. The CRD, which may
	// be that of csi-addons, has no field for it.
	conditionDeadlineExtended = "DeadlineExtended"

	// minWait is the least delay of a retry that counts as waiting. Stored times are rounded down to seconds.
	minWait = 2 * time.Second
)

func deadline(job *apis.Job, status apis.JobStatus) time.Time {
	seconds := cmp.Or(job.Spec.RetryDeadlineSeconds, defaultDeadlineSeconds)
	return deadlineCountsFrom(status).Add(time.Duration(seconds) * time.Second)
}

func deadlineCountsFrom(status apis.JobStatus) time.Time {
	if extended := meta.FindStatusCondition(status.Conditions, conditionDeadlineExtended); extended != nil {
		return extended.LastTransitionTime.Time
	}
	return status.StartTime.Time
}

// withDeadlineFrom adds conditionDeadlineExtended, if the deadline counts from later than the start.
func withDeadlineFrom(status apis.JobStatus, from time.Time) apis.JobStatus {
	if from.After(status.StartTime.Time) {
		extended := condition(conditionDeadlineExtended, metav1.ConditionTrue, "Waited", from)
		extended[0].Message = "Waiting does not count against retryDeadlineSeconds, which counts from this time."
		status.Conditions = append(status.Conditions, extended...)
	}
	return status
}

// nextAttempt returns the end of a Job's backoff: 2 seconds, times 2.5 for each retry, and at the latest its deadline.
func nextAttempt(job *apis.Job) time.Time {
	running := meta.FindStatusCondition(job.Status.Conditions, conditionRunning)
	if running == nil || running.Status != metav1.ConditionFalse || job.Status.StartTime == nil {
		return time.Time{}
	}
	failedAt := running.LastTransitionTime.Time
	seconds := min(2*math.Pow(2.5, float64(job.Status.Retries)), 300)
	next := failedAt.Add(time.Duration(seconds) * time.Second)
	if end := deadline(job, job.Status); next.After(end) && end.After(failedAt) {
		return end
	}
	return next
}

// waitingSince returns since when a Job's next attempt has been due, or the zero time before its first. The time of an
// attempt that was interrupted counts as waiting, since nothing says when it ended.
func waitingSince(job *apis.Job) time.Time {
	running := meta.FindStatusCondition(job.Status.Conditions, conditionRunning)
	if running != nil && running.Status == metav1.ConditionTrue {
		return running.LastTransitionTime.Time
	}
	return nextAttempt(job)
}

func condition(kind string, status metav1.ConditionStatus, reason string, now time.Time) []metav1.Condition {
	return []metav1.Condition{{Type: kind, Status: status, Reason: reason, LastTransitionTime: metav1.NewTime(now)}}
}

// statusAtStart returns a Job's status at the start of an attempt. Repeating an interrupted attempt is not a retry.
func statusAtStart(job *apis.Job, now time.Time) apis.JobStatus {
	status := job.Status
	if meta.IsStatusConditionFalse(status.Conditions, conditionRunning) {
		status.Retries++
	}
	status.StartTime = cmp.Or(status.StartTime, new(metav1.NewTime(now)))
	if meta.IsStatusConditionTrue(status.Conditions, conditionNotRun) {
		status.Message = "The Job is no longer marked as restored."
	}
	from := deadlineCountsFrom(status)
	if due := waitingSince(job); !due.IsZero() && now.Sub(due) >= minWait {
		from = from.Add(now.Sub(due))
	}
	status.Conditions = condition(conditionRunning, metav1.ConditionTrue, "Trying", now)
	return withDeadlineFrom(status, from)
}

// outcome is how an attempt ended.
type outcome struct {
	result pluginsdk.ReclaimResult
	err    error
	at     time.Time
}

// statusAfter returns the status at the end of an attempt. The Job's limits are checked only here, so an attempt that
// our own outage interrupted is always repeated.
func statusAfter(op operation.Operation, job *apis.Job, status apis.JobStatus, o outcome) apis.JobStatus {
	if o.err == nil {
		status.Result, status.CompletionTime = apis.Succeeded, new(metav1.NewTime(o.at))
		status.Message = strings.TrimSpace("The " + op.Title + " succeeded. " + o.result.Message)
		status.Conditions = condition(conditionComplete, metav1.ConditionTrue, "Succeeded", o.at)
		if o.result.SkippedCall != "" {
			skipped := condition(conditionCallSkipped, metav1.ConditionTrue, "Unimplemented", o.at)
			skipped[0].Message = "The driver does not support " + o.result.SkippedCall + " for this volume."
			status.Conditions = append(status.Conditions, skipped...)
		}
		if o.result.BytesFreed != nil {
			status.ReclaimedSpace = resource.NewQuantity(max(*o.result.BytesFreed, 0), resource.BinarySI)
		}
		return status
	}
	var reason, why string
	switch kind := pluginsdk.KindOf(o.err); {
	case kind == pluginsdk.Unsupported:
		reason, why = "Unsupported", "is unsupported"
	case kind == pluginsdk.InvalidVolume:
		reason, why = "InvalidTarget", "cannot be done"
	case status.Retries >= cmp.Or(job.Spec.BackOffLimit, defaultBackOffLimit):
		reason = "BackOffLimitExceeded"
		why = fmt.Sprintf("failed %d times, and backOffLimit is reached", status.Retries+1)
	case !o.at.Before(deadline(job, status)):
		reason, why = "DeadlineExceeded", "failed, and the deadline (retryDeadlineSeconds) has passed"
	default:
		status.Message = "The " + op.Title + " will be retried: " + o.err.Error()
		from := deadlineCountsFrom(status)
		status.Conditions = condition(conditionRunning, metav1.ConditionFalse, "BackingOff", o.at)
		return withDeadlineFrom(status, from)
	}
	status.Result, status.CompletionTime = apis.Failed, new(metav1.NewTime(o.at))
	status.Message = fmt.Sprintf("The %s %s: %v", op.Title, why, o.err)
	status.Conditions = condition(conditionFailed, metav1.ConditionTrue, reason, o.at)
	return status
}
