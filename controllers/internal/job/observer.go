package job

import (
	"context"
	"strings"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// observer says what a Job's own status says.
type observer struct {
	reconcile.ExplainsPVCs
	c *Controller
}

// Observer implements [reconcile.Observable].
func (c *Controller) Observer() reconcile.Controller { return observer{c: c} }

func (o observer) Sync(ctx context.Context) error { return caches.Sync(ctx, o.c.jobs) }

func (observer) Watch(context.Context, reconcile.Enqueue) {}

func (o observer) Keys() []string { return o.c.Keys() }

func (o observer) Related(pvc string) []string { return o.c.lastJobs(pvc) }

func (o observer) Decide(_ context.Context, key string) (reconcile.Decision, error) {
	job := o.c.jobs.Get(key)
	if job == nil || job.Deleting || job.Whole == nil {
		return reconcile.Decision{}, nil
	}
	d := reconcile.Decision{Object: o.c.op.Job.Ref(job), Runs: runStatusOf(job)}
	switch {
	case job.Unreadable != nil:
		d.State = stateInvalid
		d.Findings = append(d.Findings, operation.UnreadableFinding(job.Unreadable))
		return d, nil
	case job.Result != "":
		d.State = strings.ToLower(string(job.Result))
	default:
		d.State = d.Runs.State.String()
	}
	describe(&d, job.Whole)
	return d, nil
}

func runStatusOf(job *operation.Job) reconcile.RunStatus {
	return reconcile.RunStatus{Namespace: job.Namespace, PVC: job.PVC, State: job.RunState()}
}
