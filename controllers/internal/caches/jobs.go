package caches

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
)

// ByParent has a CronJob or a Job under OwnedBy its controller. A CronJob without one is under the key of the claim
// that it targets.
const ByParent = "parent"

// OwnedBy is the value in ByParent of an owner's children. An ownerReference means nothing across namespaces.
func OwnedBy(namespace string, owner types.UID) string { return namespace + "#" + string(owner) }

// CronJob is the record of a CronJob of either operation.
type CronJob struct {
	Meta
	Controller Owner
	// Owners are the ownerReferences of one that has no controller.
	Owners []metav1.OwnerReference
	// Annotations are only ours.
	Labels, Annotations Pairs
	Spec                apis.CronJobSpec
	// Active is the name of the Job in the status.
	Active                    string
	LastSchedule, LastSuccess Seconds
	// AddonsWrites are the managedFields of csi-addons, without the fields.
	AddonsWrites []metav1.ManagedFieldsEntry
}

// CronJobOf returns a CronJob's record, and leaves the object unfit for other use.
func CronJobOf(obj *apis.CronJob) *CronJob {
	cronJob := &CronJob{
		Meta: metaOf(obj), Controller: controllerOf(obj), Labels: PairsOf(obj.Labels), Annotations: intern(ourAnnotations(obj)), Spec: obj.Spec,
		LastSchedule: secondsOf(obj.Status.LastScheduleTime), LastSuccess: secondsOf(obj.Status.LastSuccessfulTime),
	}
	if cronJob.Controller.UID == "" {
		cronJob.Owners = obj.OwnerReferences
	}
	if obj.Status.Active != nil {
		cronJob.Active = obj.Status.Active.Name
	}
	for _, entry := range obj.ManagedFields {
		if entry.FieldsV1 = nil; entry.Manager == csiAddonsManager {
			cronJob.AddonsWrites = append(cronJob.AddonsWrites, entry)
		}
	}
	return cronJob
}

// Target returns the key of the claim in the template.
func (c *CronJob) Target() string {
	return KeyOf(c.Namespace, c.Spec.JobTemplate.Spec.Target.PersistentVolumeClaim)
}

// CronJobs returns the CronJobs of one resource, indexed ByParent.
func (s *Set) CronJobs(resource string) *Cache[*CronJob] {
	return of(s, spec[*apis.CronJob, *CronJob]{
		resource: schema.GroupResource{Group: apis.Group, Resource: resource},
		source:   custom[apis.CronJob](s.addons, resource),
		example:  &apis.CronJob{},
		reduce:   CronJobOf,
		indexes: map[string]func(*CronJob) string{ByParent: func(cronJob *CronJob) string {
			if cronJob.Controller.UID == "" {
				return cronJob.Target()
			}
			return OwnedBy(cronJob.Namespace, cronJob.Controller.UID)
		}},
	})
}

// Job is the record of a Job of either operation.
type Job struct {
	Meta
	Controller Owner
	// Annotations are only ours.
	Annotations Pairs
	Result      apis.Result
	Completed   Seconds
	// Whole is nil once there is a result, except in a snapshot. Most Jobs are history.
	Whole *apis.Job
}

// Jobs returns the Jobs of one resource, indexed ByParent.
func (s *Set) Jobs(resource string) *Cache[*Job] {
	return of(s, spec[*apis.Job, *Job]{
		resource: schema.GroupResource{Group: apis.Group, Resource: resource},
		source:   custom[apis.Job](s.addons, resource),
		example:  &apis.Job{},
		reduce: func(obj *apis.Job) *Job {
			job := &Job{
				Meta: metaOf(obj), Controller: controllerOf(obj), Annotations: intern(ourAnnotations(obj)),
				Result: intern(obj.Status.Result), Completed: secondsOf(obj.Status.CompletionTime),
			}
			if job.Result == "" || s.options.Snapshot {
				trimMeta(&obj.ObjectMeta)
				job.Whole, obj.Labels = obj, nil
			}
			return job
		},
		indexes: map[string]func(*Job) string{ByParent: func(job *Job) string { return OwnedBy(job.Namespace, job.Controller.UID) }},
	})
}

// IsCurrent asks the API server whether a CronJob or Job is still at the cache's version.
func (s *Set) IsCurrent(ctx context.Context, resource string, cached Identity) (bool, error) {
	live, err := s.metadata.Resource(schema.GroupVersionResource{Group: apis.Group, Version: apis.Version, Resource: resource}).
		Namespace(cached.GetNamespace()).Get(ctx, cached.GetName(), metav1.GetOptions{})
	return err == nil && live.ResourceVersion == cached.GetResourceVersion(), err
}
