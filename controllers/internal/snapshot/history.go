package snapshot

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

const (
	// The snapshot controller retries after an error, and a first snapshot can take hours. So one that has never been
	// ready has failed only after an error has lasted for maxErrorAge, or after defaultTimeout.
	maxErrorAge    = time.Hour
	defaultTimeout = 24 * time.Hour
)

// runs sums up what has been done for a PVC. A time is zero if there was no such run.
type runs struct {
	// lastTaken is the latest scheduled time that has had a snapshot, and lastReady the latest whose snapshot has been
	// ready.
	lastTaken, lastReady time.Time
	// lastSuccess is when the newest ready snapshot was taken, scheduled or not.
	lastSuccess time.Time
	// lastCreated is the latest scheduled time whose snapshot this process has created, and lastSeen the latest whose
	// snapshot the cache has had.
	lastCreated, lastSeen time.Time
}

func (r *runs) add(s *volumeSnapshot, now time.Time) {
	if s.ready {
		r.lastSuccess = timing.Latest(r.lastSuccess, s.takenAt(now))
	}
	if !s.isScheduled(now) {
		return
	}
	r.lastTaken = timing.Latest(r.lastTaken, s.scheduled.Time())
	r.lastSeen = timing.Latest(r.lastSeen, s.scheduled.Time())
	if s.ready {
		r.lastReady = timing.Latest(r.lastReady, s.scheduled.Time())
	}
}

// history is a PVC's snapshots, sorted by what has become of them. Each list has the newest first, and none has a
// snapshot that is being deleted.
type history struct {
	runs
	// scheduled are the ready, the failed, the pending and the degraded together.
	scheduled []*volumeSnapshot
	ready     []*volumeSnapshot
	// The failed and the pending have never been ready, and the degraded have been.
	failed, pending, degraded []*volumeSnapshot
	// manual are those from `trigger`, and users' copies of our manifests.
	manual []*volumeSnapshot
}

func historyOf(v view) history {
	h := history{runs: v.observed}
	h.lastReady = timing.Latest(h.lastReady, v.record.Progress.NextRunAfter)
	h.lastTaken = timing.Latest(h.lastTaken, h.lastReady)
	h.lastSuccess = timing.Latest(h.lastSuccess, v.record.LastSuccess)
	snapshots := slices.DeleteFunc(slices.Clone(v.snapshots), func(s *volumeSnapshot) bool { return !s.isOf(v.PVC) })
	slices.SortFunc(snapshots, func(a, b *volumeSnapshot) int {
		return cmp.Or(cmp.Compare(b.scheduled, a.scheduled), cmp.Compare(b.Name, a.Name))
	})
	for _, s := range snapshots {
		h.add(s, v.now)
	}

	// A snapshot is known to have failed if it is not older than the failed-since annotation of any newer one.
	var failedSince time.Time
	for _, s := range snapshots {
		if !s.isScheduled(v.now) {
			h.manual = append(h.manual, s)
			continue
		}
		wasReplaced := !failedSince.IsZero() && !s.scheduled.Time().Before(failedSince)
		failedSince = timing.Earliest(failedSince, s.failedSince.Time())
		switch {
		case s.Deleting:
			continue
		case s.ready:
			h.ready = append(h.ready, s)
		case wasReplaced && !s.scheduled.Time().Equal(h.lastReady): // It may have become ready after all.
			h.failed = append(h.failed, s)
		case !s.scheduled.Time().After(h.lastReady):
			h.degraded = append(h.degraded, s)
		case v.now.Before(v.failsAt(s)):
			h.pending = append(h.pending, s)
		default:
			h.failed = append(h.failed, s)
		}
		h.scheduled = append(h.scheduled, s)
	}
	return h
}

// failsAt returns when a snapshot that has never been ready counts as failed, if nothing changes.
func (v view) failsAt(s *volumeSnapshot) time.Time {
	timeout := s.Created.Time().Add(cmp.Or(v.PolicyTimeout, defaultTimeout))
	if s.errorSince == 0 {
		return timeout
	}
	errorSince := s.errorSince
	if s.cutAt == 0 {
		// The error's time starts again whenever its message changes, as it does if that has a request ID.
		errorSince = min(errorSince, s.Created)
	}
	return timing.Earliest(timeout, errorSince.Time().Add(maxErrorAge))
}

// failedSinceLastReady returns the failed snapshots that no ready one has followed.
func (h history) failedSinceLastReady() []*volumeSnapshot {
	return slices.DeleteFunc(slices.Clone(h.failed), func(s *volumeSnapshot) bool {
		return !s.scheduled.Time().After(h.lastReady)
	})
}

// warnOfFailures reports the latest failure until a later snapshot is ready, and each degraded snapshot.
func warnOfFailures(d *reconcile.Decision, h history) {
	warn := func(s *volumeSnapshot, problem, remedy string) {
		d.Findings = append(d.Findings, decision.Finding{
			Type:    decision.Warning,
			Reason:  "SnapshotFailed",
			Message: fmt.Sprintf("VolumeSnapshot %s %s", s.Name, problem),
			Cause:   fmt.Sprintf("%.500s", cmp.Or(s.errorMessage, "it has no error")),
			Remedy:  "Check its Events, the snapshot controller and the driver. " + remedy,
		})
	}
	if failed := h.failedSinceLastReady(); len(failed) > 0 {
		warn(failed[0], "has not become ready", "The next scheduled time takes another.")
	}
	for _, s := range h.degraded {
		if !s.held {
			warn(s, "is no longer ready", "It is never pruned in that state, so delete it if it is lost.")
		}
	}
}
