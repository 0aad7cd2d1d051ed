package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/retention"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/output"
)

const (
	// maxFailed is how many failed snapshots a PVC keeps while none after them is ready.
	maxFailed = 3
	// deletionGracePeriod lets the deletions in a namespace share the reads that confirm them.
	deletionGracePeriod = time.Second
)

// retentionResult says whether a snapshot is to be deleted, and why or why not.
type retentionResult struct {
	*volumeSnapshot
	expired bool
	reason  string
}

// applyRetention returns a result for each ready and each failed snapshot.
func applyRetention(v view, h history, keep retention.Keep, zone *time.Location) []retentionResult {
	results := slices.Concat(retainReady(h.ready, keep, zone), retainFailed(h))
	for i, result := range results {
		if spared := v.whySpared(result.volumeSnapshot); result.expired && spared != "" {
			results[i].expired, results[i].reason = false, spared
		}
	}
	return results
}

// retainReady lets a snapshot expire only if both the keep in force and that of the newest ready snapshot do. A keep
// that is lowered by mistake thus deletes nothing until the next snapshot is ready.
func retainReady(ready []*volumeSnapshot, keep retention.Keep, zone *time.Location) (results []retentionResult) {
	if len(ready) == 0 {
		return nil
	}
	times := scheduledTimes(ready)
	recorded, err := retention.Parse(ready[0].keep())
	byCurrent, byRecorded := keep.Select(times, zone), recorded.Select(times, zone)
	for i, s := range ready {
		result := retentionResult{volumeSnapshot: s}
		switch {
		case len(byCurrent[i]) > 0: // A valid keep always retains the newest.
			result.reason = "by " + strings.Join(byCurrent[i], ", ")
		case err != nil:
			result.reason = "until the next is ready, as the newest records no valid keep"
		case len(byRecorded[i]) > 0:
			result.reason = fmt.Sprintf("until the next is ready, by the earlier keep %s", recorded)
		default:
			result.expired, result.reason = true, fmt.Sprintf("the keep %s does not retain it", keep)
		}
		results = append(results, result)
	}
	return results
}

func retainFailed(h history) (results []retentionResult) {
	for i, s := range h.failed {
		result := retentionResult{volumeSnapshot: s, expired: true}
		switch {
		case len(h.ready) > 0 && h.ready[0].scheduled > s.scheduled:
			result.reason = "it has failed, and a later one is ready"
		case i >= maxFailed:
			result.reason = fmt.Sprintf("it has failed, and so have %d later ones", maxFailed)
		default:
			result.expired, result.reason = false, "until a later one is ready"
		}
		results = append(results, result)
	}
	return results
}

func scheduledTimes(snapshots []*volumeSnapshot) (times []time.Time) {
	for _, s := range snapshots {
		times = append(times, s.scheduled.Time())
	}
	return times
}

// whySpared returns why a snapshot stays whatever the keep, or "".
func (v view) whySpared(s *volumeSnapshot) string {
	if s.held {
		return "by " + holdKey
	}
	if pvc := v.pendingPVCFrom(s.Key); pvc != "" {
		return "as the Pending PVC " + pvc + " names it as its data source"
	}
	return ""
}

// prune deletes the expired snapshots, the oldest first.
func prune(d *reconcile.Decision, v view, h history, results []retentionResult) {
	expired := slices.DeleteFunc(slices.Clone(results), func(result retentionResult) bool { return !result.expired })
	slices.SortFunc(expired, func(a, b retentionResult) int { return cmp.Compare(a.scheduled, b.scheduled) })
	// A snapshot that the cache does not have yet may be ready already, and record a higher keep.
	if len(expired) == 0 || v.observed.lastCreated.After(v.observed.lastSeen) {
		return
	}
	inputs := slices.Clone(v.Inputs)
	for _, s := range v.snapshots {
		inputs = append(inputs, s.Input(Kind().GroupVersionResource()).Precondition())
	}
	isExpired := func(s *volumeSnapshot) bool {
		return slices.ContainsFunc(expired, func(result retentionResult) bool { return result.volumeSnapshot == s })
	}
	remaining := slices.DeleteFunc(slices.Clone(h.scheduled), isExpired)
	p := &pruning{remaining: remaining, since: caches.LastReceived(inputs)}
	for _, result := range expired {
		change := Kind().Change(decision.Delete, result.volumeSnapshot, "prune the snapshot", result.reason)
		change.Independent = true
		change.Confirm, change.GracePeriod = inputs, deletionGracePeriod
		change.Verify = func(ctx context.Context) error { return v.confirmDeletion(ctx, result.volumeSnapshot, p) }
		v.ConfirmPolicies(&change)
		d.Changes = append(d.Changes, change)
	}
}

// noteLoweredKeep says in a plan what a new keep will delete, while that can still be prevented.
func noteLoweredKeep(
	d *reconcile.Decision, v view, h history, keep retention.Keep, zone *time.Location, next time.Time,
) {
	if len(h.ready) == 0 || h.ready[0].keep() == keep.String() || next.IsZero() {
		return
	}
	times := append([]time.Time{next}, scheduledTimes(h.ready)...)
	recorded, err := retention.Parse(h.ready[0].keep())
	byCurrent, byRecorded := keep.Select(times, zone)[1:], recorded.Select(times, zone)[1:]
	var names []string
	isLowered := err != nil
	for i, s := range h.ready {
		if len(byCurrent[i]) == 0 && v.whySpared(s) == "" {
			names = append(names, s.Name)
			isLowered = isLowered || len(byRecorded[i]) > 0
		}
	}
	if isLowered && len(names) > 0 {
		d.Note("KeepLowered",
			fmt.Sprintf("Once the next snapshot is ready, the keep %s deletes %s: %s",
				keep, output.Count(len(names), "snapshot"), strings.Join(names, ", ")),
			"To save one, raise the keep again, or annotate the VolumeSnapshot with "+holdKey+".")
	}
}

// describeSnapshots adds a fact for each snapshot. notPruned says why there are no results, if that is known.
func describeSnapshots(d *reconcile.Decision, h history, results []retentionResult, notPruned string) {
	d.AddFacts(func() (facts []decision.Fact) {
		outcomes := map[*volumeSnapshot]string{}
		for _, result := range results {
			outcomes[result.volumeSnapshot] = "kept " + result.reason
			if result.expired {
				outcomes[result.volumeSnapshot] = "expired, as " + result.reason
			}
		}
		for _, s := range slices.Concat(h.scheduled, h.manual) {
			state, outcome := "not ready", outcomes[s]
			if notPruned != "" {
				outcome = cmp.Or(outcome, "kept, as "+notPruned)
			}
			switch {
			case s.ready:
				state = "ready"
			case slices.Contains(h.failed, s):
				state = "failed"
			}
			if s.errorMessage != "" {
				state += fmt.Sprintf(" (%.200s)", s.errorMessage)
			}
			switch {
			case slices.Contains(h.manual, s):
				outcome = "not a scheduled one, so it is never pruned"
			case !s.ready && !slices.Contains(h.failed, s):
				outcome = "does not count"
			}
			facts = append(facts, decision.Fact{Name: s.Name, Value: strings.TrimSuffix(state+"; "+outcome, "; ")})
		}
		return facts
	})
}
