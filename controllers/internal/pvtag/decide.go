package pvtag

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const (
	stateTagged      = "tagged"
	statePending     = "pending"
	stateConflict    = "conflict"
	stateInvalid     = "invalid"
	stateNotFound    = "not_found"
	stateFailed      = "failed"
	stateSkipped     = "skipped"
	stateUnsupported = "unserved"
)

// view is all that a decision rests on.
type view struct {
	volume
	recorded record
	// observation is from a lookup of the volume as it is now.
	observation
	// owner is the volume in observation.sharedWith.
	owner volume
	now   time.Time
	// inputs are the PV, the PVC and the Namespace.
	inputs []caches.Input
	// operation returns the call that makes some changes.
	operation func(changes) *reconcile.Operation
}

// leaveAlone is the decision for a volume that no provider is asked about.
func leaveAlone(pv *caches.PV, state, why string) reconcile.Decision {
	d := reconcile.Decision{Object: reconcile.PVKind().Ref(pv), State: state}
	d.AddFact("Outcome", "the disk's tags are left as they are, as %s", why)
	return d
}

// decide is the pure function behind the controller, `plan`, `explain` and `status`.
func (r rules) decide(v view) reconcile.Decision {
	d := reconcile.Decision{Object: reconcile.PVKind().Ref(v.pv), State: stateTagged}
	switch {
	case pluginsdk.KindOf(v.read.Err) == pluginsdk.Unsupported:
		return leaveAlone(v.pv, stateUnsupported, v.read.Err.Error())
	case v.read.Err != nil:
		reportFailure(&d, v, "read", v.read.Err)
		d.Incomplete = d.State == stateFailed
		return d
	case v.sharedWith != "":
		d = leaveAlone(v.pv, stateSkipped, "the PersistentVolume "+v.sharedWith+" has the same disk, and tags it")
		if !slices.Equal(v.asked.candidates, r.candidates(v.owner)) {
			d.State = stateConflict
			d.Warn("TagConflict",
				"The PersistentVolume "+v.sharedWith+" has the same disk and other tags, and only those are set",
				"Put the annotation "+skipAnnotation+" on the one whose tags you do not want. "+
					"The tags that it has set then count as someone else's.")
		}
		return d
	}

	// Without a PVC the tags stay, so that they still say whose data the disk holds.
	c := r.compare(v.desired, v.recorded, v.disk, v.pvc != nil)
	d.AddFacts(func() []decision.Fact { return describe(v, c) })
	warnOfDropped(&d, v)
	warnOfDisk(&d, v, c)
	if !c.isEmpty() {
		d.State = statePending
		if v.update.Err != nil && !v.update.IsQuiet() {
			reportFailure(&d, v, "change", v.update.Err)
			// If the cloud refuses one of a tenant's tags, that must not keep the others off the disk.
			c = c.withoutPVCTags()
		}
		if v.now.Before(v.retryAt) {
			d.RecheckAfter = v.retryAt.Sub(v.now)
			return d
		}
	}
	if !c.record.equal(v.recorded) {
		d.Changes = append(d.Changes, recordChange(v.pv, c))
	}
	if !c.isEmpty() {
		d.Changes = append(d.Changes, updateChange(v, c, d.State))
	}
	return d
}

func recordChange(pv *caches.PV, c changes) reconcile.Change {
	change := reconcile.PVKind().Change(decision.Patch, pv,
		"annotate "+recordAnnotation, "it records which of the disk's tags are ours")
	if len(c.takenOver) > 0 {
		change.Reason = "pvTag.overwrite takes over someone else's tags " + strings.Join(c.takenOver, ", ")
		change.Irreversible = true
	}
	change.Set(c.record.annotation(pv.Handle), "metadata", "annotations", recordAnnotation)
	return change
}

func updateChange(v view, c changes, state string) reconcile.Change {
	var steps []string
	if len(c.remove) > 0 {
		steps = append(steps, "remove the tags "+formatTags(c.remove))
	}
	if len(c.set) > 0 {
		steps = append(steps, "set the tags "+formatTags(c.set))
	}
	change := reconcile.PVKind().Change(decision.Run, v.pv,
		strings.Join(steps, ", and "), "the disk's tags differ from their sources")
	change.Irreversible = c.overwrites
	// The record on the PV is what allows the call. Only adding a tag is harmless enough to trust the cached labels.
	change.Confirm = v.inputs
	if len(c.remove) == 0 && !c.overwrites {
		change.Confirm = v.inputs[:1]
	}
	change.Operation = v.operation(c)
	change.Operation.State = state
	return change
}

func formatTags(tags map[string]string) string {
	var items []string
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		items = append(items, key+"="+tags[key])
	}
	return strings.Join(items, ", ")
}

// describe has a fact for each candidate, and one for the disk's other tags.
func describe(v view, c changes) []decision.Fact {
	facts := []decision.Fact{{Name: "Disk", Value: fmt.Sprintf("%s (provider %s)", v.disk.ID, v.asked.provider)}}
	others := maps.Clone(v.disk.Tags)
	add := func(name string, tags []candidate, remark string) {
		for _, tag := range tags {
			text := fmt.Sprintf("%s=%s (from %s%s)", tag.Key, tag.Value, tag.source, remark)
			facts = append(facts, decision.Fact{Name: name, Value: text})
		}
	}
	add("Tag", c.ours, "")
	add("Tag", c.foreign, "; someone else has set it, so it is never changed or removed")
	add("Not set", c.conflicts, "; someone else has set another value")
	add("Not set", c.noRoom, "; the disk has no room for it")
	for _, tag := range v.desired.dropped {
		add("Not set", []candidate{tag.candidate}, "; "+tag.reason)
	}
	for _, tag := range slices.Concat(c.ours, c.foreign) {
		if onDisk, _ := v.disk.Lookup(tag.Key); onDisk.Value == tag.Value {
			delete(others, onDisk.Key)
		}
	}
	if len(others) > 0 {
		facts = append(facts, decision.Fact{Name: "Also on the disk", Value: formatTags(others)})
	}
	return facts
}
