package operation

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// CSIAddonsManager is the field manager of csi-addons' own controller manager.
const CSIAddonsManager = "csi-addons-manager"

// The indexes of CronJobs and Jobs.
const (
	// ByParent has an object under OwnedBy its controller. A CronJob whose controller is not a PVC is under the key of
	// the PVC that it targets.
	ByParent = "parent"
	// ByTarget has a Job that is kept whole under the key of the PVC that it targets.
	ByTarget = "target"
)

// OwnedBy is the value in ByParent of an owner's children. An ownerReference means nothing across namespaces.
func OwnedBy(namespace string, owner types.UID) string { return namespace + "#" + string(owner) }

// IsOurAnnotation reports whether a controller may read an annotation, if only to say that it is misspelt. The caches
// drop all others.
func IsOurAnnotation(key string) bool {
	return strings.Contains(key, "addon") || strings.Contains(key, "volume-manager.io/") ||
		strings.Contains(key, "reclaim") || strings.Contains(key, "rotation") || strings.HasPrefix(key, "snapshot")
}

// CronJob is the record of a CronJob of either operation.
type CronJob struct {
	caches.Meta
	Controller caches.Owner
	// Owners are the ownerReferences of one that has no controller.
	Owners              []metav1.OwnerReference
	Labels, Annotations caches.Pairs
	Spec                apis.CronJobSpec
	// Active is the name of the Job in the status.
	Active                    string
	LastSchedule, LastSuccess caches.Seconds
	// CSIAddonsWrites are the managedFields entries of csi-addons, without their fields.
	CSIAddonsWrites []metav1.ManagedFieldsEntry
	// Unreadable says why the spec or the status could not be decoded. It is nil for a sound object.
	Unreadable error
}

// CronJobOf returns a CronJob's record.
func CronJobOf(obj *apis.CronJob) *CronJob {
	cronJob := &CronJob{
		Meta:         caches.MetaOf(obj),
		Controller:   caches.ControllerOf(obj),
		Labels:       caches.PairsOf(obj.Labels),
		Annotations:  caches.Intern(caches.SelectPairs(obj.Annotations, IsOurAnnotation)),
		Spec:         obj.Spec,
		LastSchedule: caches.SecondsOf(obj.Status.LastScheduleTime),
		LastSuccess:  caches.SecondsOf(obj.Status.LastSuccessfulTime),
	}
	cronJob.Spec.Schedule = caches.Intern(obj.Spec.Schedule)
	cronJob.Spec.ConcurrencyPolicy = caches.Intern(obj.Spec.ConcurrencyPolicy)
	if cronJob.Controller.UID == "" {
		cronJob.Owners = obj.OwnerReferences
	}
	if obj.Status.Active != nil {
		cronJob.Active = obj.Status.Active.Name
	}
	for _, entry := range obj.ManagedFields {
		if entry.Manager == CSIAddonsManager {
			entry.FieldsV1 = nil
			cronJob.CSIAddonsWrites = append(cronJob.CSIAddonsWrites, entry)
		}
	}
	return cronJob
}

// Target returns the key of the PVC in the template.
func (c *CronJob) Target() string {
	return caches.KeyOf(c.Namespace, c.Spec.JobTemplate.Spec.Target.PersistentVolumeClaim)
}

// IsExcluded reports whether a user has taken a PVC's CronJob over, so that no source of schedules counts.
func (o Operation) IsExcluded(cronJob *CronJob) bool {
	state, hasState := cronJob.Annotations.Lookup(State)
	return cronJob.Annotations.Has(o.Annotation("exclude")) || (hasState && state != Managed)
}

// IsOwnedByAPVC reports whether the CronJob's controller is a PVC.
func (c *CronJob) IsOwnedByAPVC() bool { return c.Controller.Kind == reconcile.PVCKind().Kind }

// CronJobsTargeting returns the CronJobs that run on a PVC, whoever made them.
func CronJobsTargeting(cronJobs *caches.Cache[*CronJob], pvc *caches.PVC) []*CronJob {
	all := append(cronJobs.By(ByParent, pvc.Key), cronJobs.By(ByParent, OwnedBy(pvc.Namespace, pvc.UID))...)
	return slices.DeleteFunc(all, func(cronJob *CronJob) bool {
		return cronJob.Deleting || cronJob.Spec.JobTemplate.Spec.Target.PersistentVolumeClaim != pvc.Name
	})
}

// CronJobs returns the operation's CronJobs, indexed ByParent.
func (o Operation) CronJobs(set *caches.Set) *caches.Cache[*CronJob] {
	decode := func(data []byte) *CronJob {
		obj, err := decodeCronJob(data)
		cronJob := CronJobOf(obj)
		cronJob.Unreadable = err
		return cronJob
	}
	return caches.CustomResources(set, o.CronJob.GroupVersionResource(), decode, caches.Indexes[*CronJob]{
		ByParent: func(cronJob *CronJob) string {
			if !cronJob.IsOwnedByAPVC() {
				return cronJob.Target()
			}
			return OwnedBy(cronJob.Namespace, cronJob.Controller.UID)
		},
	})
}

// Job is the record of a Job of either operation.
type Job struct {
	caches.Meta
	Controller  caches.Owner
	Annotations caches.Pairs
	// PVC is the name of its target.
	PVC       string
	Result    apis.Result
	Completed caches.Seconds
	// RestoredWithoutStatus says that it came from a backup, which does not tell whether it has run already.
	RestoredWithoutStatus bool
	// Whole is nil once there is a result: most Jobs are history, and the benchmark's steady state cannot afford to
	// keep them whole. A snapshot keeps those that failed, and a snapshot of one namespace keeps all.
	Whole *apis.Job
	// Unreadable says why the spec or the status could not be decoded. It is nil for a sound object.
	Unreadable error
}

// JobOf returns a Job's record, which keeps the object.
func JobOf(obj *apis.Job) *Job {
	job := &Job{
		Meta:        caches.MetaOf(obj),
		Controller:  caches.ControllerOf(obj),
		Annotations: caches.Intern(caches.SelectPairs(obj.Annotations, IsOurAnnotation)),
		PVC:         caches.Intern(obj.Spec.Target.PersistentVolumeClaim),
		Result:      caches.Intern(obj.Status.Result),
		Completed:   caches.SecondsOf(obj.Status.CompletionTime),
		Whole:       obj,
	}
	_, restored := obj.Labels[caches.VeleroRestoreLabel]
	job.RestoredWithoutStatus = restored && obj.Status.StartTime == nil && job.Result == ""
	caches.TrimMeta(&obj.ObjectMeta)
	obj.Labels, obj.Annotations = nil, nil
	return job
}

// BelongsTo reports whether a Job counts as a run of a CronJob. Whoever can create a Job can name any owner.
func (j *Job) BelongsTo(cronJob *CronJob) bool {
	return j.Controller.UID == cronJob.UID && j.Controller.Name == cronJob.Name && j.Namespace == cronJob.Namespace &&
		j.PVC == cronJob.Spec.JobTemplate.Spec.Target.PersistentVolumeClaim
}

// RunState says whether a Job is being run, or waits for that. It is 0 for one that has finished or cannot run.
func (j *Job) RunState() reconcile.RunState {
	switch {
	case j.Result != "" || j.Unreadable != nil || j.RestoredWithoutStatus:
		return 0
	case j.Whole.Status.StartTime == nil:
		return reconcile.RunsWaiting
	}
	return reconcile.RunsActive
}

// FailureOf returns the Warning for a Job that has failed.
func (o Operation) FailureOf(job, cause string) decision.Finding {
	return decision.Finding{
		Type:    decision.Warning,
		Reason:  "JobFailed",
		Message: o.Job.Kind + " " + job + " failed",
		Cause:   cause,
		Remedy:  "Fix the cause, and wait for the next run or create a new Job.",
	}
}

// Target returns the key of the Job's PVC, or "" if the record does not have the whole Job.
func (j *Job) Target() string {
	if j.Whole == nil {
		return ""
	}
	return caches.KeyOf(j.Namespace, j.PVC)
}

// Jobs returns the operation's Jobs, indexed ByParent and ByTarget.
func (o Operation) Jobs(set *caches.Set) *caches.Cache[*Job] {
	decode := func(data []byte) *Job {
		obj, err := decodeJob(data)
		job := JobOf(obj)
		job.Unreadable = err
		isWanted := set.Namespace() != "" || (set.IsSnapshot() && job.Result != apis.Succeeded)
		if job.Result != "" && !isWanted {
			job.Whole = nil
		}
		return job
	}
	return caches.CustomResources(set, o.Job.GroupVersionResource(), decode, caches.Indexes[*Job]{
		ByParent: func(job *Job) string { return OwnedBy(job.Namespace, job.Controller.UID) },
		ByTarget: (*Job).Target,
	})
}

// CompareJobsByAge sorts the oldest Job first.
func CompareJobsByAge(a, b *Job) int {
	return cmp.Or(cmp.Compare(a.Created, b.Created), strings.Compare(a.Name, b.Name))
}
