package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/lastrun"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/settings"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// statusChange has the Job's resourceVersion as its precondition, so it can neither change a Job that has finished nor
// reach a new Job of the same name.
func (c *Controller) statusChange(v view, status apis.JobStatus) reconcile.Change {
	change := c.op.Job.Change(decision.Patch, v.job, "status: "+status.Conditions[0].Reason, status.Message)
	change.Subresource = "status"
	change.Set(status, "status")
	return change
}

// writeStatus adds the change that records how an attempt ended.
func (c *Controller) writeStatus(d *reconcile.Decision, v view, status apis.JobStatus) {
	change := c.statusChange(v, status)
	if v.attempts.unwritten != nil && change.ResourceVersion == v.attempts.versionBeforeStart {
		change.ResourceVersion = v.attempts.versionAfterStart // The cache has not observed our own write yet.
	}
	if v.attempts.unwritten == nil && v.job.Whole.Spec.Target.PersistentVolumeClaim != "" {
		// No provider was called, so the failure rests on the caches alone.
		change.Confirm = []caches.Input{c.pvcs.Input(v.job.Target(), v.PVC)}
		if v.PVC != nil && v.PVC.Bound && v.PVC.Volume != "" {
			change.Confirm = append(change.Confirm, c.pvs.Input(v.PVC.Volume, v.PV))
		}
	}
	change.Done = func(_ context.Context, err error) {
		if err == nil {
			c.attempts.update(v.job, func(a *attempts) { a.unwritten = nil })
			c.count(status)
		}
	}
	d.Changes = append(d.Changes, change)
	if status.Result == apis.Failed {
		d.Report = func(int) []reconcile.Event { return c.failureEvents(v, status) }
	}
}

func (c *Controller) count(status apis.JobStatus) {
	if status.Result != "" {
		c.env.Metrics.Jobs.WithLabelValues(c.op.Name, string(status.Result)).Inc()
	}
	if status.Result == apis.Succeeded && status.ReclaimedSpace != nil {
		c.env.Metrics.ReclaimedBytes.Add(max(status.ReclaimedSpace.AsApproximateFloat64(), 0))
	}
}

func (c *Controller) failureEvents(v view, status apis.JobStatus) []reconcile.Event {
	failed := c.op.FailureOf(v.job.Name, status.Message)
	events := []reconcile.Event{{On: c.op.Job.Ref(v.job), Finding: failed}}
	if v.PVC != nil {
		events = append(events, reconcile.Event{On: reconcile.PVCKind().Ref(v.PVC), Finding: failed})
	}
	return events
}

// startAttempt adds the change that calls the provider. timeout is for a Job for which neither it nor a policy has one.
func (c *Controller) startAttempt(d *reconcile.Decision, v view, timeout time.Duration) {
	job := v.job.Whole
	timeout = cmp.Or(v.PolicyTimeout, timeout)
	if seconds := job.Spec.Timeout; seconds != nil {
		timeout = time.Duration(min(*seconds, int64(settings.MaxTimeout/time.Second))) * time.Second
	}

	summary := fmt.Sprintf("%s of %s by provider %s", c.op.Title, v.PV.Name, v.provider)
	change := c.op.Job.Change(decision.Run, v.job, summary, "the Job has no result yet")
	// The PVC also stands for its PV: Kubernetes changes the PVC's phase if the PV is deleted or bound elsewhere.
	change.Confirm = []caches.Input{c.pvcs.Input(v.PVC.Key, v.PVC), c.jobs.Input(v.job.Key, v.job).Precondition()}
	change.AlsoConfirm(v.deletion.Sources...)
	if v.node == "" {
		change.Verify = func(ctx context.Context) error { return c.verifyDetached(ctx, v) }
	}
	v.ConfirmPolicies(&change)
	change.NotAfter = v.windowCloses()
	started := statusAtStart(job, v.now)
	change.Operation = &reconcile.Operation{
		Start: c.statusChange(v, started).Change,
		Started: func(resourceVersion string) {
			c.attempts.update(v.job, func(a *attempts) {
				a.versionBeforeStart, a.versionAfterStart = v.job.ResourceVersion, resourceVersion
			})
		},
		State: stateRunning,
		Call: reconcile.Call{
			Limits: c.limits(v),
			Do:     func(ctx context.Context) { c.attempt(ctx, v, started, timeout) },
		},
	}
	d.Changes = append(d.Changes, change)
}

// verifyDetached keeps a provider from skipping its work on the node, and reporting success. The opposite mistake needs
// no check, as a call to a node that does not have the volume fails and is retried.
func (c *Controller) verifyDetached(ctx context.Context, v view) error {
	live, err := c.env.Caches.ReadAttachments(ctx, v.PV.Name, max(v.PVC.Received, v.PV.Received))
	if err == nil && attachedNode(live) != "" {
		return fmt.Errorf("confirming that %s is not attached: %w", v.PV.Name, caches.ErrStale)
	}
	return err
}

// limits are the same for both operations, so that only one at a time works on a volume.
func (c *Controller) limits(v view) []reconcile.Limit {
	limits := []reconcile.Limit{
		{Scope: "operations of provider", Name: v.provider, Max: c.env.Config.Job.MaxPerProvider},
		{Scope: "operations on volume", Name: v.PV.Name, Max: 1},
	}
	if v.node != "" {
		onNode := reconcile.Limit{Scope: "operations on node", Name: v.node, Max: c.env.Config.Job.MaxPerNode}
		limits = append(limits, onNode)
	}
	return limits
}

// attempt calls the provider, and leaves the resulting status for the next decision to write.
func (c *Controller) attempt(ctx context.Context, v view, started apis.JobStatus, timeout time.Duration) {
	inFlight := c.env.Metrics.JobsInFlight.WithLabelValues(v.provider)
	inFlight.Inc()
	defer inFlight.Dec()

	result, err := c.op.Call(ctx, c.providers, pluginsdk.Operation{
		Volume:    v.PV.Whole(),
		RequestID: string(v.job.UID),
		Attempt:   int(started.Retries),
		NodeName:  v.node,
		Timeout:   timeout,
	})
	switch {
	case err != nil && errors.Is(ctx.Err(), context.Canceled):
		return // We stopped the attempt, so it is not the Job's failure.
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("its timeout of %s ran out: %w", timeout, err)
	}
	if err == nil && result.SkippedCall != "" {
		c.env.Metrics.SkippedCalls.WithLabelValues(v.provider, result.SkippedCall).Inc()
	}
	now := c.env.Clock.Now()
	status := statusAfter(c.op, v.job.Whole, started, outcome{result: result, err: err, at: now})
	if err == nil {
		logSuccess(ctx, c.op, v.job, v.PV)
		c.unrecorded.Add(v.job.Key, lastrun.Entry{
			PV:            v.PV,
			Record:        lastrun.Record{LastSuccess: now},
			Reason:        succeeded,
			RequiredUntil: now.Add(maxRecordWait),
		})
	}
	c.attempts.update(v.job, func(a *attempts) {
		a.unwritten = &status
		a.notBefore = now.Add(pluginsdk.RetryAfter(err))
	})
}
