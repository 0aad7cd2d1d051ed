// Package reconcile runs controllers. A controller only decides. This package queues its keys, confirms the inputs of
// irreversible changes, makes every write and every provider call, backs off, and records Events and metrics. It knows
// no controller, and nothing of what is decided.
package reconcile

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/metrics"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/permissions"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// Controller decides what should change. The same methods serve a running manager, --dry-run, `plan` and `explain`.
type Controller interface {
	// Sync waits until the controller can decide. It is called before the other methods.
	Sync(ctx context.Context) error
	// Watch subscribes to the controller's event sources until ctx ends, and returns. A plan does not call it.
	Watch(ctx context.Context, enqueue Enqueue)
	// Keys returns the keys of all the objects that the controller looks after, the most urgent first.
	Keys() []string
	// Decide writes nothing. It is never called for one key twice at the same time. With an error, which may be a
	// [NotReadyError], the Decision holds what is known so far and is not applied.
	Decide(ctx context.Context, key string) (Decision, error)
}

// Stopper is a Controller with something to clean up.
type Stopper interface {
	// Stop is called after the last Decide, once the context of Watch has ended.
	Stop()
}

// Occupier is a Controller whose decisions may have [Decision.Occupies].
type Occupier interface {
	// Occupied returns those limits by key. It is called before the first Decide, so that work which an earlier leader
	// started counts from the beginning.
	Occupied() map[string][]Limit
}

// Noter is a Controller with something to say about a plan as a whole.
type Noter interface {
	Notes(ctx context.Context) []string
}

// Explainer is a Controller that contributes to `explain`.
type Explainer interface {
	// Explains returns the kind of object that it helps to explain.
	Explains() string
	// Related returns the controller's own keys that concern one such object. A key whose Decision has no Object is
	// left out of the explanation.
	Related(key string) []string
}

// ExplainsPVCs is embedded by an [Explainer] that contributes to `explain pvc`.
type ExplainsPVCs struct{}

// Explains returns the kind PersistentVolumeClaim.
func (ExplainsPVCs) Explains() string { return PVCKind().Kind }

// Observable is a Controller that has something to say to a namespace's admin, who cannot read all of its inputs.
type Observable interface {
	// Observer returns a Controller that reads only namespaced objects. Its decisions have no changes.
	Observer() Controller
}

// Enqueue asks for a key to be decided again.
type Enqueue func(key string, priority Priority)

// All enqueues keys at low priority.
func (enqueue Enqueue) All(keys []string) {
	for _, key := range keys {
		enqueue(key, Low)
	}
}

// NotReadyError says that a key cannot be decided yet. Its state and its standing Events stay as they are. With
// neither field set, the controller will enqueue the key itself.
type NotReadyError struct {
	// Lookup is a read-only provider call whose result the controller needs. The key is decided again after it.
	Lookup *Call
	// RetryAfter is when to decide again.
	RetryAfter time.Duration
}

func (*NotReadyError) Error() string { return "not ready to decide" }

// Routes says which provider supports a volume.
type Routes interface {
	// ServingSource returns a provider's name, or "" for none. known is false while a provider that is down or not
	// synced may yet turn out to support the source.
	ServingSource(capability pluginsdk.Capability, source pluginsdk.Source) (provider string, known bool)
	// Hints returns what the providers of a capability suggest for a volume that none of them supports.
	Hints(capability pluginsdk.Capability) []string
	// HasSeparateZones reports whether a provider's zones need not be those of the Nodes.
	HasSeparateZones(provider string) bool
	// CallsInFlight returns how many calls of one kind a provider may be sent at once.
	CallsInFlight(provider string) int
	// Changed returns a channel that is closed when a provider next starts, stops or changes what it supports.
	Changed() <-chan struct{}
}

// UnsupportedHint says what to check for a volume that no provider supports. It has no full stop.
func UnsupportedHint(routes Routes, capability pluginsdk.Capability) string {
	return cmp.Or(strings.Join(routes.Hints(capability), "; "), "see --providers")
}

// EnableHint says how to switch on a controller that is off by default.
func EnableHint(controller string) string {
	return "Add " + controller + " to --controllers, or set controllers." + controller + " in the chart."
}

// OnRoutesChange calls changed after each change from now until ctx ends.
func OnRoutesChange(ctx context.Context, routes Routes, changed func()) {
	next := routes.Changed()
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-next:
				next = routes.Changed()
				changed()
			}
		}
	}()
}

// Env is what controllers share. It has no way to write.
type Env struct {
	// Config has its defaults filled in.
	Config     *config.Configuration
	Cluster    *rest.Config
	HTTPClient *http.Client
	Caches     *caches.Set
	Routes     Routes
	// RoutesUnknown says that a command has no provider, although the cluster's manager may have some.
	RoutesUnknown bool
	// CloudRunsJobs says that the job controller has the embedding program's cloud to call, besides any providers.
	CloudRunsJobs bool
	Limiter       *Limiter
	Permissions   *permissions.Tracker
	Schedules     *cronspec.Parser
	Labels        *labelfilter.Filter
	Metrics       *metrics.Metrics
	Clock         clock.WithTickerAndDelayedExecution
}

// HasProviders reports whether there is a provider, or a cloud that runs Jobs as one would.
func (e *Env) HasProviders() bool { return len(e.Config.Providers) > 0 || e.CloudRunsJobs }
