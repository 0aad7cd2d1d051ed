package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
	"github.com/volumecontrollermanager/volume-controller-manager/test/seeded"
)

// The model restates docs/policies.md, and shares no code with the controller.

const (
	off     = "off"
	invalid = "invalid"
)

// modelPolicy has "" for each field that is not set. says is a schedule, off or invalid.
type modelPolicy struct {
	name                          string
	enforce, suspend, badSelector bool
	priority                      int
	team, notTier, class, driver  string
	says                          string
	// windowHour is when its window of one hour opens, or -1. 24 makes it invalid.
	windowHour, timeoutHours, maxAgeHours int
}

type modelVolume struct {
	team, tier, driver string
	// annotations say what the PVC, its Namespace and its StorageClass do.
	annotations [3]string
	scFirst     bool
}

type modelOutcome struct {
	// schedule is "" for no CronJob, and invalid if the PVC is to stay as it is.
	schedule, source string
	suspended        bool
	// windowHour is -1 without a window, and 24 for a closed one.
	windowHour, timeoutHours, maxAgeHours int
}

func (p modelPolicy) matches(v modelVolume) bool {
	return (p.team == "" || p.team == v.team) && (p.badSelector || p.notTier == "" || p.notTier != v.tier) &&
		(p.class == "" || p.class == "fast") && (p.driver == "" || p.driver == v.driver)
}

func (p modelPolicy) rank() string { return fmt.Sprint(!p.enforce, 9-p.priority, p.name) }

func model(policies []modelPolicy, v modelVolume) modelOutcome {
	matching := slices.DeleteFunc(slices.Clone(policies), func(p modelPolicy) bool { return !p.matches(v) })
	slices.SortFunc(matching, func(a, b modelPolicy) int { return cmp.Compare(a.rank(), b.rank()) })
	o := modelOutcome{windowHour: -1}
	decided, windowIsCertain := false, false
	decide := func(says, source string) {
		if !decided && says != "" {
			decided, o.schedule, o.source = true, says, source
		}
	}
	decideByPolicies := func(enforce bool) {
		for _, p := range matching {
			if p.enforce == enforce && p.says != "" && (p.badSelector || p.windowHour == 24) {
				decide(invalid, "")
			} else if p.enforce == enforce {
				decide(p.says, "VolumePolicy/"+p.name)
			}
		}
	}

	decideByPolicies(true)
	annotations := v.annotations[:]
	sources := []string{"PersistentVolumeClaim/data", "Namespace/shop", "StorageClass/fast"}
	if v.scFirst {
		annotations, sources = annotations[2:], sources[2:]
	}
	if slices.Contains(annotations, off) {
		decide(off, "")
	}
	for i, says := range annotations {
		decide(says, sources[i])
	}
	decideByPolicies(false)
	if o.schedule == off {
		o.schedule = ""
	}
	if o.schedule == "" || o.schedule == invalid {
		o.source = ""
	}

	for _, p := range matching {
		o.suspended = o.suspended || p.suspend
		if p.windowHour >= 0 && o.windowHour < 0 {
			o.windowHour, windowIsCertain = p.windowHour, !p.badSelector
		} else if p.windowHour >= 0 && !windowIsCertain {
			o.windowHour = 24
		}
		if !p.badSelector {
			o.timeoutHours, o.maxAgeHours = cmp.Or(o.timeoutHours, p.timeoutHours), cmp.Or(o.maxAgeHours, p.maxAgeHours)
		}
	}
	return o
}

func oneOf[V any](t *rapid.T, label string, values ...V) V {
	return rapid.SampledFrom(values).Draw(t, label)
}

func drawSays(t *rapid.T, minute int) string {
	own := fmt.Sprint(minute, " 0 * * *")
	return oneOf(t, "says", "", "", "", own, own, own, off, invalid)
}

func drawPolicy(t *rapid.T, n int) modelPolicy {
	return modelPolicy{
		name:         fmt.Sprint(oneOf(t, "name", "a", "b", "c"), n),
		enforce:      oneOf(t, "enforce", false, false, true),
		suspend:      oneOf(t, "suspend", false, false, false, false, true),
		badSelector:  oneOf(t, "bad selector", false, false, false, false, false, true),
		priority:     oneOf(t, "priority", 0, 0, 1, 2),
		team:         oneOf(t, "team", "", "", "shop", "bank"),
		notTier:      oneOf(t, "not tier", "", "", "db"),
		class:        oneOf(t, "class", "", "", "fast", "slow"),
		driver:       oneOf(t, "driver", "", "", "rbd", "ebs"),
		says:         drawSays(t, n),
		windowHour:   oneOf(t, "window", -1, -1, -1, 1+n, 1+n, 24),
		timeoutHours: oneOf(t, "timeout", 0, 1+n),
		maxAgeHours:  oneOf(t, "maxAge", 0, 1+n),
	}
}

func (p modelPolicy) object() *v1alpha1.VolumePolicy {
	hours := func(n int) v1alpha1.Duration {
		if n == 0 {
			return ""
		}
		return v1alpha1.Duration(fmt.Sprint(n, "h"))
	}
	block := &v1alpha1.Operation{Suspend: p.suspend, Timeout: hours(p.timeoutHours), MaxAge: hours(p.maxAgeHours)}
	if p.says == off {
		block.Enabled = new(false)
	} else if p.says != "" {
		block.Schedule = &p.says
	}
	if p.windowHour >= 0 {
		block.Window = &v1alpha1.Window{Schedule: fmt.Sprintf("0 %d * * *", p.windowHour), Duration: "1h"}
	}
	// The other operation's block must make no difference.
	other := &v1alpha1.Operation{Schedule: new(invalid), Suspend: true}
	spec := v1alpha1.Spec{Priority: int32(p.priority), ReclaimSpace: block, KeyRotation: other}
	if p.enforce {
		spec.Mode = v1alpha1.Enforce
	}
	spec.Match.StorageClasses, spec.Match.Drivers = strings.Fields(p.class), strings.Fields(p.driver)
	if p.team != "" {
		spec.Match.NamespaceSelector = &v1alpha1.Selector{MatchLabels: map[string]string{"team": p.team}}
	}
	if p.badSelector {
		spec.Match.PVCSelector = &v1alpha1.Selector{MatchLabels: map[string]string{"not a key": ""}}
	} else if p.notTier != "" {
		notIn := v1alpha1.Requirement{Key: "tier", Operator: metav1.LabelSelectorOpNotIn, Values: []string{p.notTier}}
		spec.Match.PVCSelector = &v1alpha1.Selector{MatchExpressions: []v1alpha1.Requirement{notIn}}
	}
	return &v1alpha1.VolumePolicy{ObjectMeta: metav1.ObjectMeta{Name: p.name}, Spec: spec}
}

func (m modelVolume) view(r rules, policies []modelPolicy) view {
	v := newView()
	v.PV.Source.CSIDriver = m.driver
	v.Namespace.Labels = caches.PairsOf(map[string]string{"team": m.team})
	if m.tier != "" {
		v.PVC.Labels = caches.PairsOf(map[string]string{"tier": m.tier})
	}
	for i, annotations := range []*caches.Pairs{&v.PVC.Annotations, &v.Namespace.Annotations, &v.Class.Annotations} {
		if says := m.annotations[i]; says == off {
			annotate(annotations, r.keys.enable, "false")
		} else if says != "" {
			annotate(annotations, r.keys.schedule, says)
		}
	}
	if m.scFirst {
		v.Settings.Precedence = precedence.SCFirst
	}
	var compiled []*policy.Policy
	for _, p := range policies {
		compiled = append(compiled, policy.Compile(p.object(), r.parser))
	}
	v.Effect = policy.NewSet(compiled).Effect(r.op.Name, v.Volume)
	return v
}

func observe(r rules, v view) modelOutcome {
	o := modelOutcome{
		suspended:    v.Paused() != "",
		windowHour:   -1,
		timeoutHours: int(v.PolicyTimeout.Hours()),
		maxAgeHours:  int(v.MaxAge.Hours()),
	}
	if v.Window.NeverOpens() {
		o.windowHour = 24
	} else if v.Window != nil {
		o.windowHour = v.Window.NextOpen(time.Unix(0, 0)).UTC().Hour()
	}
	d := r.decide(v)
	if d.State == stateInvalid {
		o.schedule = invalid
	} else if len(d.Changes) > 0 {
		created := d.Changes[0].New.(*apis.CronJob)
		o.schedule, o.source = created.Spec.Schedule, created.Annotations[operation.ScheduleSource]
	}
	return o
}

func TestPoliciesAndAnnotationsAgreeWithAModel(t *testing.T) {
	filter, _ := labelfilter.New("")
	r := newRules(operation.All()[0], cronspec.NewParser(time.Minute), filter)
	seeded.Check(t, 5000, func(t *rapid.T) {
		var policies []modelPolicy
		for n := range rapid.IntRange(0, 6).Draw(t, "policies") {
			policies = append(policies, drawPolicy(t, n))
		}
		volume := modelVolume{
			team:        oneOf(t, "its team", "shop", "bank"),
			tier:        oneOf(t, "its tier", "", "db", "web"),
			driver:      oneOf(t, "its driver", "rbd", "ebs"),
			annotations: [3]string{drawSays(t, 10), drawSays(t, 11), drawSays(t, 12)},
			scFirst:     oneOf(t, "sc-first", false, true),
		}
		v, want := volume.view(r, policies), model(policies, volume)
		if got := observe(r, v); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}

		existing("ours", 0)(&v)
		changes := r.decide(v).Changes
		deletes := slices.ContainsFunc(changes, func(c reconcile.Change) bool { return c.Verb == decision.Delete })
		if deletes != (want.schedule == "" && !want.suspended) || (want.schedule == invalid && len(changes) > 0) {
			t.Fatalf("for %+v, an existing CronJob gets %+v", want, changes)
		}
	})
}
