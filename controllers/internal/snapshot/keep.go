package snapshot

import (
	"fmt"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/retention"
)

// keepInForce is a PVC's keep. Without a valid one nothing is pruned, and new snapshots record none.
type keepInForce struct {
	retention.Keep
	valid bool
	// source is the KIND/NAME of the object that gives it, or gave it. It is empty for the default.
	source string
}

func (r rules) resolveKeep(d *reconcile.Decision, resolved precedence.Result, h history) keepInForce {
	source, text := r.precedence.Setting(d, resolved, keepKey, func(p *v1alpha1.VolumePolicy) (string, bool) {
		keep := p.Spec.Snapshot.Keep
		if keep == nil {
			return "", false
		}
		return retention.Keep(*keep).String(), true
	})
	recorded, recordedBy := lastRecordedKeep(h)
	// A StorageClass is edited by deleting and creating it. A weaker source must not take its place in between.
	mayBeOfMissingClass := resolved.AwaitsClass(recorded.source, source)
	switch {
	case source != nil && source.Rule != nil && source.Rule.Invalid:
		d.Note("InvalidPolicy", source.Name()+" gives the keep, and is invalid",
			"Fix it. Until then snapshots are taken, and none is pruned.")
		return keepInForce{}
	case source != nil && !mayBeOfMissingClass:
		keep, valid := parseKeep(d, source.Object, text)
		if valid {
			d.AddFact("Keep", "%s (%s)", keep, source.Name())
		}
		return keepInForce{Keep: keep, valid: valid, source: source.Name()}
	case recorded.valid:
		d.AddFact("Keep", "%s (recorded on %s, as no source gives one)", recorded.Keep, recordedBy)
		return recorded
	case len(h.scheduled) == 0:
		d.AddFact("Keep", "%s (the default)", retention.Default())
		return keepInForce{Keep: retention.Default(), valid: true}
	}
	d.Warn("InvalidKeep", "No source gives a keep, and the PVC's newest snapshot records none",
		"Set "+keepKey+". Until then snapshots are taken, and none is pruned.")
	return keepInForce{}
}

// lastRecordedKeep returns the keep of the newest snapshot, and that snapshot's name. An older snapshot's does not
// count: it may be lower than what an invalid keep since then was meant to say.
func lastRecordedKeep(h history) (keepInForce, string) {
	if len(h.scheduled) == 0 {
		return keepInForce{}, ""
	}
	newest := h.scheduled[0]
	keep, err := retention.Parse(newest.keep())
	return keepInForce{Keep: keep, valid: err == nil, source: newest.origin.Value().keepSource}, newest.Name
}

// parseKeep adds a Warning on the source of a keep that is invalid.
func parseKeep(d *reconcile.Decision, source decision.Object, text string) (keep retention.Keep, valid bool) {
	keep, err := retention.Parse(text)
	if err != nil {
		d.WarnOn(source, "InvalidKeep",
			fmt.Sprintf("The keep %.100q of %s/%s is invalid: %v", text, source.Kind, source.Name, err),
			"Fix "+keepKey+" there. Until then snapshots are taken, and none is pruned.")
	}
	return keep, err == nil
}
