package snapshot

import (
	"context"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/lastrun"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

// nextRecord returns what the PV should say. It holds what must outlast the snapshots: the last success, which runs
// have been made, and since when the schedule has been in force.
func (r rules) nextRecord(v view, resolved precedence.Result, h history) lastrun.Record {
	record := v.record
	record.LastSuccess, record.Progress.NextRunAfter = h.lastSuccess, h.lastReady
	record.OverdueSince = v.record.Deadline(h.lastSuccess).Due

	// A typing mistake does not replace the schedule, and neither does a StorageClass that is being re-created.
	if resolved.Invalid || awaitsClass(v, resolved) {
		return record
	}

	old := v.record.Progress
	record.Progress.Schedule, record.Progress.SourceKind = "", ""
	if resolved.Schedule != nil {
		record.Progress.Schedule = resolved.Schedule.Text
		record.Progress.SourceKind = resolved.Winner.Object.Kind
	}
	// If the PV has lost its record, the snapshots are all there is to go by.
	hasLostRecord := old.Schedule == "" && old.ScheduleSince.IsZero() && !h.lastTaken.IsZero()
	hasChanged := record.Progress.Schedule != old.Schedule && !hasLostRecord
	hasNoStart := record.Progress.Schedule != "" && old.ScheduleSince.IsZero() && h.lastTaken.IsZero()
	if hasChanged || hasNoStart {
		missed := timing.OverdueAt(v.knownSince, r.scheduleDeadline(v, old, h))
		record.OverdueSince = timing.Earliest(record.OverdueSince, missed.Since)
		record.Progress.ScheduleSince = v.knownSince
	}
	return record
}

func awaitsClass(v view, resolved precedence.Result) bool {
	return resolved.AwaitsClass(v.record.Progress.SourceKind, resolved.Winner)
}

// writeRecord adds the change that gives the PV a record, unless it has that already.
func (r rules) writeRecord(d *reconcile.Decision, v view, record lastrun.Record) {
	hasSucceeded := record.LastSuccess.After(v.record.LastSuccess)
	reason := "a snapshot is ready"
	switch {
	case hasSucceeded, record.Progress.NextRunAfter.After(v.record.Progress.NextRunAfter):
	case record.Progress.Schedule != v.record.Progress.Schedule,
		record.Progress.SourceKind != v.record.Progress.SourceKind,
		!record.Progress.ScheduleSince.Equal(v.record.Progress.ScheduleSince):
		reason = "the volume's snapshot schedule has changed"
	default:
		return
	}
	change := r.records.Write(v.PV, record, reason)
	change.IfPermitted = false // Without the record, deleting a snapshot could repeat its run.
	change.Done = func(ctx context.Context, err error) {
		if err == nil && hasSucceeded {
			klog.FromContext(ctx).Info("Snapshot succeeded", "pvc", klog.KObj(v.PVC), "pv", v.PV.Name,
				"takenAt", timing.Timestamp(record.LastSuccess))
		}
	}
	d.Changes = append(d.Changes, change)
}

// overdue checks a volume against the schedule in its record, an earlier one that it missed, and a policy's maxAge.
func (r rules) overdue(v view, h history, record lastrun.Record) timing.Overdue {
	return timing.OverdueAt(v.now,
		v.MaxAgeDeadline(h.lastSuccess), r.scheduleDeadline(v, record.Progress, h), record.Deadline(h.lastSuccess))
}

// scheduleDeadline returns by when a schedule, which may be empty, must have had another success.
func (r rules) scheduleDeadline(v view, progress lastrun.Progress, h history) timing.Deadline {
	since := timing.Latest(h.lastReady, h.lastSuccess, progress.ScheduleSince)
	if len(h.scheduled) > 0 && since.IsZero() { // The PV has lost its record.
		since = h.scheduled[len(h.scheduled)-1].scheduled.Time().Add(-time.Second)
	}
	if progress.Schedule == "" || since.IsZero() {
		return timing.Deadline{}
	}
	schedule, err := r.precedence.Parser.Parse(progress.Schedule)
	if err != nil {
		return timing.Deadline{}
	}
	deadline := v.timetable(schedule).Deadline(align(schedule, since))
	latestStart := deadline.Due.Add(deadline.Allowance)
	startedInTime := func(s *volumeSnapshot) bool { return s.Created.Time().Before(latestStart) }
	if slices.ContainsFunc(h.pending, startedInTime) && len(h.failedSinceLastReady()) == 0 {
		return timing.Deadline{} // It is not late until it has failed.
	}
	return deadline
}
