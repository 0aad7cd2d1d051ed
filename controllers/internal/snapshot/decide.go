package snapshot

import (
	"context"
	"errors"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/lastrun"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/sources"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
)

const (
	stateUnscheduled = "unscheduled"
	stateWaiting     = "waiting"
	stateInvalid     = "invalid"
	stateUnsupported = "unserved"
	stateSuspended   = "suspended"
	stateScheduled   = "scheduled"
	stateDue         = "due"
	stateActive      = "active"
	stateFailed      = "failed"
)

// rules are what holds for every PVC.
type rules struct {
	precedence precedence.Rules
	records    lastrun.Keys
	filter     *labelfilter.Filter
	// maxPending limits each driver's snapshots that are not ready yet.
	maxPending int
}

func newRules(parser *cronspec.Parser, filter *labelfilter.Filter, maxPending int) rules {
	r := rules{records: lastrun.KeysOf(Name), filter: filter, maxPending: maxPending}
	r.precedence = precedence.NewRules(Name, Prefix, parser)
	r.precedence.Vocabulary = vocabulary()
	return r
}

// view is all that a decision rests on.
type view struct {
	sources.View
	// snapshots are those with the PVC's UID in their label.
	snapshots []*volumeSnapshot
	classes   []*snapshotClass
	record    lastrun.Record
	observed  runs
	// knownSince is a time since which the schedule, if there is one, has been in force.
	knownSince time.Time
	// cacheAge is how old the caches of a plan are. limitReached is set only in a plan.
	cacheAge     time.Duration
	limitReached bool
	now          time.Time

	nameTaken func(name string) bool
	// pendingPVCFrom returns the key of a Pending PVC whose data source is the snapshot with a key, or "".
	pendingPVCFrom  func(key string) string
	confirmDeletion func(context.Context, *volumeSnapshot, *pruning) error
	// taken is called once the snapshot of a scheduled time has been created.
	taken func(scheduled time.Time)
}

// decide is the pure function behind the controller, `plan`, `explain` and `status`.
func (r rules) decide(v view) (reconcile.Decision, timing.Overdue) {
	d := reconcile.Decision{Object: reconcile.PVCKind().Ref(v.PVC), State: stateWaiting}
	d.Runs = reconcile.RunStatus{Namespace: v.PVC.Namespace, PVC: v.PVC.Name, State: reconcile.RunsUnknown}
	r.precedence.CheckKeys(&d, d.Object, v.PVC.Annotations)
	switch obstacle := v.Obstacle(); {
	case obstacle != "":
		d.AddFact("Outcome", "%s", obstacle)
		return r.checkOverdueOnly(d, v)
	case v.Driver() == "":
		if v.PVC.Annotations.Has(r.precedence.ScheduleKey) {
			r.precedence.WarnOfNoDriver(&d, v.PV.Name)
		}
		d.State, d.Runs.State = stateUnscheduled, reconcile.RunsUnscheduled
		d.AddFact("Outcome", "no snapshots, as the volume has no CSI driver")
		return d, timing.Overdue{}
	case v.OwnPV() == nil:
		d.AddFact("Outcome", "nothing is written, as the volume %s belongs to another PVC", v.PV.Name)
		return d, timing.Overdue{}
	}

	resolved := r.precedence.Resolve(&d, v.PrecedenceInput())
	v.DescribePolicies(&d, v.now)
	h := historyOf(v)
	record := r.nextRecord(v, resolved, h)
	r.writeRecord(&d, v, record)
	overdue := r.overdue(v, h, record)
	// A schedule has missed nothing from before it was set.
	h.lastTaken = timing.Latest(h.lastTaken, record.Progress.ScheduleSince)
	for _, s := range h.pending {
		if v.now.Before(s.slotEnd()) {
			d.Occupies = r.limits(v.Driver())
		}
	}

	switch {
	case resolved.Invalid:
		d.State, d.Runs.State = stateInvalid, reconcile.RunsInvalid
		d.AddFact("Outcome", "nothing is taken or pruned, as the schedule of %s is invalid", resolved.Winner.Name())
		describeSnapshots(&d, h, nil, "there is no valid schedule")
	case awaitsClass(v, resolved):
		d.Runs.Schedule, d.Runs.Source = record.Progress.Schedule, ""
		d.AddFact("Outcome", "nothing is taken or pruned, as the schedule depends on a StorageClass that is missing")
		d.WarnOnce(decision.Finding{
			Reason:  "ScheduleIgnored",
			Message: "The StorageClass " + v.PVC.Class + " is missing, so its snapshot schedule is not run",
			Remedy:  "Create it again, or give its PVCs a schedule with an Enforce policy.",
		})
		describeSnapshots(&d, h, nil, "the StorageClass is missing")
	case resolved.Schedule == nil:
		d.State, d.Runs.State = stateUnscheduled, reconcile.RunsUnscheduled
		d.AddFact("Outcome", "no snapshots, as %s", r.precedence.Why(resolved))
		describeSnapshots(&d, h, nil, "there is no schedule")
	default:
		d.AddFact("Outcome", "%s", r.precedence.Why(resolved))
		r.decideForSchedule(&d, v, resolved, h)
	}
	lastrun.Describe(&d, h.lastSuccess, overdue)
	d.RecheckAfter = timing.Until(v.now, append(wakeUps(v, h, overdue), d.Runs.NextRun)...)
	return d, overdue
}

// checkOverdueOnly completes a decision that can do nothing else. It goes by the PV's record, so that an unknown
// precedence does not hide that no snapshot is taken.
func (r rules) checkOverdueOnly(d reconcile.Decision, v view) (reconcile.Decision, timing.Overdue) {
	if v.OwnPV() == nil || v.PVC.Deleting {
		return d, timing.Overdue{}
	}
	h := historyOf(v)
	overdue := r.overdue(v, h, v.record)
	lastrun.Describe(&d, h.lastSuccess, overdue)
	d.RecheckAfter = timing.Until(v.now, wakeUps(v, h, overdue)...)
	return d, overdue
}

// wakeUps returns when a volume becomes overdue, and when each pending snapshot fails or frees its slot.
func wakeUps(v view, h history, overdue timing.Overdue) []time.Time {
	times := []time.Time{overdue.Next}
	for _, s := range h.pending {
		times = append(times, v.failsAt(s), s.slotEnd())
	}
	return times
}

// decideForSchedule is for a PVC with a valid schedule.
func (r rules) decideForSchedule(d *reconcile.Decision, v view, resolved precedence.Result, h history) {
	keep := r.resolveKeep(d, resolved, h)
	class, err := r.resolveClass(d, v, resolved)
	warnOfFailures(d, h)
	switch {
	case err != nil:
		d.State, d.Runs.State = stateInvalid, reconcile.RunsInvalid
		if errors.Is(err, errNoDefaultClass) {
			d.State, d.Runs.State = stateUnsupported, reconcile.RunsUnsupported
		}
		describeSnapshots(d, h, nil, "there is no VolumeSnapshotClass")
		return
	case v.Paused() != "":
		d.State, d.Runs.State = stateSuspended, reconcile.RunsSuspended
		d.AddFact("Next run", "none, as %s", v.Paused())
		describeSnapshots(d, h, nil, v.Paused())
		return
	}

	schedule := resolved.Schedule
	timetable := v.timetable(schedule)
	run := timetable.NextRun(align(schedule, h.lastTaken), v.now)
	var results []retentionResult
	if keep.valid {
		results = applyRetention(v, h, keep.Keep, schedule.Zone())
		prune(d, v, h, results)
		noteLoweredKeep(d, v, h, keep.Keep, schedule.Zone(), run.Scheduled)
	}
	describeNextRun(d, v, h, timetable, run)
	if run.IsDue(v.now) && len(h.pending) == 0 {
		d.State = stateDue
		r.create(d, v, h, run.Scheduled, class, keep)
	}
	describeSnapshots(d, h, results, "there is no valid keep")
	switch {
	case len(h.failedSinceLastReady()) > 0:
		d.State = stateFailed
	case !keep.valid:
		d.State = stateInvalid
	}
}

// describeNextRun sets the state, and adds the fact of when the next run is.
func describeNextRun(d *reconcile.Decision, v view, h history, timetable timing.Timetable, run timing.Run) {
	d.State, d.Runs.State, d.Runs.NextRun = stateScheduled, reconcile.RunsScheduled, run.Start
	scheduled := timing.Timestamp(run.Scheduled)
	if len(h.pending) > 0 {
		d.State, d.Runs.State = stateActive, reconcile.RunsActive
	}
	switch {
	case run.Start.IsZero():
		d.State, d.Runs.State = stateSuspended, reconcile.RunsSuspended
		d.AddFact("Next run", "none, as the window of an invalid policy is closed")
	case !run.IsDue(v.now):
		d.AddFact("Next run", "%s", timetable.Describe(run))
	case len(h.pending) > 0:
		d.AddFact("Next run", "that of %s, once %s is ready or has failed", scheduled, h.pending[0].Name)
	case v.limitReached:
		d.Runs.State = reconcile.RunsWaiting
		d.AddFact("Next run", "that of %s, which waits while the driver has many snapshots under way", scheduled)
	default:
		d.AddFact("Next run", "that of %s, which is due and has no VolumeSnapshot", scheduled)
		if run.IsDue(v.now.Add(-v.cacheAge)) {
			d.Runs.State = reconcile.RunsMissed
			d.Runs.MissedRun = timetable.MissedStart(align(timetable.Schedule, h.lastTaken), v.now.Add(-v.cacheAge))
		}
	}
}
