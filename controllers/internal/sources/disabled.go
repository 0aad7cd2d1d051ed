package sources

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// Disabled stands in for a controller that is off by default. It warns on each object that has its schedule annotation,
// and has a key only for those.
type Disabled struct {
	reconcile.ExplainsPVCs
	controller, scheduleKey string
	prerequisite            caches.Syncer

	pvcs                *caches.Cache[*caches.PVC]
	namespaces, classes *caches.Cache[*caches.Annotated]
}

// NewDisabled returns a Disabled, which starts no cache until the prerequisite has synced.
func NewDisabled(set *caches.Set, controller, scheduleKey string, prerequisite caches.Syncer) *Disabled {
	return &Disabled{
		controller:   controller,
		scheduleKey:  scheduleKey,
		prerequisite: prerequisite,
		pvcs:         set.PVCs(),
		namespaces:   set.Namespaces(),
		classes:      set.StorageClasses(),
	}
}

// Sync implements [reconcile.Controller].
func (c *Disabled) Sync(ctx context.Context) error {
	if err := caches.Sync(ctx, c.prerequisite); err != nil {
		return err
	}
	return caches.Sync(ctx, c.pvcs, c.namespaces, c.classes)
}

// Watch enqueues each object that has the annotation, or had it.
func (c *Disabled) Watch(ctx context.Context, enqueue reconcile.Enqueue) {
	c.pvcs.OnChange(ctx, func(before, after *caches.PVC) {
		asks := func(pvc *caches.PVC) bool { return pvc != nil && pvc.Annotations.Has(c.scheduleKey) }
		if asks(before) || asks(after) {
			enqueue(cmp.Or(after, before).Key, reconcile.Low)
		}
	})
	for prefix, sources := range c.inherited() {
		sources.OnChange(ctx, func(before, after *caches.Annotated) {
			enqueue(prefix+cmp.Or(after, before).Name, reconcile.Low)
		})
	}
}

func (c *Disabled) inherited() map[string]*caches.Cache[*caches.Annotated] {
	return map[string]*caches.Cache[*caches.Annotated]{namespacePrefix: c.namespaces, classPrefix: c.classes}
}

// Keys returns those of the objects that have the annotation.
func (c *Disabled) Keys() []string {
	keys := c.pvcs.Keys()
	for prefix, sources := range c.inherited() {
		for _, name := range sources.Keys() {
			keys = append(keys, prefix+name)
		}
	}
	return slices.DeleteFunc(keys, func(key string) bool { return c.decide(key).Object.Name == "" })
}

// Related returns the keys of the PVC and of its sources.
func (c *Disabled) Related(key string) []string {
	pvc := c.pvcs.Get(key)
	if pvc == nil {
		return nil
	}
	return []string{key, namespacePrefix + pvc.Namespace, classPrefix + pvc.Class}
}

// Decide implements [reconcile.Controller].
func (c *Disabled) Decide(_ context.Context, key string) (reconcile.Decision, error) {
	return c.decide(key), nil
}

func (c *Disabled) decide(key string) reconcile.Decision {
	d := reconcile.Decision{State: "unserved"}
	if pvc := c.pvcs.Get(key); pvc != nil && pvc.Annotations.Has(c.scheduleKey) {
		d.Object = reconcile.PVCKind().Ref(pvc)
		d.Runs = reconcile.RunStatus{Namespace: pvc.Namespace, PVC: pvc.Name, State: reconcile.RunsUnsupported}
	} else if kind, source := annotatedWith(key, c.namespaces, c.classes); source != nil &&
		source.Annotations.Has(c.scheduleKey) {
		d.Object = kind.Ref(source)
	} else {
		return reconcile.Decision{}
	}
	d.Warn("ScheduleUnsupported",
		fmt.Sprintf("The %s of %s/%s has no effect, as the %s controller is off",
			c.scheduleKey, d.Object.Kind, d.Object.Name, c.controller),
		reconcile.EnableHint(c.controller))
	return d
}

// annotatedWith returns the Namespace or the StorageClass with a key, or nil.
func annotatedWith(
	key string, namespaces, classes *caches.Cache[*caches.Annotated],
) (reconcile.Kind, *caches.Annotated) {
	if name, ok := strings.CutPrefix(key, namespacePrefix); ok {
		return reconcile.NamespaceKind(), namespaces.Get(name)
	}
	if name, ok := strings.CutPrefix(key, classPrefix); ok {
		return reconcile.StorageClassKind(), classes.Get(name)
	}
	return reconcile.Kind{}, nil
}
