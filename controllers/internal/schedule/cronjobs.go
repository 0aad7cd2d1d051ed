package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// deletionGracePeriod is for a deploy tool that moves a schedule by removing it from one source just before it adds it
// to another. That should not cost a CronJob its history.
const deletionGracePeriod = time.Second

// isMarked reports whether a CronJob without an owner was a PVC's before a restore. One with no mark is hand-made.
func (r rules) isMarked(cronJob *operation.CronJob) bool {
	return r.op.IsExcluded(cronJob) || cronJob.Annotations.Get(operation.State) == operation.Managed
}

// choose returns the PVC's one CronJob, and the managed ones that duplicate it. An excluded one is preferred, then the
// one that the PVC names, then the oldest.
func (r rules) choose(v view) (kept *operation.CronJob, duplicates []*operation.CronJob) {
	live := slices.DeleteFunc(slices.Clone(v.cronJobs), func(c *operation.CronJob) bool { return c.Deleting })
	if len(live) == 0 {
		return nil, nil
	}
	rank := func(c *operation.CronJob) (rank int) {
		if !r.op.IsExcluded(c) {
			rank += 2
		}
		if c.Name != v.PVC.Annotations.Get(r.keys.cronJob) {
			rank++
		}
		return rank
	}
	slices.SortFunc(live, func(a, b *operation.CronJob) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Created, b.Created), strings.Compare(a.Name, b.Name))
	})
	return live[0], slices.DeleteFunc(live[1:], r.op.IsExcluded)
}

func (r rules) input(cronJob *operation.CronJob) caches.Input {
	return cronJob.Input(r.op.CronJob.GroupVersionResource())
}

// keepOnly deletes a CronJob's duplicates, provided that it still exists, and has the PVC name it.
func (r rules) keepOnly(
	d *reconcile.Decision, v view, kept *operation.CronJob, duplicates []*operation.CronJob, intent string,
) {
	if v.Paused() != "" {
		duplicates = nil
	}
	for _, duplicate := range duplicates {
		change := r.deletion(v, duplicate, "the PVC's one CronJob is "+kept.Name, []caches.Input{r.input(kept)})
		change.Intent = intent
		d.Changes = append(d.Changes, change)
	}
	r.annotatePVC(d, v, kept.Name)
}

// deleteAll deletes the PVC's CronJobs, provided that its sources really are as the caches have them. Each cache lags
// by a different amount, so one may show that a schedule was removed before another shows that it was added.
func (r rules) deleteAll(
	d *reconcile.Decision, v view, kept *operation.CronJob, duplicates []*operation.CronJob, reason string,
) {
	if kept != nil {
		for _, cronJob := range append([]*operation.CronJob{kept}, duplicates...) {
			change := r.deletion(v, cronJob, reason, v.Inputs)
			change.Intent = reason // Whoever re-creates the CronJob may give it a new name.
			d.Changes = append(d.Changes, change)
		}
	}
	r.annotatePVC(d, v, "")
}

func (r rules) deletion(v view, cronJob *operation.CronJob, reason string, confirm []caches.Input) reconcile.Change {
	change := r.op.CronJob.Change(decision.Delete, cronJob, "delete it, with its Jobs", reason)
	change.Confirm = append(slices.Clone(confirm), r.input(cronJob).Precondition())
	v.ConfirmPolicies(&change)
	change.GracePeriod = deletionGracePeriod
	return change
}

// annotatePVC has the PVC name its CronJob, or with "" none.
func (r rules) annotatePVC(d *reconcile.Decision, v view, name string) {
	if present, has := v.PVC.Annotations.Lookup(r.keys.cronJob); present == name && has == (name != "") {
		return
	}
	change := reconcile.PVCKind().Change(decision.Patch, v.PVC, "remove "+r.keys.cronJob, "the PVC has no CronJob")
	if name != "" {
		change.Summary, change.Reason = "annotate "+r.keys.cronJob+"="+name, "the PVC's one CronJob is "+name
	}
	// Only we write this annotation, so the UID is precondition enough, and the two operations do not conflict.
	change.ResourceVersion = ""
	// A name that outlasts its CronJob would make a restored PVC wait for it.
	change.Background = name != ""
	change.Set(valueOrRemove(name), "metadata", "annotations", r.keys.cronJob)
	d.Changes = append(d.Changes, change)
}

// valueOrRemove returns what a merge patch needs to set a key, or to remove it if the value is empty.
func valueOrRemove(value string) any {
	if value == "" {
		return nil
	}
	return value
}

// ownedBy leaves blockOwnerDeletion out, which would need a permission on the PVC's finalizers.
func ownedBy(pvc *caches.PVC) metav1.OwnerReference {
	return metav1.OwnerReference{
		APIVersion: "v1",
		Kind:       reconcile.PVCKind().Kind,
		Name:       pvc.Name,
		UID:        pvc.UID,
		Controller: new(true),
	}
}

// intent is the same for a create, a patch and the deletion of a duplicate, so that a fight is detected even if the
// other writer keeps changing how it undoes them.
func intent(v view, source string, schedule *cronspec.Schedule) string {
	return source + schedule.Text + string(v.PVC.Labels)
}

// create returns the new CronJob's name.
func (r rules) create(d *reconcile.Decision, v view, source string, schedule *cronspec.Schedule) string {
	name := r.op.CronJobName(v.PVC.Name, "")
	for attempt := 0; v.nameTaken(name); attempt++ {
		name = r.op.CronJobName(v.PVC.Name, fmt.Sprint(v.PVC.UID, attempt))
	}
	cronJob := &apis.CronJob{
		TypeMeta: metav1.TypeMeta{APIVersion: r.op.CronJob.GroupVersion().String(), Kind: r.op.CronJob.Kind},
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       v.PVC.Namespace,
			Name:            name,
			Labels:          r.inheritableLabels(d, v.PVC),
			Annotations:     map[string]string{operation.State: operation.Managed, operation.ScheduleSource: source},
			OwnerReferences: []metav1.OwnerReference{ownedBy(v.PVC)},
		},
		Spec: apis.CronJobSpec{Schedule: schedule.Text},
	}
	cronJob.Spec.JobTemplate.Spec.Target.PersistentVolumeClaim = v.PVC.Name
	if len(cronJob.Labels) > 0 {
		cronJob.Annotations[inheritedAnnotation] = strings.Join(slices.Sorted(maps.Keys(cronJob.Labels)), ",")
	}
	summary := fmt.Sprintf("schedule %q", schedule.Text)
	change := r.op.CronJob.Change(decision.Create, cronJob, summary, source+" says so")
	change.New, change.Intent = cronJob, intent(v, source, schedule)
	d.Changes = append(d.Changes, change)
	return name
}

// update patches the fields that are ours, in one write. Its resourceVersion precondition protects a CronJob whose
// exclusion the cache does not show yet.
func (r rules) update(
	d *reconcile.Decision, v view, cronJob *operation.CronJob, source string, schedule *cronspec.Schedule,
) {
	p := &cronJobPatch{Change: r.op.CronJob.Change(decision.Patch, cronJob, "", source+" says so"), cronJob: cronJob}

	p.Intent = intent(v, source, schedule)

	orphan := cronJob.Controller.UID == ""
	if orphan {
		isPVC := func(owner metav1.OwnerReference) bool { return owner.UID == v.PVC.UID }
		others := slices.DeleteFunc(slices.Clone(cronJob.Owners), isPVC)
		p.Set(append(others, ownedBy(v.PVC)), "metadata", "ownerReferences")
	}
	newlyManaged := p.annotate(operation.State, operation.Managed)
	newSource := p.annotate(operation.ScheduleSource, source)
	switch {
	case orphan || newlyManaged || cronJob.Annotations.Get(operation.ScheduleSource) == "":
		p.parts = append(p.parts, "adopt it")
	case newSource:
		p.parts = append(p.parts, "note the source "+source)
	}

	if cronJob.Spec.Schedule != schedule.Text {
		p.Set(schedule.Text, "spec", "schedule")
		p.parts = append(p.parts, fmt.Sprintf("schedule %q to %q", cronJob.Spec.Schedule, schedule.Text))
		// The same schedule with other spacing must not lose a run that is due.
		if old, err := r.parser.Parse(cronJob.Spec.Schedule); err != nil || old.Text != schedule.Text {
			p.annotate(operation.ScheduleChangedAt, v.now.UTC().Format(time.RFC3339))
		}
	}
	p.inheritLabels(r.inheritableLabels(d, v.PVC))

	if len(p.parts) > 0 {
		p.Summary = strings.Join(p.parts, "; ")
		d.Changes = append(d.Changes, p.Change)
	}
}

// cronJobPatch builds a patch, and the parts of its summary.
type cronJobPatch struct {
	reconcile.Change
	cronJob *operation.CronJob
	parts   []string
}

// annotate sets an annotation, or with "" removes it, and reports whether that is a change.
func (p *cronJobPatch) annotate(key, value string) bool {
	if p.cronJob.Annotations.Get(key) == value {
		return false
	}
	p.Set(valueOrRemove(value), "metadata", "annotations", key)
	return true
}
