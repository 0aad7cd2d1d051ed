package policystatus

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

const (
	stateReady   = "ready"
	stateInvalid = "invalid"

	conditionReady         = "Ready"
	conditionFullyEnforced = "FullyEnforced"
)

// view is all that a decision rests on.
type view struct {
	// policy is the one in force, and stored is the same with its latest status.
	policy, stored *policy.Policy
	// excess says that the policy is beyond the limit.
	excess           bool
	counts           *pvcCounts
	jobsRunElsewhere bool
	// disabled has the operations whose controller is off.
	disabled []string
	now      time.Time
}

// check returns what is wrong with a policy.
func check(v view) reconcile.Decision {
	d := reconcile.Decision{Object: policy.Kind().Ref(v.policy), State: stateInvalid}
	switch {
	case v.excess:
		d.Warn("TooManyPolicies",
			fmt.Sprintf("There are more than %d VolumePolicies, so of this newer one only suspend applies",
				policy.MaxPolicies),
			"Delete or merge some policies.")
	case len(v.policy.Problems) > 0:
		d.Warn("InvalidPolicy", strings.Join(v.policy.Problems, "; "),
			"Fix the policy. Until then the PVCs that it would govern stay as they are, "+
				"and an invalid window is closed.")
	default:
		d.State = stateReady
	}
	for _, warning := range v.policy.StepWarnings {
		d.Findings = append(d.Findings, precedence.StepTooLargeFinding(warning))
	}
	for _, block := range v.policy.Object.Blocks() {
		if block.Spec != nil && block.Spec.Schedule != nil && slices.Contains(v.disabled, block.Operation) {
			d.Warn("ScheduleUnsupported",
				fmt.Sprintf("spec.%s.schedule has no effect, as the %s controller is off",
					block.Field, block.Controller),
				reconcile.EnableHint(block.Controller))
		}
	}
	return d
}

// decide is check, with a patch of the status if that differs.
func decide(v view) reconcile.Decision {
	d := check(v)
	stored := v.stored.Object.Status
	updated := &v1alpha1.VolumePolicy{Spec: v.policy.Object.Spec}
	updated.Status.ObservedGeneration = v.policy.Object.Generation
	updated.Status.Conditions = conditions(v, d)
	for _, block := range updated.Blocks() {
		*block.Counts = countsFor(v, block)
	}
	if !equality.Semantic.DeepEqual(stored, updated.Status) {
		const reason = "its conditions or counts have changed"
		change := policy.Kind().Change(decision.Patch, v.stored, "update the status", reason)
		change.Subresource = "status"
		change.Set(updated.Status, "status")
		d.Changes = append(d.Changes, change)
	}
	return d
}

func conditions(v view, checked reconcile.Decision) []metav1.Condition {
	ready := metav1.Condition{Type: conditionReady, Status: metav1.ConditionTrue, Reason: "Valid"}
	if checked.State == stateInvalid {
		problem := checked.Findings[0]
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, problem.Reason, problem.String()
	}
	all := slices.Clone(v.stored.Object.Status.Conditions)
	set := func(condition metav1.Condition) {
		condition.ObservedGeneration, condition.LastTransitionTime = v.policy.Object.Generation, metav1.NewTime(v.now)
		meta.SetStatusCondition(&all, condition)
	}
	set(ready)
	spec := v.policy.Object.Spec
	if !v.jobsRunElsewhere || (spec.ReclaimSpace == nil && spec.KeyRotation == nil) {
		meta.RemoveStatusCondition(&all, conditionFullyEnforced)
		return all
	}
	set(metav1.Condition{
		Type:   conditionFullyEnforced,
		Status: metav1.ConditionFalse,
		Reason: "JobsRunElsewhere",
		Message: "Another program runs the Jobs. Scheduled runs are held back and successes are recorded, " +
			"but suspend, window and timeout are not enforced for hand-made Jobs and retries, " +
			"and restored Jobs are run.",
	})
	return all
}

// countsFor returns nil if the policy says nothing of the operation, or the operation's controller is off.
func countsFor(v view, block v1alpha1.Block) *v1alpha1.Counts {
	counted := v.counts.byRule[ruleKey{v.policy, block.Operation}]
	if block.Spec == nil || counted == nil || v.excess {
		return nil
	}
	counts := &v1alpha1.Counts{Matched: counted.matched, Unsupported: counted.unsupported, Overdue: counted.overdue}
	if counted.supportUnknown {
		// A provider that is starting must not make the count drop and rise again.
		for _, stored := range v.stored.Object.Blocks() {
			if stored.Operation == block.Operation && *stored.Counts != nil {
				counts.Unsupported = min(max(counted.unsupported, (*stored.Counts).Unsupported), counted.matched)
			}
		}
	}
	counts.Summary = fmt.Sprintf("%d matched, %d unsupported, %d overdue",
		counts.Matched, counts.Unsupported, counts.Overdue)
	if block.Spec.Suspend {
		counts.Summary = "suspended: " + counts.Summary
	}
	return counts
}
