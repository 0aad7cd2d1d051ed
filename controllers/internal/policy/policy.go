// Package policy reads VolumePolicies, and says what they mean together for one volume and one operation. It knows an
// operation only by its name, and nothing of annotations or of how a run is made.
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/retention"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

const maxTimeout = 24 * time.Hour

// Kind returns the kind VolumePolicy.
func Kind() reconcile.Kind {
	version := schema.GroupVersion{Group: "volume-manager.io", Version: "v1alpha1"}
	return reconcile.Kind{GroupVersionKind: version.WithKind("VolumePolicy"), Resource: "volumepolicies"}
}

// Policy is the record of a VolumePolicy.
type Policy struct {
	caches.Meta
	// Object is the policy as it is stored.
	Object *v1alpha1.VolumePolicy
	// Problems say which fields are invalid, and StepWarnings which schedules have a step that is too large.
	Problems, StepWarnings []string

	namespaces, pvcs labels.Selector
	// scopeUnknown says that a selector or the mode is invalid, so that it is not known which PVCs the policy governs.
	// It then counts as matching, but only to hold runs and changes back.
	scopeUnknown bool
	rules        map[string]*Rule
}

// Rule is what one policy says of one operation.
type Rule struct {
	Policy *Policy
	// Schedule is nil if the rule has none.
	Schedule *string
	Disabled bool
	// Invalid says that the rule, or its policy's match, has a problem.
	Invalid bool

	suspend         bool
	window          *timing.Window
	timeout, maxAge time.Duration
}

// String returns KIND/NAME.
func (p *Policy) String() string { return Kind().Kind + "/" + p.Name }

// Enforces reports whether the policy overrides annotations.
func (p *Policy) Enforces() bool { return p.Object.Spec.Mode == v1alpha1.Enforce }

// compareRank sorts the strongest policy first.
func compareRank(a, b *Policy) int {
	if a.Enforces() != b.Enforces() {
		if a.Enforces() {
			return -1
		}
		return 1
	}
	return cmp.Or(cmp.Compare(b.Object.Spec.Priority, a.Object.Spec.Priority), strings.Compare(a.Name, b.Name))
}

func (p *Policy) matches(v Volume) bool {
	match := &p.Object.Spec.Match
	isListed := func(list []string, item string) bool { return len(list) == 0 || slices.Contains(list, item) }
	return isListed(match.StorageClasses, v.class()) && isListed(match.Drivers, v.Driver()) &&
		(p.namespaces.Empty() || p.namespaces.Matches(v.namespaceLabels())) &&
		(p.pvcs.Empty() || p.pvcs.Matches(v.pvcLabels()))
}

// Compile checks a policy, and returns its record. It repeats the checks of the CRD, which a file has not passed.
func Compile(obj *v1alpha1.VolumePolicy, schedules *cronspec.Parser) *Policy {
	p := &Policy{Meta: caches.MetaOf(obj), Object: obj, rules: map[string]*Rule{}}
	caches.TrimMeta(&obj.ObjectMeta)
	obj.Annotations = nil

	if mode := obj.Spec.Mode; mode != "" && mode != v1alpha1.Default && mode != v1alpha1.Enforce {
		p.invalid("mode", mode, errors.New("it must be one of Default, Enforce"))
	}
	p.namespaces = p.compileSelector("match.namespaceSelector", obj.Spec.Match.NamespaceSelector)
	p.pvcs = p.compileSelector("match.pvcSelector", obj.Spec.Match.PVCSelector)
	p.scopeUnknown = len(p.Problems) > 0
	for _, block := range obj.Blocks() {
		if block.Spec != nil {
			p.rules[block.Operation] = p.compileRule(block.Field, block.Spec, schedules)
		}
	}
	// An invalid keep leaves the rule valid, as snapshots are still taken then.
	if snapshot := obj.Spec.Snapshot; snapshot != nil && snapshot.Keep != nil {
		if keep := retention.Keep(*snapshot.Keep); keep.Validate() != nil {
			p.invalid("snapshot.keep", keep, keep.Validate())
		}
	}
	return p
}

func (p *Policy) invalid(field string, value any, err error) {
	p.Problems = append(p.Problems, fmt.Sprintf("spec.%s %.100q is invalid: %.300v", field, value, err))
}

func (p *Policy) compileSelector(field string, selector *v1alpha1.Selector) labels.Selector {
	if selector == nil {
		return labels.Everything()
	}
	standard := &metav1.LabelSelector{}
	for _, requirement := range selector.MatchExpressions {
		standard.MatchExpressions = append(standard.MatchExpressions, metav1.LabelSelectorRequirement(requirement))
	}
	// Map order would pick a different error each time, and each would be a new status and a new Event.
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		standard.MatchExpressions = append(standard.MatchExpressions, metav1.LabelSelectorRequirement{
			Key:      key,
			Operator: metav1.LabelSelectorOpIn,
			Values:   []string{selector.MatchLabels[key]},
		})
	}
	compiled, err := metav1.LabelSelectorAsSelector(standard)
	if err != nil {
		p.Problems = append(p.Problems, fmt.Sprintf("spec.%s is invalid: %.300v", field, err))
		return labels.Everything()
	}
	return compiled
}

func (p *Policy) compileRule(field string, spec *v1alpha1.Operation, schedules *cronspec.Parser) *Rule {
	problemsBefore := len(p.Problems)
	rule := &Rule{
		Policy:   p,
		Schedule: spec.Schedule,
		Disabled: spec.Enabled != nil && !*spec.Enabled,
		suspend:  spec.Suspend,
	}
	if spec.Schedule != nil {
		p.compileSchedule(field+".schedule", *spec.Schedule, schedules)
	}
	if spec.Window != nil {
		rule.window = p.compileWindow(field+".window", spec.Window)
	}
	if spec.Timeout != "" {
		rule.timeout = p.compileDuration(field+".timeout", spec.Timeout)
	}
	if rule.timeout > maxTimeout {
		p.invalid(field+".timeout", spec.Timeout, errors.New("it must be at most 24h"))
		rule.timeout = 0
	}
	if spec.MaxAge != "" {
		rule.maxAge = p.compileDuration(field+".maxAge", spec.MaxAge)
	}
	rule.Invalid = p.scopeUnknown || len(p.Problems) > problemsBefore
	return rule
}

// compileSchedule returns nil for an invalid schedule.
func (p *Policy) compileSchedule(field, text string, parser *cronspec.Parser) *cronspec.Schedule {
	schedule, err := parser.Parse(text)
	if err != nil {
		p.invalid(field, text, err)
	} else if schedule.StepWarning != "" {
		p.StepWarnings = append(p.StepWarnings, fmt.Sprintf("In spec.%s, %s", field, schedule.StepWarning))
	}
	return schedule
}

// compileWindow returns a window that never opens for an invalid one.
func (p *Policy) compileWindow(field string, spec *v1alpha1.Window) *timing.Window {
	text := spec.Schedule
	if spec.TimeZone != "" {
		text = "CRON_TZ=" + spec.TimeZone + " " + text
	}
	opens := p.compileSchedule(field+".schedule", text, cronspec.NewParser(0))
	duration := p.compileDuration(field+".duration", spec.Duration)
	if opens == nil || duration == 0 {
		return &timing.Window{}
	}
	window, err := timing.NewWindow(opens, duration)
	if err != nil {
		p.invalid(field+".schedule", spec.Schedule, err)
		return &timing.Window{}
	}
	return window
}

// compileDuration returns 0 for an invalid duration.
func (p *Policy) compileDuration(field string, text v1alpha1.Duration) time.Duration {
	duration, err := time.ParseDuration(string(text))
	if err != nil || duration < time.Second {
		p.invalid(field, text, errors.New("it must be a duration of at least 1s, in h, m and s, such as 90m or 2160h"))
		return 0
	}
	return duration
}
