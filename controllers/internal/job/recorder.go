package job

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/lastrun"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

// RecorderName is the Recorder's name in logs, metrics and plans.
const RecorderName = "record"

const succeeded = "a Job has succeeded"

// logSuccess leaves the line that an auditor looks for.
func logSuccess(ctx context.Context, op operation.Operation, job *operation.Job, pv *caches.PV) {
	klog.FromContext(ctx).Info("Operation succeeded",
		"operation", op.Name, "pv", pv.Name, "volumeHandle", pv.Handle, "pvc", pv.PVC, "job", klog.KObj(job))
}

// Recorder writes the record on the PV for Jobs that another program runs, from their status.
type Recorder struct {
	env      *reconcile.Env
	op       operation.Operation
	records  lastrun.Keys
	policies *policy.Watcher
	jobs     *caches.Cache[*operation.Job]
}

// NewRecorder returns a Recorder. It sees the volumes that policies does.
func NewRecorder(env *reconcile.Env, op operation.Operation, policies *policy.Watcher) *Recorder {
	return &Recorder{env: env, op: op, records: lastrun.KeysOf(op.Name), policies: policies, jobs: op.Jobs(env.Caches)}
}

// Sync waits for the CRD, and then for the volumes.
func (r *Recorder) Sync(ctx context.Context) error {
	if err := caches.Sync(ctx, r.jobs); err != nil {
		return err
	}
	return r.policies.SyncWithVolumes(ctx)
}

// Watch enqueues a Job when it succeeds.
func (r *Recorder) Watch(ctx context.Context, enqueue reconcile.Enqueue) {
	r.jobs.OnChange(ctx, func(_, after *operation.Job) {
		if after != nil && after.Result == apis.Succeeded {
			enqueue(after.Key, reconcile.High)
		}
	})
}

// Keys returns those of the last Job that succeeded for each PVC. Without job.external it returns none, so that an
// upgrade writes nothing.
func (r *Recorder) Keys() (keys []string) {
	if !r.env.Config.Job.External {
		return nil
	}
	last := map[string]*operation.Job{}
	for _, job := range r.jobs.List() {
		pvc := caches.KeyOf(job.Namespace, job.PVC)
		if job.Result == apis.Succeeded && (last[pvc] == nil || job.Completed > last[pvc].Completed) {
			last[pvc] = job
		}
	}
	for _, job := range last {
		keys = append(keys, job.Key)
	}
	return keys
}

// Decide records a Job's success, unless its PV has a later one.
func (r *Recorder) Decide(_ context.Context, key string) (reconcile.Decision, error) {
	job := r.jobs.Get(key)
	if job == nil || job.Result != apis.Succeeded {
		return reconcile.Decision{}, nil
	}
	v, now := r.policies.Volume(caches.KeyOf(job.Namespace, job.PVC)), r.env.Clock.Now()
	pv := v.OwnPV()
	if !isNewSuccess(job, v, r.records.Read(pv, now).LastSuccess, now) {
		return reconcile.Decision{}, nil
	}
	change := r.records.Write(pv, lastrun.Record{LastSuccess: job.Completed.Time()}, succeeded)
	change.ResourceVersion = pv.ResourceVersion // Two Jobs of one volume may be decided in either order.
	change.Done = func(ctx context.Context, err error) {
		if err == nil {
			logSuccess(ctx, r.op, job, pv)
		}
	}
	return reconcile.Decision{Object: r.op.Job.Ref(job), Changes: []reconcile.Change{change}}, nil
}

// isNewSuccess reports whether a Job that has succeeded ran on this very volume, and after the recorded success.
func isNewSuccess(job *operation.Job, v policy.Volume, recorded, now time.Time) bool {
	if v.OwnPV() == nil {
		return false
	}
	// A Job that ended before it, the PVC or the PV was created is from a backup, or ran on an earlier volume.
	if job.Completed < max(job.Created, v.PVC.Created, v.PV.Created) {
		return false
	}
	completed := job.Completed.Time()
	return completed.After(recorded) && !completed.After(now.Add(timing.ClockSkew))
}
