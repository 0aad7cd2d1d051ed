package job

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// newJobGracePeriod is how long a new Job waits for the objects that it names, which may be applied just after it.
const newJobGracePeriod = 5 * time.Second

const (
	stateWaiting    = "waiting"
	stateRunning    = "running"
	stateBackingOff = "backing_off"
	stateOrphaned   = "orphaned"
	stateInvalid    = "invalid"
	stateSuspended  = "suspended"
)

// view is all that a decision rests on. An object that does not exist is nil.
type view struct {
	job *operation.Job
	// cronJob is the one that the Job belongs to, and deletion says whether that is about to be deleted.
	cronJob  *operation.CronJob
	deletion operation.PendingDeletion
	// Effect has the Job's PVC and its PV too.
	policy.Effect
	// node is where the volume is attached, or empty.
	node              string
	provider          string
	providerKnown     bool
	unsupportedHint   string
	attempts          attempts
	providerGraceEnds time.Time
	// providerUnchecked says that this is a plan, which lacks a provider that the cluster's manager may have.
	providerUnchecked bool
	now               time.Time
}

// step is what happens to a Job next. At most one field is set.
type step struct {
	// run starts an attempt.
	run bool
	// status records how an attempt ended: one that was made, or one that could not be.
	status *apis.JobStatus
}

// decide is the pure function behind the controller, `plan` and `explain`.
func decide(op operation.Operation, v view) (reconcile.Decision, step) {
	d := reconcile.Decision{Object: op.Job.Ref(v.job), State: stateWaiting, Runs: runStatusOf(v.job)}
	switch {
	case v.attempts.unwritten != nil:
		return d, step{status: v.attempts.unwritten}
	case v.job.Unreadable != nil:
		d.State = stateInvalid
		d.Findings = append(d.Findings, operation.UnreadableFinding(v.job.Unreadable))
		return d, step{}
	}
	job := v.job.Whole
	describe(&d, job)
	if job.Status.Result != "" {
		d.State = strings.ToLower(string(job.Status.Result))
		return d, step{}
	}
	// Abs keeps a clock that is far behind the API server's from making the Job wait for ever.
	newJobGraceLeft := newJobGracePeriod - v.now.Sub(job.CreationTimestamp.Time).Abs()

	if v.job.RestoredWithoutStatus {
		next := refuseRestored(&d, v)
		return d, next
	}
	if v.isScheduled() && !hasLiveCronJob(v) {
		d.State, d.Runs.State = stateOrphaned, 0
		if newJobGraceLeft > 0 {
			d.RecheckAfter = newJobGraceLeft
			return d, step{}
		}
		d.Warn("JobNotRun",
			"The Job is marked as scheduled, but no CronJob of its PVC owns it. If restored, it may have run already",
			"Delete it. To have it run, remove its annotation "+operation.ScheduledAt+".")
		return d, step{}
	}
	if isHeldByPolicy(&d, op, v) {
		return d, step{}
	}
	if v.deletion.Reason != "" {
		d.AddFact("Waiting", "its CronJob is about to be deleted, as %s", v.deletion.Reason)
		d.RecheckAfter = operation.DeletionRecheck
		return d, step{}
	}
	if backoff := max(nextAttempt(job).Sub(v.now), v.attempts.notBefore.Sub(v.now)); backoff > 0 {
		d.State, d.RecheckAfter = stateBackingOff, backoff
		return d, step{}
	}

	cannotRun := checkTarget(v)
	switch {
	case cannotRun != nil && newJobGraceLeft > 0 && job.Status.StartTime == nil:
		d.RecheckAfter = newJobGraceLeft
		return d, step{}
	case cannotRun != nil:
	case v.providerUnchecked:
		d.AddFact("Waiting", "it was not checked whether a provider supports %s", v.PV.Source)
		return d, step{}
	case !v.providerKnown && v.now.Before(v.providerGraceEnds):
		d.RecheckAfter = v.providerGraceEnds.Sub(v.now)
		return d, step{}
	case !v.providerKnown:
		cannotRun = pluginsdk.Errorf(pluginsdk.Unavailable,
			"it is not known yet which provider supports %s: a provider is down or not synced", v.PV.Source)
	case v.provider == "":
		cannotRun = pluginsdk.Errorf(pluginsdk.Unsupported,
			"no provider supports %s for %s; %s", op.Title, v.PV.Source, v.unsupportedHint)
	default:
		return d, step{run: true}
	}
	outcome := outcome{err: cannotRun, at: v.now}
	return d, step{status: new(statusAfter(op, job, statusAtStart(job, v.now), outcome))}
}

// refuseRestored says in the status, which `kubectl get` shows, that a Job from a backup is not run.
func refuseRestored(d *reconcile.Decision, v view) step {
	const reason, message = "JobNotRun", "The Job was restored without its status, so it may have run already"
	d.State = stateOrphaned
	d.Warn(reason, message, "Delete it. To have it run, remove its label "+caches.VeleroRestoreLabel+
		", and any annotation "+operation.ScheduledAt+".")
	if meta.IsStatusConditionTrue(v.job.Whole.Status.Conditions, conditionNotRun) {
		return step{}
	}
	status := &apis.JobStatus{}
	status.Message = reason + ": " + message + "."
	status.Conditions = condition(conditionNotRun, metav1.ConditionTrue, reason, v.now)
	return step{status: status}
}

// isHeldByPolicy reports whether a Job must wait for a suspension to end, or for a window to open. Waiting writes
// nothing.
func isHeldByPolicy(d *reconcile.Decision, op operation.Operation, v view) bool {
	if why := v.Paused(); why != "" {
		d.State = stateSuspended
		d.AddFact("Waiting", "%s", why)
		if !v.isScheduled() && v.SuspendedBy != nil {
			d.Warn("JobSuspended", fmt.Sprintf("The Job waits, as %s suspends %s", v.SuspendedBy, op.Title),
				"It runs once an admin has cleared suspend there.")
		}
		return true
	}
	if opens := v.Window.NextOpen(v.now); v.isScheduled() && !opens.Equal(v.now) {
		d.AddFact("Waiting", "for the window: %s", v.Window.Describe(v.now))
		d.RecheckAfter = timing.Until(v.now, opens)
		return true
	}
	return false
}

// isScheduled reports whether the Job is marked as the run of a CronJob. Only such a Job keeps to a window.
func (v view) isScheduled() bool { return v.job.Annotations.Has(operation.ScheduledAt) }

// windowCloses returns the zero time for a Job that has no window.
func (v view) windowCloses() time.Time {
	if !v.isScheduled() {
		return time.Time{}
	}
	return v.Window.NextClose(v.now)
}

func hasLiveCronJob(v view) bool { return v.cronJob != nil && !v.cronJob.Deleting }

// checkTarget limits a Job to a PVC in its own namespace whose PV points back to it. The PVC alone is not enough,
// because a tenant may name any PV in it.
func checkTarget(v view) error {
	var problem string
	switch name := v.job.Whole.Spec.Target.PersistentVolumeClaim; {
	case name == "":
		problem = "spec.target.persistentVolumeClaim is empty"
	case v.PVC == nil:
		problem = fmt.Sprintf("PersistentVolumeClaim %.253q does not exist in namespace %s", name, v.job.Namespace)
	case !v.PVC.Bound:
		problem = fmt.Sprintf("PersistentVolumeClaim %q is not bound", name)
	case v.PV == nil:
		problem = fmt.Sprintf("PersistentVolume %q, of the PVC %q, does not exist", v.PVC.Volume, name)
	case v.PV.PVCUID != v.PVC.UID:
		problem = fmt.Sprintf("PersistentVolume %q is not bound to the PVC %q: its claimRef does not point back to it",
			v.PV.Name, name)
	default:
		return nil
	}
	return pluginsdk.Errorf(pluginsdk.InvalidVolume, "%s", problem)
}

// attachedNode picks the same node each time, where there are several.
func attachedNode(attachments []*caches.Attachment) string {
	var nodes []string
	for _, attachment := range attachments {
		if attachment.Attached && !attachment.Deleting {
			nodes = append(nodes, attachment.Node)
		}
	}
	if len(nodes) == 0 {
		return ""
	}
	return slices.Min(nodes)
}

func describe(d *reconcile.Decision, job *apis.Job) {
	status := job.Status
	if status.CompletionTime != nil {
		d.AddFact("Ended", "%s", status.CompletionTime.UTC().Format(time.RFC3339))
	}
	if status.Retries > 0 {
		d.AddFact("Retries", "%d of %d", status.Retries, cmp.Or(job.Spec.BackOffLimit, defaultBackOffLimit))
	}
	if status.ReclaimedSpace != nil {
		d.AddFact("Reclaimed", "%s", status.ReclaimedSpace)
	}
	if status.Message != "" {
		d.AddFact("Message", "%s", status.Message)
	}
}
