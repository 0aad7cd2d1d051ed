// Package sources follows all that can give a PVC a schedule: the policies, the annotations on the PVC, its Namespace
// and its StorageClass, and the settings that rank them. It knows an operation only by its name, and nothing of what a
// controller does with a schedule.
package sources

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/settings"
)

// These prefixes and a name make the key of a Namespace or a StorageClass. No PVC's key has a colon.
const (
	namespacePrefix = "namespace:"
	classPrefix     = "class:"
)

// Check adds to the decision about a Namespace or a StorageClass what is wrong with its annotations, whatever its PVCs.
type Check func(*reconcile.Decision, caches.Pairs)

// Watcher is the part of a controller that deals with the sources. The controller's keys are those of all PVCs, and of
// the sources that have something wrong.
type Watcher struct {
	reconcile.ExplainsPVCs
	operation string
	settings  *settings.Watcher
	policies  *policy.Watcher
	check     Check

	pvcs                *caches.Cache[*caches.PVC]
	pvs                 *caches.Cache[*caches.PV]
	namespaces, classes *caches.Cache[*caches.Annotated]
}

// NewWatcher returns the Watcher of one operation.
func NewWatcher(
	env *reconcile.Env, operation string, settings *settings.Watcher, policies *policy.Watcher, check Check,
) *Watcher {
	return &Watcher{
		operation:  operation,
		settings:   settings,
		policies:   policies,
		check:      check,
		pvcs:       env.Caches.PVCs(),
		pvs:        env.Caches.PVs(),
		namespaces: env.Caches.Namespaces(),
		classes:    env.Caches.StorageClasses(),
	}
}

// Sync waits until all sources are known.
func (w *Watcher) Sync(ctx context.Context) error {
	if err := caches.Sync(ctx, w.settings, w.pvcs, w.pvs, w.namespaces, w.classes); err != nil {
		return err
	}
	return w.policies.Sync(ctx)
}

// Watch enqueues, for each change to a source, the PVCs that it affects.
func (w *Watcher) Watch(ctx context.Context, enqueue reconcile.Enqueue) {
	w.pvcs.OnChange(ctx, func(before, after *caches.PVC) { enqueue(cmp.Or(after, before).Key, reconcile.High) })
	w.pvs.OnChange(ctx, func(before, after *caches.PV) {
		if before == nil && after.PVC != "" {
			enqueue(after.PVC, reconcile.High)
		}
	})
	w.policies.Watch(ctx, func() { enqueue.All(w.Keys()) }, func(pvc *caches.PVC) { enqueue(pvc.Key, reconcile.Low) })
	w.watchInherited(ctx, enqueue, w.namespaces, namespacePrefix, caches.ByNamespace)
	w.watchInherited(ctx, enqueue, w.classes, classPrefix, caches.ByClass)
	w.settings.Watch(ctx, enqueue, func(before, after settings.Values) {
		if before.Precedence != after.Precedence || before.Stagger != after.Stagger {
			enqueue.All(w.Keys())
		}
	})
}

func (w *Watcher) watchInherited(
	ctx context.Context, enqueue reconcile.Enqueue, sources *caches.Cache[*caches.Annotated], prefix, index string,
) {
	sources.OnChange(ctx, func(before, after *caches.Annotated) {
		if before == nil || after == nil || before.UID != after.UID || before.Annotations != after.Annotations {
			enqueue(prefix+cmp.Or(after, before).Name, reconcile.High)
			for _, pvc := range w.pvcs.By(index, cmp.Or(after, before).Name) {
				enqueue(pvc.Key, reconcile.Low)
			}
		}
	})
}

// Keys returns those of all PVCs, after those of the Namespaces and StorageClasses that have something wrong.
func (w *Watcher) Keys() (keys []string) {
	for _, name := range w.namespaces.Keys() {
		keys = append(keys, namespacePrefix+name)
	}
	for _, name := range w.classes.Keys() {
		keys = append(keys, classPrefix+name)
	}
	return append(slices.DeleteFunc(keys, w.isSound), w.pvcs.Keys()...)
}

// Related returns the PVC's own key, if it exists, and those of its sources that have something wrong.
func (w *Watcher) Related(key string) []string {
	pvc := w.pvcs.Get(key)
	if pvc == nil {
		return nil
	}
	sources := []string{namespacePrefix + pvc.Namespace, classPrefix + pvc.Class}
	return append([]string{key}, slices.DeleteFunc(sources, w.isSound)...)
}

// Notes say which precedence is in force.
func (w *Watcher) Notes(ctx context.Context) []string {
	state := w.settings.State(ctx)
	order := cmp.Or(state.Precedence, "unknown")
	note := fmt.Sprintf("The schedule precedence is %s (%s).", order, state.PrecedenceFrom)
	return append(w.settings.Notes(ctx), note)
}

// DecideForSource decides for any key but that of a PVC.
func (w *Watcher) DecideForSource(ctx context.Context, key string) (d reconcile.Decision, isSource bool) {
	if key == settings.Key {
		return w.settings.Decide(ctx), true
	}
	return w.checkAnnotated(key)
}

func (w *Watcher) isSound(key string) bool {
	d, _ := w.checkAnnotated(key)
	return len(d.Findings) == 0
}

func (w *Watcher) checkAnnotated(key string) (d reconcile.Decision, isAnnotated bool) {
	kind, source := annotatedWith(key, w.namespaces, w.classes)
	if source != nil && !source.Deleting {
		d.Object = kind.Ref(source)
		w.check(&d, source.Annotations)
	}
	return d, kind.Kind != ""
}

// View returns the PVC with a key, and its sources. If the PVC does not exist, nothing else is filled in.
func (w *Watcher) View(ctx context.Context, key string) View {
	return w.ViewOf(ctx, w.policies.Effect(w.operation, key))
}

// ViewOf is View for a caller that has the policies' Effect already.
func (w *Watcher) ViewOf(ctx context.Context, effect policy.Effect) View {
	pvc := effect.PVC
	if pvc == nil {
		return View{}
	}
	state := w.settings.State(ctx)
	v := View{Effect: effect, Class: w.classes.Get(pvc.Class), Settings: state.Values}
	// The shared inputs go first: if one of them is stale, the PVC need not be read.
	v.Inputs = []caches.Input{state.Input, w.namespaces.Input(pvc.Namespace, v.Namespace).Shared()}
	if pvc.Class != "" {
		v.Inputs = append(v.Inputs, w.classes.Input(pvc.Class, v.Class).Shared())
	}
	v.Inputs = append(v.Inputs, w.pvcs.Input(pvc.Key, pvc))
	return v
}
