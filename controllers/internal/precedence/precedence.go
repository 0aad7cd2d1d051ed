// Package precedence says whose schedule a PVC follows for one operation: a policy's, or that in an annotation on the
// PVC, its Namespace or its StorageClass. It knows an operation only by its title and the keys of its annotations, and
// nothing of what is done with a schedule.
package precedence

import (
	"slices"
	"strings"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// OverrideAnnotation lists, on a StorageClass, the namespaces that are exempt from sc-first.
const OverrideAnnotation = "volume-manager.io/override-namespaces"

// Order says which annotations count.
type Order string

// The orders. Unknown means that the settings have had no good value yet.
const (
	Unknown  Order = ""
	PVCFirst Order = "pvc-first"
	SCFirst  Order = "sc-first"
)

// Rules are what holds for every PVC, under one operation.
type Rules struct {
	// Title is the operation's name in a sentence.
	Title string
	// Prefix is that of its annotations, without the slash.
	Prefix string
	// ScheduleKey, EnableKey and DriversKey are those of the annotations that are read here.
	ScheduleKey, EnableKey, DriversKey string
	// Exception says how else a tenant can get a schedule of their own under sc-first. It may be empty.
	Exception string
	Parser    *cronspec.Parser
	// Vocabulary must be set for CheckKeys.
	Vocabulary
}

// NewRules returns the Rules of an operation whose annotations have a prefix.
func NewRules(title, prefix string, parser *cronspec.Parser) Rules {
	return Rules{
		Title:       title,
		Prefix:      prefix,
		ScheduleKey: prefix + "/schedule",
		EnableKey:   prefix + "/enable",
		DriversKey:  prefix + "/drivers",
		Parser:      parser,
	}
}

// Input is all that the precedence rests on. The PVC, its PV and its Namespace exist.
type Input struct {
	policy.Effect
	// Class is nil if the PVC has none, or it does not exist.
	Class *caches.Annotated
	// Order is the setting, and OrderFrom says where it came from.
	Order     Order
	OrderFrom string
	// PVCScheduleIsCopy says that a program put the schedule on the PVC, so that no user is waiting for its effect.
	PVCScheduleIsCopy bool
	// WhyPVCNeedsSchedule is set if the volume gets no runs without a schedule on the PVC, whichever source wins.
	WhyPVCNeedsSchedule string
	// HasException says that the user has taken control by other means, and needs no Warning of what is ignored.
	HasException bool
}

// Source is what one policy or annotated object says of the operation.
type Source struct {
	Object decision.Object
	// Rule is set for a policy, and Annotations for any other source.
	Rule        *policy.Rule
	Annotations caches.Pairs

	Schedule              string
	HasSchedule, Disabled bool
	// Counts is false for a source that sc-first ignores.
	Counts bool
	// forOtherDrivers says that a Namespace has a schedule, but not for this volume's driver.
	forOtherDrivers bool
}

// Name returns KIND/NAME.
func (s *Source) Name() string { return s.Object.Kind + "/" + s.Object.Name }

// IsEnforced reports whether the source is a policy that overrides annotations.
func (s *Source) IsEnforced() bool { return s.Rule != nil && s.Rule.Policy.Enforces() }

// IsDefault reports whether the source is a policy that annotations override.
func (s *Source) IsDefault() bool { return s.Rule != nil && !s.Rule.Policy.Enforces() }

// IsPVC reports whether the source is the PVC itself.
func (s *Source) IsPVC() bool { return s.Object.Kind == reconcile.PVCKind().Kind }

func (s *Source) schedulesOrDisables() bool { return s.HasSchedule || s.Disabled }

// Result is what the sources say together.
type Result struct {
	// Sources are all that match the PVC, the strongest first.
	Sources []*Source
	// Winner gives the schedule, or switches the operation off. It is nil if no source does either.
	Winner *Source
	// Schedule is the Winner's. It is nil if there is none, or if the Winner is invalid.
	Schedule *cronspec.Schedule
	// Invalid says that the Winner has a problem. No weaker source takes its place.
	Invalid bool
	// Order is the one that holds for this PVC.
	Order Order
	// ClassMissing says that the PVC names a StorageClass that does not exist, so that one source is unknown.
	ClassMissing bool
}

// AwaitsClass reports whether a value in force must stay because the StorageClass is missing, as it is while someone
// re-creates it. formerSource is the KIND or KIND/NAME that gave the value, and winner is what would give it now. A PVC
// may name a class that never existed, so a value that does not depend on the class follows its source.
func (r Result) AwaitsClass(formerSource string, winner *Source) bool {
	if !r.ClassMissing || (winner != nil && !winner.IsDefault()) {
		return false
	}
	switch kind, _, _ := strings.Cut(formerSource, "/"); kind {
	case "", policy.Kind().Kind:
		return false
	case reconcile.PVCKind().Kind, reconcile.NamespaceKind().Kind:
		return r.Order != PVCFirst // It was the class that let these count.
	}
	return true
}

// Resolve finds the winner, and adds to a decision what each source says and what is wrong with it.
func (r Rules) Resolve(d *reconcile.Decision, in Input) Result {
	result := Result{Order: in.Order, ClassMissing: in.PVC.Class != "" && in.Class == nil}
	if in.Order == SCFirst && in.Class != nil &&
		isListed(in.Class.Annotations.Get(OverrideAnnotation), in.PVC.Namespace) {
		result.Order = PVCFirst
	}
	result.Sources = r.sources(in, result.Order)
	result.Winner = winner(result.Sources)

	switch winner := result.Winner; {
	case winner == nil: // There is no schedule to parse.
	case winner.Rule != nil && winner.Rule.Invalid:
		result.Invalid = true
		d.Note("InvalidPolicy", winner.Name()+" is invalid: "+strings.Join(winner.Rule.Policy.Problems, "; "),
			"Fix it. Until then the PVC stays as it is.")
	case !winner.Disabled:
		var err error
		if result.Schedule, err = r.Parser.Parse(winner.Schedule); err != nil {
			result.Invalid = true
			r.warnOfInvalidSchedule(d, winner.Name(), winner.Schedule, err)
		} else if winner.IsPVC() {
			r.warnOfLargeStep(d, winner.Name(), result.Schedule)
		}
	}
	if winner := result.Winner; winner != nil {
		d.Runs.Source = winner.Name()
		if !winner.Disabled {
			d.Runs.Schedule = winner.Schedule
		}
	}
	r.describe(d, in, result)
	r.reportIgnored(d, in, result)
	return result
}

// sources returns the Enforce policies, the PVC, its Namespace, its StorageClass and the Default policies.
func (r Rules) sources(in Input, order Order) []*Source {
	tenantsCount := order == PVCFirst
	namespace := r.annotated(reconcile.NamespaceKind().Ref(in.Namespace), in.Namespace.Annotations, tenantsCount)
	drivers := in.Namespace.Annotations.Get(r.DriversKey)
	if namespace.HasSchedule && strings.TrimSpace(drivers) != "" && !isListed(drivers, in.Driver()) {
		namespace.HasSchedule, namespace.forOtherDrivers = false, true
	}
	annotated := []*Source{r.annotated(reconcile.PVCKind().Ref(in.PVC), in.PVC.Annotations, tenantsCount), namespace}
	if in.Class != nil {
		class := reconcile.StorageClassKind().Ref(in.Class)
		annotated = append(annotated, r.annotated(class, in.Class.Annotations, true))
	}

	var enforced, defaults []*Source
	for _, rule := range in.Rules {
		s := &Source{Object: policy.Kind().Ref(rule.Policy), Rule: rule, Disabled: rule.Disabled, Counts: true}
		if rule.Schedule != nil {
			s.Schedule, s.HasSchedule = *rule.Schedule, true
		}
		if s.IsEnforced() {
			enforced = append(enforced, s)
		} else {
			defaults = append(defaults, s)
		}
	}
	return slices.Concat(enforced, annotated, defaults)
}

func (r Rules) annotated(object decision.Object, annotations caches.Pairs, counts bool) *Source {
	s := &Source{Object: object, Annotations: annotations, Counts: counts}
	s.Schedule, s.HasSchedule = annotations.Lookup(r.ScheduleKey)
	s.Disabled = strings.EqualFold(strings.TrimSpace(annotations.Get(r.EnableKey)), "false")
	return s
}

// winner returns the first source that counts and has a schedule or is disabled. Among the annotations, though,
// enable: "false" on any object beats a schedule on a stronger one.
func winner(sources []*Source) *Source {
	first := slices.IndexFunc(sources, func(s *Source) bool { return s.Counts && s.schedulesOrDisables() })
	if first < 0 {
		return nil
	}
	disabling := slices.IndexFunc(sources, func(s *Source) bool { return s.Rule == nil && s.Counts && s.Disabled })
	if sources[first].Rule == nil && disabling >= 0 {
		return sources[disabling]
	}
	return sources[first]
}

// isListed reports whether a comma-separated list has an item.
func isListed(list, item string) bool {
	return slices.ContainsFunc(strings.Split(list, ","), func(entry string) bool {
		return strings.TrimSpace(entry) == item
	})
}
