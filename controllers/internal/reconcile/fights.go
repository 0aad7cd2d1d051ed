package reconcile

import (
	"encoding/json"
	"hash/maphash"
	"maps"
	"sync"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
)

const (
	// freeRepeats is how often the same write is made without delay. A user may well undo it a few times.
	freeRepeats       = 5
	firstFightBackoff = 2 * time.Second
	maxFightBackoff   = 10 * time.Minute
	// fightMemory is how long after a write its repetition still counts.
	fightMemory = 2 * maxFightBackoff

	stateContested = "contested"
)

// fights detects that someone keeps undoing a controller's writes, whoever that is. The sign is that an object needs
// the same write again and again, with no other write of ours to that kind of object in between. Every write leaves an
// entry, so the entries hold only hashes.
type fights struct {
	seed maphash.Seed

	mu        sync.Mutex
	byTarget  map[uint64]repetition
	nextSweep time.Time
}

type repetition struct {
	intent uint32
	count  int32
	// lastWrite is in Unix nanoseconds.
	lastWrite int64
}

// fightID identifies what a change writes to, and what it writes.
type fightID struct {
	target uint64
	intent uint32
}

func newFights() *fights { return &fights{seed: maphash.MakeSeed(), byTarget: map[uint64]repetition{}} }

// identify takes the object that the decision is about, and one of its changes.
func (f *fights) identify(subject decision.Object, change Change) fightID {
	intent := change.Intent
	if intent == "" {
		patch, _ := json.Marshal(change.Patch) // If it does not encode, the write fails too.
		intent = string(change.Verb) + change.Object.Name + string(patch)
	}
	return fightID{
		target: maphash.String(f.seed, string(subject.UID)+change.Object.Kind+change.Subresource),
		intent: uint32(maphash.String(f.seed, intent)),
	}
}

// notBefore returns when a write may be repeated. That is the zero time unless there is a fight.
func (f *fights) notBefore(id fightID) time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.byTarget[id.target]
	if r.intent != id.intent || r.count < freeRepeats {
		return time.Time{}
	}
	backoff := min(firstFightBackoff<<min(r.count-freeRepeats, 16), maxFightBackoff)
	return time.Unix(0, r.lastWrite).Add(backoff)
}

// wrote counts a write, and reports whether it was part of a fight.
func (f *fights) wrote(id fightID, now time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	isForgotten := func(_ uint64, r repetition) bool { return now.Sub(time.Unix(0, r.lastWrite)) > fightMemory }
	if now.After(f.nextSweep) {
		maps.DeleteFunc(f.byTarget, isForgotten)
		f.nextSweep = now.Add(fightMemory)
	}
	r := f.byTarget[id.target]
	if r.intent != id.intent || isForgotten(id.target, r) {
		r = repetition{intent: id.intent}
	}
	r.count++
	r.lastWrite = now.UnixNano()
	f.byTarget[id.target] = r
	return r.count >= freeRepeats
}

func fightFinding(controller string, change Change) decision.Finding {
	return decision.Finding{
		Type:   decision.Warning,
		Reason: "CompetingController",
		Message: "Something keeps undoing what the " + controller + " controller writes to a " + change.Object.Kind +
			", so it backs off for up to 10 minutes",
		Cause: string(change.Verb) + " " + change.Object.String() + ": " + change.Summary,
		Remedy: "Find the other writer in the object's managedFields or in the audit log, and stop it. " +
			"If it is the manager of csi-addons, see docs/csi-addons.md.",
	}
}
