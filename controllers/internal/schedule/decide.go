package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/sources"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
)

const (
	stateScheduled   = "scheduled"
	statePending     = "pending"
	stateUnscheduled = "unscheduled"
	stateExcluded    = "excluded"
	stateInvalid     = "invalid"
	stateUnsupported = "unserved"
	stateWaiting     = "waiting"
	stateContested   = "contested"
)

// restoreGracePeriod is how long a restored PVC waits for its CronJob, which Velero restores after it.
const restoreGracePeriod = 15 * time.Minute

// rules are what holds for every PVC, under one operation.
type rules struct {
	op         operation.Operation
	keys       annotationKeys
	precedence precedence.Rules
	parser     *cronspec.Parser
	filter     *labelfilter.Filter
}

type annotationKeys struct{ schedule, enable, drivers, exclude, cronJob string }

func newRules(op operation.Operation, parser *cronspec.Parser, filter *labelfilter.Filter) rules {
	r := rules{op: op, parser: parser, filter: filter}
	r.precedence = precedence.NewRules(op.Title, op.AnnotationPrefix(), parser)
	r.keys = annotationKeys{
		schedule: r.precedence.ScheduleKey,
		enable:   r.precedence.EnableKey,
		drivers:  r.precedence.DriversKey,
		exclude:  op.Annotation("exclude"),
		cronJob:  op.Annotation("cronjob"),
	}
	r.precedence.Exception = r.keys.exclude + " on the CronJob, or "
	r.precedence.Vocabulary = r.vocabulary()
	return r
}

// support says whether a provider would run a volume's Jobs. Its zero value says yes.
type support struct {
	// unknown says that a provider which may support the volume is down or not synced.
	unknown bool
	// unsupportedHint is set if none does, and says what to check.
	unsupportedHint string
	// noProviders says that none is configured. Every volume then gets its CronJob, supported or not.
	noProviders bool
}

// view is all that a decision rests on.
type view struct {
	sources.View
	// cronJobs are those that the PVC owns, and those without an owner that target it and are marked as a PVC's.
	cronJobs  []*operation.CronJob
	nameTaken func(name string) bool
	support   support
	// contested says that the manager of csi-addons writes this PVC's CronJobs too.
	contested bool
	now       time.Time
}

// decide is the pure function behind the controller, `plan` and `explain`.
func (r rules) decide(v view) reconcile.Decision {
	d := reconcile.Decision{Object: reconcile.PVCKind().Ref(v.PVC)}
	d.Runs.Namespace, d.Runs.PVC = v.PVC.Namespace, v.PVC.Name
	r.precedence.CheckKeys(&d, d.Object, v.PVC.Annotations)
	var state string
	switch obstacle := v.Obstacle(); {
	case obstacle != "":
		addOutcome(&d, "%s", obstacle)
		state = stateWaiting
	case v.Driver() == "":
		if v.PVC.Annotations.Has(r.keys.schedule) && !r.hasCopiedSchedule(v.PVC) {
			r.precedence.WarnOfNoDriver(&d, v.PV.Name)
		}
		addOutcome(&d, "no CronJob, as the volume has no CSI driver")
		state = stateUnscheduled
	default:
		state = r.decideForCSIVolume(&d, v)
	}
	d.State, d.Runs.State = state, runState(state, d.Runs)
	if len(d.Changes) > 0 {
		d.State = statePending
	}
	return d
}

// addOutcome adds a decision's last fact, which sums it up.
func addOutcome(d *reconcile.Decision, format string, args ...any) {
	d.AddFact("Outcome", format, args...)
}

// runState says how the runs of a PVC in a state stand. If it has a CronJob, that has the last word.
func runState(state string, runs reconcile.RunStatus) reconcile.RunState {
	switch {
	case state == stateInvalid:
		return reconcile.RunsInvalid
	case state == stateUnsupported:
		return reconcile.RunsUnsupported
	case state == stateUnscheduled || state == stateExcluded:
		return reconcile.RunsUnscheduled
	case runs.Schedule != "":
		return reconcile.RunsPending
	}
	return reconcile.RunsUnknown
}

// decideForCSIVolume returns the PVC's state.
func (r rules) decideForCSIVolume(d *reconcile.Decision, v view) string {
	resolved := r.resolve(d, v)
	kept, duplicates := r.choose(v)
	if kept != nil {
		d.AddFact("CronJob", "%s, with the schedule %q", kept.Name, kept.Spec.Schedule)
		r.precedence.CheckKeys(d, r.op.CronJob.Ref(kept), kept.Annotations)
	}
	switch {
	case v.contested:
		d.Warn("CompetingController",
			"The manager of csi-addons writes this PVC's "+r.op.CronJob.Kind+" too, so it is left alone",
			"Delete the Deployment of csi-addons' manager, but never its CRDs. "+
				"To keep both managers, set csiAddons.coexist in the chart.")
		addOutcome(d, "nothing is written while csi-addons writes too")
		return stateContested
	case slices.ContainsFunc(v.cronJobs, func(c *operation.CronJob) bool { return c.Unreadable != nil }):
		addOutcome(d, "nothing is written while one of its CronJobs has a value that cannot be read")
		return stateWaiting
	case resolved.Invalid:
		addOutcome(d, "nothing is written, as the schedule of %s is invalid", resolved.Winner.Name())
		return stateInvalid
	case kept != nil && r.op.IsExcluded(kept):
		r.keepOnly(d, v, kept, duplicates, "keep the excluded CronJob")
		addOutcome(d, "the CronJob is excluded: its owner is in control, and no source counts")
		return stateExcluded
	case kept != nil && mayComeFromMissingClass(kept, resolved):
		addOutcome(d, "the CronJob stays as it is, as a missing StorageClass may be on its way back")
		return stateWaiting
	case kept == nil && r.awaitsRestoredCronJob(v):
		d.RecheckAfter = v.PVC.Created.Time().Add(restoreGracePeriod).Sub(v.now)
		addOutcome(d, "the PVC was restored, and waits up to 15 minutes for its CronJob %s to be restored too",
			v.PVC.Annotations.Get(r.keys.cronJob))
		return stateWaiting
	}

	reason := r.whyUnscheduled(d, v, resolved)
	switch {
	case reason == "":
		return r.decideForSchedule(d, v, resolved, kept, duplicates)
	case kept != nil && v.Paused() != "":
		addOutcome(d, "the CronJob is to go, as %s, but stays while %s", reason, v.Paused())
		return stateWaiting
	}
	r.deleteAll(d, v, kept, duplicates, reason)
	d.Runs.Schedule = ""
	addOutcome(d, "no CronJob, as %s", reason)
	return stateUnscheduled
}

// decideForSchedule is for a PVC that should have a CronJob with the winner's schedule.
func (r rules) decideForSchedule(
	d *reconcile.Decision, v view, resolved precedence.Result, kept *operation.CronJob, duplicates []*operation.CronJob,
) string {
	source, inherited := resolved.Winner.Name(), !resolved.Winner.IsPVC()
	state := stateScheduled
	var caveats string
	if v.support.unsupportedHint != "" {
		state = stateUnsupported
		caveats = fmt.Sprintf(", but no provider supports %s for its driver %s", r.op.Title, v.Driver())
		d.WarnOn(resolved.Winner.Object, "ScheduleUnsupported",
			fmt.Sprintf("The %s schedule of %s has no effect on volumes of the driver %s, which no provider supports",
				r.op.Title, source, v.Driver()),
			"Remove the schedule, or add support: "+v.support.unsupportedHint+".")
	}
	switch {
	case kept != nil:
		r.update(d, v, kept, source, resolved.Schedule)
		r.keepOnly(d, v, kept, duplicates, intent(v, source, resolved.Schedule))
	case len(v.cronJobs) > 0:
		state = stateWaiting
		caveats += "; a new CronJob is created once the old one is gone"
	case inherited && v.support.unknown:
		r.annotatePVC(d, v, "")
		state = stateWaiting
		caveats += "; there is no CronJob until it is known which provider supports the volume"
	case inherited && state == stateUnsupported && !v.support.noProviders:
		r.annotatePVC(d, v, "")
		caveats += ", so there is no CronJob"
	default:
		r.annotatePVC(d, v, r.create(d, v, source, resolved.Schedule))
	}
	d.AddFacts(func() []decision.Fact {
		return []decision.Fact{{Name: "Outcome", Value: r.precedence.Why(resolved) + caveats}}
	})
	return state
}

func (r rules) resolve(d *reconcile.Decision, v view) precedence.Result {
	copied := r.hasCopiedSchedule(v.PVC)
	if schedule, has := v.PVC.Annotations.Lookup(r.keys.schedule); has && copied {
		d.Note("CopiedSchedule",
			fmt.Sprintf("csi-addons copied the schedule %.100q onto this PVC, where under pvc-first it counts as the "+
				"PVC's own", schedule),
			fmt.Sprintf("To unpin it: kubectl annotate pvc %s -n %s %s-", v.PVC.Name, v.PVC.Namespace, r.keys.schedule))
	}
	in := v.PrecedenceInput()
	in.PVCScheduleIsCopy, in.HasException = copied, slices.ContainsFunc(v.cronJobs, r.op.IsExcluded)
	if r.op.SkipsInherited(v.PVC) {
		in.WhyPVCNeedsSchedule = "a ReadWriteMany Block volume is skipped without it"
	}
	resolved := r.precedence.Resolve(d, in)
	v.DescribePolicies(d, v.now)
	return resolved
}

// hasCopiedSchedule reports whether it was csi-addons, and not a user, that put the schedule on a PVC.
func (r rules) hasCopiedSchedule(pvc *caches.PVC) bool {
	return pvc.SetByTrackedManager(r.keys.schedule)
}

// whyUnscheduled returns why a PVC should have no CronJob, or "". A policy that asks for one in vain gets a Warning.
func (r rules) whyUnscheduled(d *reconcile.Decision, v view, resolved precedence.Result) string {
	isPVCsOwn := func(s *precedence.Source) bool { return s.IsPVC() && s.Counts && s.HasSchedule }
	switch {
	case resolved.Schedule == nil:
		return r.precedence.Why(resolved)
	case r.op.SkipsInherited(v.PVC) && !slices.ContainsFunc(resolved.Sources, isPVCsOwn):
		if winner := resolved.Winner; winner.Rule != nil {
			d.WarnOn(winner.Object, "ScheduleUnsupported",
				fmt.Sprintf("The %s schedule of %s skips ReadWriteMany Block volumes", r.op.Title, winner.Name()),
				"Where it is safe for such a volume, set "+r.keys.schedule+" on its PVC.")
		}
		return "an inherited schedule skips ReadWriteMany Block volumes, such as virtual machines' disks; " +
			"one on the PVC would count"
	}
	return ""
}

// mayComeFromMissingClass takes a CronJob that does not name its source, such as one of csi-addons, for the class's.
func mayComeFromMissingClass(cronJob *operation.CronJob, resolved precedence.Result) bool {
	source := cmp.Or(cronJob.Annotations.Get(operation.ScheduleSource), reconcile.StorageClassKind().Kind)
	return resolved.AwaitsClass(source, resolved.Winner)
}

// awaitsRestoredCronJob keeps a new, active CronJob from taking the place of one that was excluded or suspended.
func (r rules) awaitsRestoredCronJob(v view) bool {
	name := v.PVC.Annotations.Get(r.keys.cronJob)
	return name != "" && v.PVC.Labels.Has(caches.VeleroRestoreLabel) && !v.nameTaken(name) &&
		v.now.Before(v.PVC.Created.Time().Add(restoreGracePeriod))
}
