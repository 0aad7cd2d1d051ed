package manager

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/collector"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/snapshot"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/status"
)

// StatusOptions configure a status report.
type StatusOptions struct {
	// Namespace, if set, limits the report to the volumes of its PVCs. The permissions of its admin are then enough.
	Namespace string
	// Selector, if set, limits the report to the volumes whose PVC matches it.
	Selector labels.Selector
	// Problems lists only the volumes that have one, and those that OlderThan lists.
	Problems bool
	// OlderThan lists only the bound volumes that have had no success of one of these operations for that long, and
	// those that Problems lists.
	OlderThan map[string]time.Duration
	// Progress is called concurrently, once for each object, with the total number of objects. It must be set.
	Progress func(total int)
}

// operationNames returns the name of everything that is done to a volume on a schedule.
func operationNames() (names []string) {
	for _, op := range operation.All() {
		names = append(names, op.Name)
	}
	return append(names, snapshot.Name)
}

// Status returns the state of each volume, as the enabled controllers see it. It reads the cluster afresh.
func (m *Manager) Status(ctx context.Context, options StatusOptions) (*decision.Status, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	result := &decision.Status{Operations: operationNames()}
	for name := range options.OlderThan {
		if !slices.Contains(result.Operations, name) {
			return nil, fmt.Errorf("--older-than: %q must be one of %s", name, strings.Join(result.Operations, ", "))
		}
	}
	asOf := m.env.Clock.Now()
	in, err := m.inspect(ctx, scope{
		namespace: options.Namespace,
		partial:   options.Namespace != "",
		skips:     func(c namedController) bool { return c.name.Controller == collector.Name },
	})
	if err != nil {
		return nil, err
	}
	volumes, err := in.volumes(ctx, options.Selector)
	if err != nil {
		return nil, err
	}

	report := status.NewReport(volumes, result.Operations, asOf)
	keys, total := make([][]string, len(in.controllers)), 0
	for i, c := range in.controllers {
		keys[i] = in.keys(c)
		if explains(c, reconcile.PVKind().Kind) { // That spares the cloud a lookup of each volume that is left out.
			keys[i] = slices.DeleteFunc(keys[i], func(pv string) bool { return !report.Has(pv) })
		}
		total += len(keys[i])
	}
	for i, c := range in.controllers {
		err := in.decide(ctx, c, keys[i], func(_ int, d *reconcile.Decision) {
			report.Add(c.name, d)
			options.Progress(total)
		})
		if err != nil {
			return nil, err
		}
	}

	filter := status.Filter{Problems: options.Problems, OlderThan: options.OlderThan}
	result.Volumes, result.Summary = report.Rows(filter)
	// The other notes are those of the policies, whose own status has them.
	forVolumes := slices.DeleteFunc(slices.Clone(in.controllers), func(c namedController) bool {
		return !explains(c, reconcile.PVCKind().Kind) && !explains(c, reconcile.PVKind().Kind)
	})
	result.Notes, result.Errors = in.allNotes(ctx, forVolumes), in.errors
	if options.Selector == nil || options.Selector.Empty() {
		result.Notes = append(result.Notes, summarize(report.Elsewhere())...)
	}
	return result, nil
}

// volumes returns those within the scope. A namespace's admin, who may not list PVs, gets them from the PVCs alone.
func (in *inspection) volumes(ctx context.Context, selector labels.Selector) ([]status.Volume, error) {
	pvs, pvcs := in.env.Caches.PVs(), in.env.Caches.PVCs()
	if err := caches.Sync(ctx, pvcs); err != nil {
		return nil, err
	}
	if err := caches.Sync(ctx, pvs); err != nil && (!in.partial || !apierrors.IsForbidden(err)) {
		return nil, err
	}
	return status.Pair(pvs.List(), pvcs.List(), in.namespace, selector), nil
}

// summarize returns the first few of many Warnings.
func summarize(warnings []string) []string {
	if len(warnings) <= maxNamesInNote {
		return warnings
	}
	return append(warnings[:maxNamesInNote], fmt.Sprintf(
		"There are %d more warnings about objects that belong to no volume here. To list them, run `plan` in place of "+
			"`status`, with the same --from-cluster.", len(warnings)-maxNamesInNote))
}
