// Package settings follows the ConfigMap that we share with csi-addons, and keeps the last good value of each key. It
// knows what the keys may hold, and not what is done with them.
package settings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/spelling"
)

const (
	precedenceKey = "schedule-precedence"
	staggerKey    = "cronjob-stagger-window"

	defaultStagger = 2 * time.Hour
	defaultTimeout = 3 * time.Minute
	// MaxTimeout bounds one attempt of a Job.
	MaxTimeout = 24 * time.Hour
)

// Values are the settings in force. Their JSON is stored on the Lease.
type Values struct {
	Precedence precedence.Order `json:"precedence"`
	// PrecedenceFrom says where the precedence came from.
	PrecedenceFrom string        `json:"-"`
	Stagger        time.Duration `json:"staggerNanoseconds"`
	ReclaimTimeout time.Duration `json:"reclaimTimeoutNanoseconds"`
}

// Timeout returns how long one attempt may take, for a Job that does not say.
func (v Values) Timeout(op operation.Operation) time.Duration {
	if op.TimeoutKey == "" {
		return defaultTimeout
	}
	return v.ReclaimTimeout
}

// resolve returns the values in force, and what is wrong with the ConfigMap. key is the ConfigMap's, exists says
// whether it exists, and data is its content. lastGood is nil if no ConfigMap was ever seen.
func resolve(key string, exists bool, data map[string]string, lastGood *Values) (Values, []decision.Finding) {
	v := Values{Stagger: defaultStagger, ReclaimTimeout: defaultTimeout}
	if lastGood != nil {
		v = *lastGood
	}
	switch {
	case exists:
		p := parser{key: key, data: data, values: v}
		p.parsePrecedence()
		p.parseStagger()
		p.parseTimeouts()
		p.checkSpelling()
		return p.values, p.findings
	case lastGood == nil:
		v.Precedence, v.PrecedenceFrom = precedence.PVCFirst, "the default, as there is no ConfigMap "+key
		return v, nil
	}
	v.PrecedenceFrom = "the last good value of the deleted ConfigMap " + key
	return v, []decision.Finding{{
		Type:   decision.Warning,
		Reason: "SettingsDeleted",
		Message: fmt.Sprintf("ConfigMap %s was deleted; its last good values stay in force, with the precedence %q",
			key, cmp.Or(v.Precedence, "unknown")),
		Remedy: "Create it again. To return to the defaults, create it empty.",
	}}
}

// parser replaces each of its values for which the ConfigMap has a good one.
type parser struct {
	key      string
	data     map[string]string
	values   Values
	findings []decision.Finding
}

func (p *parser) text(name string) string { return strings.ToLower(strings.TrimSpace(p.data[name])) }

func (p *parser) invalid(name, allowed, consequence string) {
	p.findings = append(p.findings, decision.Finding{
		Type:    decision.Warning,
		Reason:  "InvalidSettings",
		Message: fmt.Sprintf("ConfigMap %s has %s: %.100q, so %s", p.key, name, p.data[name], consequence),
		Remedy:  "Set it to " + allowed + ".",
	})
}

func (p *parser) parsePrecedence() {
	const allowed = "pvc or storageclass (or pvc-first or sc-first, which csi-addons would not accept)"
	v := &p.values
	switch p.text(precedenceKey) {
	case "":
		v.Precedence = precedence.PVCFirst
		v.PrecedenceFrom = "the default, as ConfigMap " + p.key + " sets no " + precedenceKey
	case "pvc-first", "pvc":
		v.Precedence, v.PrecedenceFrom = precedence.PVCFirst, "ConfigMap "+p.key
	case "sc-first", "storageclass", "sc-only":
		v.Precedence, v.PrecedenceFrom = precedence.SCFirst, "ConfigMap "+p.key
	default:
		if v.Precedence == precedence.Unknown {
			v.PrecedenceFrom = "ConfigMap " + p.key + " has no good value"
			p.invalid(precedenceKey, allowed, "no CronJob is written and no snapshot is taken until it is fixed")
		} else {
			v.PrecedenceFrom = "the last good value of ConfigMap " + p.key
			p.invalid(precedenceKey, allowed, fmt.Sprintf("the last good value, %s, stays in force", v.Precedence))
		}
	}
}

func (p *parser) parseStagger() {
	hours, err := strconv.ParseUint(cmp.Or(p.text(staggerKey), fmt.Sprint(defaultStagger.Hours())), 10, 16)
	if err != nil {
		p.invalid(staggerKey, "a whole number of hours, or 0 for no stagger",
			p.values.Stagger.String()+" stays in force")
		return
	}
	p.values.Stagger = time.Duration(hours) * time.Hour
}

func (p *parser) parseTimeouts() {
	for _, op := range operation.All() {
		if op.TimeoutKey == "" {
			continue
		}
		timeout, err := time.ParseDuration(cmp.Or(p.text(op.TimeoutKey), defaultTimeout.String()))
		if err != nil || timeout <= 0 || timeout > MaxTimeout {
			p.invalid(op.TimeoutKey, "a duration up to 24h, such as 10m",
				p.values.ReclaimTimeout.String()+" stays in force")
			continue
		}
		p.values.ReclaimTimeout = timeout
	}
}

// checkSpelling reports the keys that are almost ours. The ConfigMap also has keys that only csi-addons reads.
func (p *parser) checkSpelling() {
	known := []string{precedenceKey, staggerKey}
	for _, op := range operation.All() {
		if op.TimeoutKey != "" {
			known = append(known, op.TimeoutKey)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.data)) {
		meant := spelling.Closest(name, known...)
		if i := slices.IndexFunc(known, func(key string) bool { return strings.HasSuffix(key, "-"+name) }); i >= 0 {
			meant = known[i]
		}
		if meant != "" && meant != name {
			p.findings = append(p.findings, decision.Finding{
				Type:    decision.Warning,
				Reason:  "InvalidSettings",
				Message: fmt.Sprintf("ConfigMap %s has the key %s, which has no effect", p.key, name),
				Remedy:  "Rename it to " + meant + ".",
			})
		}
	}
}
