// Package settings follows the ConfigMap that we share with csi-addons, and keeps the last good value of each key. It
// knows what the keys may hold, and not what is done with them.
package settings

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/controller"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
)

const (
	precedenceKey = "schedule-precedence"
	staggerKey    = "cronjob-stagger-window"

	defaultStagger = 2 * time.Hour
	defaultTimeout = 3 * time.Minute
	// MaxTimeout bounds one try of a Job.
	MaxTimeout = 24 * time.Hour

	// Key stands for the ConfigMap in a controller's queue. No namespaced object has it.
	Key = "settings"
)

// Precedence says whose schedule counts.
type Precedence string

// The precedences. Unknown means that there has been no good value yet.
const (
	Unknown  Precedence = ""
	PVCFirst Precedence = "pvc-first"
	SCFirst  Precedence = "sc-first"
)

// Values are the settings in force.
type Values struct {
	Precedence Precedence
	// PrecedenceFrom says where the precedence came from.
	PrecedenceFrom string
	Stagger        time.Duration
	timeout        time.Duration
}

// Timeout returns how long one try may take, for a Job that does not say.
func (v Values) Timeout(op operation.Operation) time.Duration {
	if op.TimeoutKey == "" {
		return defaultTimeout
	}
	return v.timeout
}

// Memory holds the last good values. It outlives a term as leader, and its zero value is ready.
type Memory struct {
	mu     sync.Mutex
	read   bool
	values Values
	// current is the ConfigMap that values come from, and last the latest that existed.
	current, last *v1.ConfigMap
	findings      []decision.Finding
}

// Watcher reads the settings through one set of caches.
type Watcher struct {
	*caches.Cache[*v1.ConfigMap]
	key    string
	memory *Memory
}

// NewWatcher returns a Watcher, whose cache must be synced before its use.
func NewWatcher(env *controller.Env, memory *Memory) *Watcher {
	key := cmp.Or(env.Config.Schedule.ConfigMap, env.Config.ManagerNamespace+"/csi-addons-config")
	namespace, name, _ := strings.Cut(key, "/")
	return &Watcher{Cache: env.Caches.ConfigMap(namespace, name), key: key, memory: memory}
}

// Values returns the settings in force.
func (w *Watcher) Values(ctx context.Context) Values {
	m := w.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	if configMap := w.Get(w.key); !m.read || configMap != m.current {
		before := m.values
		m.update(w.key, configMap)
		if m.values != before {
			klog.FromContext(ctx).Info("Settings in force", "precedence", m.values.Precedence, "from", m.values.PrecedenceFrom,
				"staggerWindow", m.values.Stagger, "reclaimTimeout", m.values.timeout)
		}
	}
	return m.values
}

// Follow has the ConfigMap's problems reported through a controller's queue, under Key. It calls changed when the
// values in force change.
func (w *Watcher) Follow(ctx context.Context, enqueue func(key string), changed func(before, after Values)) {
	var mu sync.Mutex
	mu.Lock()
	defer mu.Unlock()
	var last Values
	w.OnChange(ctx, func(_, _ *v1.ConfigMap) {
		mu.Lock()
		defer mu.Unlock()
		before := last
		last = w.Values(ctx)
		changed(before, last)
		enqueue(Key)
	})
	last = w.Values(ctx)
	enqueue(Key)
}

// Decision returns what is wrong with the ConfigMap.
func (w *Watcher) Decision(ctx context.Context) decision.Decision {
	w.Values(ctx)
	w.memory.mu.Lock()
	defer w.memory.mu.Unlock()
	if w.memory.last == nil {
		return decision.Decision{}
	}
	return decision.Decision{Object: controller.CoreKind("ConfigMap", "configmaps").Ref(w.memory.last), Findings: slices.Clone(w.memory.findings)}
}

// Notes returns the ConfigMap's problems for a plan.
func (w *Watcher) Notes(ctx context.Context) []string {
	var notes []string
	for _, finding := range w.Decision(ctx).Findings {
		notes = append(notes, finding.String())
	}
	return notes
}

func (m *Memory) update(key string, configMap *v1.ConfigMap) {
	if !m.read {
		m.values = Values{PrecedenceFrom: "ConfigMap " + key + " has no good value", Stagger: defaultStagger, timeout: defaultTimeout}
	}
	m.read, m.current, m.findings = true, configMap, nil
	v := &m.values
	warn := func(reason, message, remedy string) {
		m.findings = append(m.findings, decision.Finding{Type: decision.Warning, Reason: reason, Message: message, Remedy: remedy})
	}
	switch {
	case configMap == nil && m.last == nil:
		v.Precedence, v.PrecedenceFrom = PVCFirst, "the default, as there is no ConfigMap "+key
		return
	case configMap == nil:
		v.PrecedenceFrom = "the last good value of the deleted ConfigMap " + key
		warn("SettingsDeleted", fmt.Sprintf("ConfigMap %s was deleted; its last good values stay in force, with the precedence %q", key, v.Precedence),
			"Create it again. After a restart without it, the defaults apply.")
		return
	}
	m.last = configMap
	invalid := func(name, allowed, consequence string) {
		warn("InvalidSettings", fmt.Sprintf("ConfigMap %s has %s: %.100q, so %s", key, name, configMap.Data[name], consequence), "Set it to "+allowed+".")
	}
	value := func(name string) string { return strings.ToLower(strings.TrimSpace(configMap.Data[name])) }

	const allowed = "pvc or storageclass (or pvc-first or sc-first, which csi-addons would not accept)"
	switch text := value(precedenceKey); {
	case text == "":
		v.Precedence, v.PrecedenceFrom = PVCFirst, "the default, as ConfigMap "+key+" sets no "+precedenceKey
	case text == "pvc-first", text == "pvc":
		v.Precedence, v.PrecedenceFrom = PVCFirst, "ConfigMap "+key
	case text == "sc-first", text == "storageclass", text == "sc-only":
		v.Precedence, v.PrecedenceFrom = SCFirst, "ConfigMap "+key
	case v.Precedence == Unknown:
		invalid(precedenceKey, allowed, "no CronJob is written until it is mended")
	default:
		v.PrecedenceFrom = "the last good value of ConfigMap " + key
		invalid(precedenceKey, allowed, fmt.Sprintf("the last good value, %s, stays in force", v.Precedence))
	}

	if hours, err := strconv.ParseUint(cmp.Or(value(staggerKey), fmt.Sprint(defaultStagger.Hours())), 10, 16); err != nil {
		invalid(staggerKey, "a whole number of hours, or 0 for no stagger", v.Stagger.String()+" stays in force")
	} else {
		v.Stagger = time.Duration(hours) * time.Hour
	}

	for _, op := range operation.All() {
		if op.TimeoutKey == "" {
			continue
		}
		if timeout, err := time.ParseDuration(cmp.Or(value(op.TimeoutKey), defaultTimeout.String())); err != nil || timeout <= 0 || timeout > MaxTimeout {
			invalid(op.TimeoutKey, "a duration up to 24h, such as 10m", v.timeout.String()+" stays in force")
		} else {
			v.timeout = timeout
		}
	}
}
