package trigger

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
	"k8s.io/controller-manager/app"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/job"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
)

// jobRegistration triggers an operation with a ReclaimSpaceJob or an EncryptionKeyRotationJob.
func jobRegistration(op operation.Operation) registration {
	return registration{
		title:       op.Title,
		kind:        op.Job,
		prepare:     prepareJob,
		progress:    jobProgress,
		installHint: "install the manager's chart, or apply deploy/crds",
		createHint:  "the chart's value rbac.aggregateJobsToEdit=true adds it to the roles edit and admin",
		readHint:    "the chart's value rbac.aggregateToView=true adds it to the roles view, edit and admin",
		notStartedHint: "Either no manager is running with the job controller, or the Job is waiting for a provider " +
			"to start or for other Jobs to finish.",
		resultEvent: "JobFailed",
	}
}

func prepareJob(ctx context.Context, r *run, pvc *v1.PersistentVolumeClaim, obj *unstructured.Unstructured) error {
	checkJobObstacles(ctx, r, pvc)
	return unstructured.SetNestedField(obj.Object, pvc.Name, "spec", "target", "persistentVolumeClaim")
}

func checkJobObstacles(ctx context.Context, r *run, pvc *v1.PersistentVolumeClaim) {
	if r.config.Job.External {
		r.note("The configuration sets job.external, so another program runs the Job, and no VolumePolicy applies.")
		return
	}
	if !app.IsControllerEnabled(job.Name, nil, r.config.Controllers) {
		r.warn("--controllers leaves out %s, so a manager with this configuration does not run the Job.", job.Name)
	}
	if suspendedBy := r.checkPolicies(ctx, pvc); suspendedBy != nil {
		r.warn("%s suspends %s for this PVC. The run waits until an admin clears suspend there.",
			suspendedBy, r.op.title)
	}
	for _, op := range operation.All() {
		checkUnfinishedJobs(ctx, r, op)
	}
}

// checkUnfinishedJobs warns of the PVC's other Jobs. A manager runs only one operation on a volume at a time.
func checkUnfinishedJobs(ctx context.Context, r *run, op operation.Operation) {
	var names []string
	jobs := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return r.objects(op.Job).List(ctx, options)
	})
	err := jobs.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		obj := item.(*unstructured.Unstructured)
		target, _, _ := unstructured.NestedString(obj.Object, "spec", "target", "persistentVolumeClaim")
		if target == r.PVC && !jobProgress(obj).isFinal() && obj.GetDeletionTimestamp() == nil {
			names = append(names, obj.GetName())
		}
		return nil
	})
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		r.note("Not checked: whether the PVC has an unfinished %s, as %s.",
			op.Job.Kind, whyUnreadable("list", op.Job.Resource, err))
	case len(names) > 0:
		// This is not r.warn: if no manager is running, that is the cause, and the user still needs to hear it.
		r.note("The PVC already has an unfinished %s: %.300s. Only one operation runs on a volume at a time.",
			op.Job.Kind, strings.Join(names, ", "))
	}
}

// jobProgress reads single fields, because the CRDs accept values that the Go types do not. It also understands a Job
// that csi-addons runs, which has no Running condition.
func jobProgress(obj *unstructured.Unstructured) progress {
	status, _ := obj.Object["status"].(map[string]any)
	result, _ := status["result"].(string)
	message, _ := status["message"].(string)
	message = sentence(message)
	switch {
	case result == string(apis.Succeeded):
		if space := status["reclaimedSpace"]; space != nil {
			message = strings.TrimSpace(fmt.Sprintf("%s Reclaimed %v.", message, space))
		}
		return progress{succeeded, cmp.Or(message, "The Job has no message.")}
	case result != "":
		return progress{failed, cmp.Or(message, "The Job has no message.")}
	case status["startTime"] == nil:
		return progress{phase: notStarted}
	case message == "":
		return progress{started, "Running."}
	}
	retries, _ := status["retries"].(int64)
	if isAttemptRunning(status) {
		return progress{started, fmt.Sprintf("Running attempt %d.", retries+1)}
	}
	return progress{started, message}
}

// isAttemptRunning tells a Job that is making an attempt from one that is between two, and has the last one's error.
func isAttemptRunning(status map[string]any) bool {
	conditions, _ := status["conditions"].([]any)
	for _, item := range conditions {
		if condition, _ := item.(map[string]any); condition["type"] == "Running" {
			return condition["status"] == string(metav1.ConditionTrue)
		}
	}
	return false
}

// sentence ends a text with a full stop, unless it is empty.
func sentence(text string) string {
	if text = strings.TrimRight(text, ". \n"); text == "" {
		return ""
	}
	return text + "."
}
