package manager

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/snapshot"
)

const (
	// decisionsInFlight lets the providers fill their batches.
	decisionsInFlight = 1000
	// routesTimeout is how long an inspection waits for the providers to report which drivers they support.
	routesTimeout = 10 * time.Second
)

// scope says what an inspection looks at.
type scope struct {
	// namespace is empty for the whole cluster.
	namespace string
	// partial says that a missing permission is no error, as it is a namespace's admin who may be asking.
	partial bool
	// preview has policies that take the place of the cluster's.
	preview []*policy.Policy
	// skips, if set, leaves controllers out.
	skips func(namedController) bool
}

// inspection is one reading of the cluster, with the controllers that can decide on it. `plan`, `explain` and `status`
// differ only in which decisions they ask for, and in what they keep of them.
type inspection struct {
	scope
	env         *reconcile.Env
	controllers []namedController
	// notes say what is not checked, and errors which controllers could not read their inputs.
	notes, errors []string
	// managerNotes say how the configuration relates to that of an installed manager.
	managerNotes []string

	mu sync.Mutex
	// unchecked counts, for each driver, the PVs that no provider was asked about.
	unchecked map[string]int
}

// inspect reads the cluster. The caches last until ctx ends.
func (m *Manager) inspect(ctx context.Context, scope scope) (*inspection, error) {
	in := &inspection{scope: scope, errors: []string{}, unchecked: map[string]int{}}
	// This comes first, as the Lease may hold settings.
	in.managerNotes = m.checkInstallation(ctx)
	var err error
	if in.env, in.controllers, err = m.buildControllers(ctx, &scope); err != nil {
		return nil, err
	}
	if scope.skips != nil {
		in.controllers = slices.DeleteFunc(in.controllers, scope.skips)
	}

	failures := make([]error, len(in.controllers))
	var syncing sync.WaitGroup
	for i := range in.controllers {
		syncing.Go(func() { failures[i] = in.sync(ctx, &in.controllers[i]) })
	}
	in.notes = m.checkFlags(ctx, scope)
	waiting, cancel := context.WithTimeout(ctx, routesTimeout)
	defer cancel()
	if err := m.host.WaitForClaims(waiting); err != nil {
		in.errors = append(in.errors, err.Error())
	}
	syncing.Wait()
	in.dropUnsynced(failures)
	return in, ctx.Err()
}

// sync replaces a controller with its Observer, if that is all that the caller's permissions allow.
func (in *inspection) sync(ctx context.Context, c *namedController) error {
	err := c.Sync(ctx)
	if observable, ok := c.Controller.(reconcile.Observable); ok && in.partial && apierrors.IsForbidden(err) {
		c.Controller = observable.Observer()
		return c.Sync(ctx)
	}
	return err
}

// dropUnsynced leaves the controllers that can decide, and says why the others cannot.
func (in *inspection) dropUnsynced(failures []error) {
	var ready []namedController
	var withoutCRD []string
	for i, c := range in.controllers {
		switch err := failures[i]; {
		case err == nil:
			ready = append(ready, c)
		case apierrors.IsNotFound(err) && c.name.Controller == snapshot.Name:
			in.notes = append(in.notes, "No snapshot is taken, as the VolumeSnapshot CRDs are not installed.")
		case apierrors.IsNotFound(err) && c.name.Operation == snapshot.Name:
			// This only warns of snapshot annotations. The next case names the CRDs that it waits for.
		case apierrors.IsNotFound(err):
			withoutCRD = append(withoutCRD, c.name.Controller)
		case !in.partial || !apierrors.IsForbidden(err):
			in.errors = append(in.errors, fmt.Sprintf("%s: %v", c.name.Controller, err))
		}
	}
	if len(withoutCRD) > 0 {
		names := strings.Join(slices.Compact(withoutCRD), ", ")
		in.notes = append(in.notes, "Waiting for CRDs that are not installed (see deploy/crds): "+names+".")
	}
	in.controllers, in.errors = ready, slices.Compact(in.errors)
}

// keys returns, in order, a controller's keys that are within the scope.
func (in *inspection) keys(c namedController) []string {
	keys := slices.Sorted(slices.Values(c.Keys()))
	if in.namespace == "" || !explains(c, reconcile.PVKind().Kind) {
		return keys
	}
	return slices.DeleteFunc(keys, func(name string) bool {
		pv := in.env.Caches.PVs().Get(name)
		return pv == nil || !strings.HasPrefix(pv.PVC, in.namespace+"/")
	})
}

func explains(c namedController, kind string) bool {
	explainer, ok := c.Controller.(reconcile.Explainer)
	return ok && explainer.Explains() == kind
}

// decide has a controller decide for keys, and hands each decision to take, concurrently, with the index of its key.
func (in *inspection) decide(
	ctx context.Context, c namedController, keys []string, take func(i int, d *reconcile.Decision),
) error {
	var deciding errgroup.Group
	deciding.SetLimit(decisionsInFlight)
	for i, key := range keys {
		deciding.Go(func() error {
			d := reconcile.Plan(ctx, in.env, c.Controller, key)
			if d.Unchecked != "" {
				in.mu.Lock()
				in.unchecked[d.Unchecked]++
				in.mu.Unlock()
			}
			take(i, &d)
			return ctx.Err()
		})
	}
	return deciding.Wait()
}

// allNotes returns what was not checked, followed by the notes of some controllers.
func (in *inspection) allNotes(ctx context.Context, controllers []namedController) []string {
	notes := slices.Concat(in.uncheckedNotes(ctx), in.managerNotes, in.notes)
	for _, c := range controllers {
		if noter, ok := c.Controller.(reconcile.Noter); ok {
			for _, note := range noter.Notes(ctx) {
				if !slices.Contains(notes, note) {
					notes = append(notes, note)
				}
			}
		}
	}
	return append([]string{}, notes...)
}
