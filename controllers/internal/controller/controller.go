// Package controller is the contract between the manager and a controller: what one is given, and what it offers. It
// knows no controller.
package controller

import (
	"context"
	"net/http"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/apply"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/metrics"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// Controller is run, or asked for its plan. Both go through the same private decision function.
type Controller interface {
	// Sync waits until the controller can decide. Call it before the other methods.
	Sync(ctx context.Context) error
	// Run works until ctx ends, and returns once it has stopped writing. It is called once.
	Run(ctx context.Context)
	// Keys returns the keys of all the objects that the controller looks after.
	Keys() []string
	// Plan decides for one key, and writes nothing.
	Plan(ctx context.Context, key string) decision.Decision
}

// Noter is a Controller with something to say about a plan as a whole.
type Noter interface {
	Notes(ctx context.Context) []string
}

// Explainer is a Controller with a part in `explain`.
type Explainer interface {
	// Explains returns the kind of object in whose story the controller has a part.
	Explains() string
	// Related returns the controller's own keys that belong to the story of one such object.
	Related(key string) []string
}

// Routes says who serves a volume.
type Routes interface {
	// ServingSource returns a provider's name, or "" for nobody. known is false while somebody yet may.
	ServingSource(capability pluginsdk.Capability, source pluginsdk.Source) (provider string, known bool)
	// Changed returns a channel that is closed when a provider next starts, stops or changes its claims.
	Changed() <-chan struct{}
}

// Env is what controllers share.
type Env struct {
	// Config has its empty defaults filled in.
	Config     *config.Configuration
	Cluster    *rest.Config
	HTTPClient *http.Client
	Caches     *caches.Set
	Applier    apply.Applier
	Routes     Routes
	Schedules  *cronspec.Parser
	Labels     *labelfilter.Filter
	Metrics    *metrics.Metrics
	Clock      clock.WithTicker
	// DryRun says that Applier only logs.
	DryRun bool
	// Inspect says that the controller will be asked for its plan, and never run.
	Inspect bool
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

// Kind is a kind of object with the resource that holds it.
type Kind struct {
	schema.GroupVersionKind
	Resource string
}

// CoreKind returns a kind of the core group.
func CoreKind(kind, resource string) Kind {
	return Kind{v1.SchemeGroupVersion.WithKind(kind), resource}
}

// Ref names an object of this kind in a decision.
func (k Kind) Ref(obj caches.Identity) decision.Object {
	return decision.Object{
		APIVersion: k.GroupVersion().String(), Kind: k.Kind, Resource: k.Resource,
		Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(),
	}
}

// Change starts a change that holds only if the object is still exactly as it was read.
func (k Kind) Change(verb decision.Verb, obj caches.Identity, summary, reason string) decision.Change {
	return decision.Change{
		Verb: verb, Object: k.Ref(obj), ResourceVersion: obj.GetResourceVersion(),
		Summary: summary, Reason: reason, Irreversible: verb == decision.Delete,
	}
}
