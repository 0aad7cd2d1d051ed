package policy

import (
	"cmp"
	"fmt"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

// Effect is what the policies say together of one operation on one volume. Its zero value is that of no policy.
type Effect struct {
	Volume
	// Rules are those of the matching policies, the strongest first.
	Rules []*Rule
	// PoliciesUnknown says that the policies could not be read yet. Nothing may start or change until they can.
	PoliciesUnknown bool
	SuspendedBy     *Policy
	// Window is nil if runs may start at any time.
	Window *timing.Window
	// PolicyTimeout and MaxAge are 0 if no policy sets them.
	PolicyTimeout, MaxAge time.Duration

	windowFrom, timeoutFrom, maxAgeFrom *Policy

	set     *Set
	watcher *Watcher
}

// add takes the rule of a matching policy that is weaker than those before it.
func (e *Effect) add(rule *Rule) {
	p := rule.Policy
	e.Rules = append(e.Rules, rule)
	if rule.suspend {
		e.SuspendedBy = cmp.Or(e.SuspendedBy, p)
	}
	switch {
	case rule.window == nil: // A weaker policy may still set one.
	case e.windowFrom == nil:
		e.Window, e.windowFrom = rule.window, p
	case e.windowFrom.scopeUnknown:
		// Either window may be the one that applies, and the wrong one would start runs that the right one forbids.
		e.Window = &timing.Window{}
	}
	if p.scopeUnknown {
		return
	}
	if e.PolicyTimeout == 0 && rule.timeout > 0 {
		e.PolicyTimeout, e.timeoutFrom = rule.timeout, p
	}
	if e.MaxAge == 0 && rule.maxAge > 0 {
		e.MaxAge, e.maxAgeFrom = rule.maxAge, p
	}
}

// Paused says why nothing may be started or deleted, or returns "".
func (e Effect) Paused() string {
	switch {
	case e.PoliciesUnknown:
		return "the VolumePolicies cannot be listed yet"
	case e.SuspendedBy != nil:
		return e.SuspendedBy.String() + " suspends it"
	}
	return ""
}

// ChangedAt returns when the policies last changed, or were first read.
func (e Effect) ChangedAt() caches.Instant { return e.set.changedAt }

// MaxAgeDeadline returns when the volume needs another success, given its last one or the zero time.
func (e Effect) MaxAgeDeadline(lastSuccess time.Time) timing.Deadline {
	if e.MaxAge == 0 || !e.IsBoundCSI() {
		return timing.Deadline{}
	}
	if lastSuccess.IsZero() {
		lastSuccess = e.PV.Created.Time()
	}
	return timing.Deadline{Due: lastSuccess.Add(e.MaxAge)}
}

// DescribePolicies adds a fact for each limit that a policy sets.
func (e Effect) DescribePolicies(d *reconcile.Decision, now time.Time) {
	if len(e.Rules) == 0 && e.SuspendedBy == nil {
		return
	}
	d.AddFacts(func() (facts []decision.Fact) {
		add := func(name string, value any, from *Policy) {
			facts = append(facts, decision.Fact{Name: name, Value: fmt.Sprintf("%v (%s)", value, from)})
		}
		if e.SuspendedBy != nil {
			add("Suspended", "nothing is started or deleted", e.SuspendedBy)
		}
		if e.Window != nil {
			add("Window", e.Window.Describe(now), e.windowFrom)
		}
		if e.PolicyTimeout > 0 {
			add("Timeout", e.PolicyTimeout, e.timeoutFrom)
		}
		if e.MaxAge > 0 {
			add("Max age", e.MaxAge, e.maxAgeFrom)
		}
		return facts
	})
}
