package precedence

import (
	"fmt"
	"strings"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// describe adds a fact for the order, and one for each source.
func (r Rules) describe(d *reconcile.Decision, in Input, result Result) {
	d.AddFacts(func() []decision.Fact {
		order := fmt.Sprintf("%s (%s)", in.Order, in.OrderFrom)
		if result.Order != in.Order {
			order = fmt.Sprintf("%s, as StorageClass/%s lists this namespace in %s",
				result.Order, in.PVC.Class, OverrideAnnotation)
		}
		facts := []decision.Fact{{Name: "Precedence", Value: order}}
		for _, s := range result.Sources {
			facts = append(facts, decision.Fact{Name: s.Name(), Value: r.says(s)})
			switch {
			case s.Object.Kind != reconcile.NamespaceKind().Kind: // A missing StorageClass follows the Namespace.
			case in.PVC.Class == "":
				facts = append(facts, decision.Fact{Name: "StorageClass", Value: "none"})
			case result.ClassMissing:
				const missing = "does not exist, so its schedule is unknown"
				facts = append(facts, decision.Fact{Name: "StorageClass/" + in.PVC.Class, Value: missing})
			}
		}
		return facts
	})
}

// Observe adds what a PVC's own annotations say, and what is wrong with them, for a caller who can read no other
// source.
func (r Rules) Observe(d *reconcile.Decision, annotations caches.Pairs) {
	r.CheckKeys(d, d.Object, annotations)
	own := r.annotated(d.Object, annotations, true)
	d.AddFact(own.Name(), "%s", r.says(own))
	d.AddFact("Outcome", "not known, as the other sources of a schedule could not be read")
	r.Check(d, annotations)
}

func (r Rules) says(s *Source) string {
	text := "no schedule"
	if s.HasSchedule || s.forOtherDrivers {
		text = fmt.Sprintf("%.100q", s.Schedule)
	}
	var remarks []string
	if enable, ok := s.Annotations.Lookup(r.EnableKey); ok {
		text += fmt.Sprintf(", and enable: %.20q", enable)
	}
	if s.Rule != nil {
		if s.Disabled {
			text += ", and enabled: false"
		}
		remarks = append(remarks, fmt.Sprint(s.mode(), ", priority ", s.Rule.Policy.Object.Spec.Priority))
		if s.Rule.Invalid {
			remarks = append(remarks, "invalid")
		}
	}
	switch {
	case !s.Counts && (s.schedulesOrDisables() || s.forOtherDrivers):
		remarks = append(remarks, "does not count under sc-first")
	case s.forOtherDrivers:
		remarks = append(remarks, "for other drivers")
	}
	if len(remarks) > 0 {
		text += " (" + strings.Join(remarks, "; ") + ")"
	}
	return text
}

func (s *Source) mode() string {
	if s.IsEnforced() {
		return "Enforce"
	}
	return "Default"
}

// Why says what the winner asks for and why it wins, or that there is none.
func (r Rules) Why(result Result) string {
	winner := result.Winner
	switch {
	case winner == nil:
		return "no source that counts has a schedule"
	case winner.Disabled && winner.Rule == nil:
		return fmt.Sprintf(`%s has %s: "false"`, winner.Name(), r.EnableKey)
	}
	asks := "enabled: false"
	if result.Schedule != nil {
		asks = fmt.Sprintf("%q", result.Schedule.Text)
	}
	switch {
	case winner.IsEnforced():
		return fmt.Sprintf("%s wins as the highest-ranking Enforce policy, with %s", winner.Name(), asks)
	case winner.IsDefault():
		return fmt.Sprintf("%s wins as the highest-ranking Default policy, with %s, since no annotation applies",
			winner.Name(), asks)
	}
	return fmt.Sprintf("%s wins under %s, with %s", winner.Name(), result.Order, asks)
}
