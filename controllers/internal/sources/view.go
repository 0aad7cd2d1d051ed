package sources

import (
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/settings"
)

// View is one PVC with all its sources, as they are cached. An object that does not exist is nil.
type View struct {
	// Effect has the PVC, its PV and its Namespace too.
	policy.Effect
	Class    *caches.Annotated
	Settings settings.Values
	// Inputs are the settings and the annotated objects, for confirming a change.
	Inputs []caches.Input
}

// PrecedenceInput returns what the precedence is resolved from.
func (v View) PrecedenceInput() precedence.Input {
	return precedence.Input{
		Effect:    v.Effect,
		Class:     v.Class,
		Order:     v.Settings.Precedence,
		OrderFrom: v.Settings.PrecedenceFrom,
	}
}

// Obstacle returns the outcome for a PVC about which nothing can be decided for now, or "".
func (v View) Obstacle() string {
	switch {
	case v.PVC.Deleting || v.Namespace == nil || v.Namespace.Deleting:
		return "nothing is written, as the PVC or its namespace is being deleted"
	case !v.PVC.Bound || v.PV == nil:
		return "nothing is written until the PVC is bound to a volume"
	case v.Driver() == "":
		return "" // No source can give it a schedule, so none needs to be known.
	case v.Settings.Precedence == precedence.Unknown:
		return "nothing is written, as the precedence is unknown: " + v.Settings.PrecedenceFrom
	case v.PoliciesUnknown:
		return "nothing is written, as " + v.Paused()
	}
	return ""
}

// LastChanged returns when the last change to any of the sources reached its cache.
func (v View) LastChanged() caches.Instant { return max(caches.LastReceived(v.Inputs), v.ChangedAt()) }
