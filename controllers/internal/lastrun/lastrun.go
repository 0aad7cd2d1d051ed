// Package lastrun keeps the record of an operation's last success in annotations on the PersistentVolume, which tenants
// cannot edit. It knows an operation only by its name.
package lastrun

import (
	"fmt"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

// Record is what a PV says of one operation. A time is zero if it says nothing.
type Record struct {
	LastSuccess time.Time
	// OverdueSince keeps a volume overdue after the schedule that it missed has been changed or removed.
	OverdueSince time.Time
	Progress     Progress
}

// Progress is what a CronJob would hold, for an operation that has none.
type Progress struct {
	// NextRunAfter is the latest scheduled time whose run has succeeded.
	NextRunAfter time.Time
	// Schedule has been in force since ScheduleSince. It is empty while the volume has none.
	Schedule      string
	ScheduleSince time.Time
	// SourceKind is the kind of the object that Schedule comes from.
	SourceKind string
}

// Deadline returns the one that OverdueSince stands for, unless there has been a success since.
func (r Record) Deadline(lastSuccess time.Time) timing.Deadline {
	if !lastSuccess.Before(r.OverdueSince) {
		return timing.Deadline{}
	}
	return timing.Deadline{Due: r.OverdueSince}
}

// Keys are one operation's annotations.
type Keys struct {
	lastSuccess, overdueSince, volumeHandle string
	nextRunAfter, schedule, scheduleSince   string
	sourceKind                              string
}

// KeysOf returns the keys of an operation, such as keyrotation.
func KeysOf(operation string) Keys {
	prefix := operation + ".volume-manager.io/"
	return Keys{
		lastSuccess:   prefix + "last-success",
		overdueSince:  prefix + "overdue-since",
		nextRunAfter:  prefix + "next-run-after",
		volumeHandle:  prefix + "volume-handle",
		schedule:      prefix + "last-schedule",
		scheduleSince: prefix + "last-schedule-since",
		sourceKind:    prefix + "last-schedule-source",
	}
}

// Read returns the record of a PV, which may be nil. A record that a backup tool has copied from another disk does not
// count, and neither does a time in the future.
func (k Keys) Read(pv *caches.PV, now time.Time) Record {
	if pv == nil {
		return Record{}
	}
	if handle, ok := pv.Annotations.Lookup(k.volumeHandle); ok && handle != pv.Handle {
		return Record{}
	}
	limit := now.Add(timing.ClockSkew)
	return Record{
		LastSuccess:  timing.Parse(pv.Annotations.Get(k.lastSuccess), limit),
		OverdueSince: timing.Parse(pv.Annotations.Get(k.overdueSince), limit),
		Progress: Progress{
			NextRunAfter:  timing.Parse(pv.Annotations.Get(k.nextRunAfter), limit),
			Schedule:      pv.Annotations.Get(k.schedule),
			ScheduleSince: timing.Parse(pv.Annotations.Get(k.scheduleSince), limit),
			SourceKind:    pv.Annotations.Get(k.sourceKind),
		},
	}
}

// Write returns the change that replaces a PV's record. Without the permission to patch PVs, it is left out.
func (k Keys) Write(pv *caches.PV, record Record, reason string) reconcile.Change {
	summary := fmt.Sprint("annotate ", k.lastSuccess, "=", timing.Timestamp(record.LastSuccess))
	if !record.OverdueSince.IsZero() {
		summary = fmt.Sprint("annotate ", k.overdueSince, "=", timing.Timestamp(record.OverdueSince))
	} else if record.LastSuccess.IsZero() {
		summary = fmt.Sprintf("annotate %s=%q", k.schedule, record.Progress.Schedule)
	}
	change := reconcile.PVKind().Change(decision.Patch, pv, summary, reason)
	change.Independent, change.IfPermitted = true, true
	// Only we write these annotations, and a PV's disk never changes, so the UID is precondition enough.
	change.ResourceVersion = ""
	change.Set(pv.Handle, "metadata", "annotations", k.volumeHandle)
	change.Set(timeOrRemove(record.LastSuccess), "metadata", "annotations", k.lastSuccess)
	change.Set(timeOrRemove(record.OverdueSince), "metadata", "annotations", k.overdueSince)
	if progress := record.Progress; progress != (Progress{}) {
		change.Set(timeOrRemove(progress.NextRunAfter), "metadata", "annotations", k.nextRunAfter)
		change.Set(progress.Schedule, "metadata", "annotations", k.schedule)
		change.Set(timeOrRemove(progress.ScheduleSince), "metadata", "annotations", k.scheduleSince)
		change.Set(progress.SourceKind, "metadata", "annotations", k.sourceKind)
	}
	return change
}

func timeOrRemove(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return timing.Timestamp(t).String()
}

// Describe adds a volume's last success, and whether it is overdue, to a decision's facts and RunStatus.
func Describe(d *reconcile.Decision, lastSuccess time.Time, overdue timing.Overdue) {
	d.Runs.LastSuccess, d.Runs.OverdueSince = lastSuccess, overdue.Since
	if !lastSuccess.IsZero() {
		d.AddFact("Last success", "%s", timing.Timestamp(lastSuccess))
	}
	if !overdue.Since.IsZero() {
		d.AddFact("Overdue since", "%s", timing.Timestamp(overdue.Since))
	}
}
