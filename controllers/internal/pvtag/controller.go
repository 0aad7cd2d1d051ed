// Package pvtag keeps the tags of each volume's disk in step with the labels of its PVC and Namespace. It knows the
// VolumeTagger interface, and no cloud.
package pvtag

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/output"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// Name is the controller's name in --controllers.
const Name = "pv-tag"

// Controller is the pv-tag controller. Its keys are the names of PVs.
type Controller struct {
	env    *reconcile.Env
	rules  rules
	tagger Tagger

	pvs        *caches.Cache[*caches.PV]
	pvcs       *caches.Cache[*caches.PVC]
	namespaces *caches.Cache[*caches.Annotated]

	observations *observationStore
}

// New returns a Controller.
func New(env *reconcile.Env, tagger Tagger) *Controller {
	settings := env.Config.PVTag
	settings.ResyncPeriod = cmp.Or(settings.ResyncPeriod, config.Default().PVTag.ResyncPeriod)
	return &Controller{
		env:          env,
		rules:        rules{PVTag: settings, filter: env.Labels},
		tagger:       tagger,
		pvs:          env.Caches.PVs(),
		pvcs:         env.Caches.PVCs(),
		namespaces:   env.Caches.Namespaces(),
		observations: newObservationStore(),
	}
}

// Sync waits for the caches.
func (c *Controller) Sync(ctx context.Context) error {
	return caches.Sync(ctx, c.pvs, c.pvcs, c.namespaces)
}

// Watch enqueues a volume when it, its sources, its provider or another volume that may have the same disk change, and
// at each resync.
func (c *Controller) Watch(ctx context.Context, enqueue reconcile.Enqueue) {
	enqueueDisk := func(pv *caches.PV, priority reconcile.Priority) {
		if pv == nil {
			return
		}
		enqueue(pv.Name, priority)
		for _, other := range c.pvs.By(caches.ByDiskName, pv.DiskName()) {
			enqueue(other.Name, reconcile.Low)
		}
	}
	c.pvs.OnChange(ctx, func(before, after *caches.PV) { enqueueDisk(cmp.Or(after, before), reconcile.High) })
	c.pvcs.OnChange(ctx, func(before, after *caches.PVC) {
		if before == nil || after == nil || before.UID != after.UID || before.Labels != after.Labels ||
			before.Volume != after.Volume {
			for _, pvc := range []*caches.PVC{before, after} {
				if pvc != nil {
					enqueueDisk(c.pvs.Get(pvc.Volume), reconcile.High)
				}
			}
		}
	})
	c.namespaces.OnChange(ctx, func(before, after *caches.Annotated) {
		if before == nil || after == nil || before.Labels != after.Labels {
			for _, pvc := range c.pvcs.By(caches.ByNamespace, cmp.Or(after, before).Name) {
				enqueueDisk(c.pvs.Get(pvc.Volume), reconcile.Low)
			}
		}
	})
	reconcile.OnRoutesChange(ctx, c.env.Routes, func() { enqueue.All(c.Keys()) })
	go c.enqueueAtEachResync(ctx, enqueue)
}

// enqueueAtEachResync enqueues every volume once in each ResyncPeriod, so that a settled one needs no timer of its own.
func (c *Controller) enqueueAtEachResync(ctx context.Context, enqueue reconcile.Enqueue) {
	for last := c.env.Clock.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-c.env.Clock.After(c.rules.nextResync(last).Sub(c.env.Clock.Now())):
			last = c.env.Clock.Now()
			enqueue.All(c.Keys())
		}
	}
}

// Keys returns the names of all volumes.
func (c *Controller) Keys() []string { return c.pvs.Keys() }

// Decide never waits for a provider. Without a usable observation, it asks for a lookup.
func (c *Controller) Decide(_ context.Context, name string) (reconcile.Decision, error) {
	pv := c.pvs.Get(name)
	if pv == nil {
		c.observations.forget(name)
		return reconcile.Decision{}, nil
	}
	recorded, err := readRecord(pv)
	if err != nil {
		d := leaveAlone(pv, stateInvalid, "it is not known which of them are ours")
		d.Warn("InvalidAnnotation", fmt.Sprintf("The annotation %s cannot be read: %v", recordAnnotation, err),
			"Fix it, or remove it. The tags that it listed then count as someone else's.")
		return d, nil
	}
	return c.decide(c.volumeOf(pv), recorded)
}

func (c *Controller) decide(vol volume, recorded record) (reconcile.Decision, error) {
	pv := vol.pv
	provider, known := c.env.Routes.ServingSource(pluginsdk.CapabilityVolumeTagger, pv.Source)
	candidates := c.rules.candidates(vol)
	if d, isLeftAlone := leftAlone(vol, provider != "" || !known, len(candidates)+len(recorded) > 0); isLeftAlone {
		return d, nil
	}
	preferred := c.preferredVolumes(vol)
	q := newLookupKey(pv, provider, candidates, preferred)
	lookUp := func() (reconcile.Decision, error) {
		notReady := &reconcile.NotReadyError{Lookup: c.lookup(pv.Name, namespaceOf(pv), provider)}
		return reconcile.Decision{Object: reconcile.PVKind().Ref(pv)}, notReady
	}

	v := view{volume: vol, recorded: recorded, observation: c.observations.get(pv), now: c.env.Clock.Now()}
	if !v.asked.equal(q) || v.read.Err != nil && v.failedVersion != pv.ResourceVersion {
		return lookUp()
	}
	if i := slices.IndexFunc(preferred, func(other *caches.PV) bool { return other.Name == v.sharedWith }); i >= 0 {
		v.owner = c.volumeOf(preferred[i])
	}
	v.inputs = c.inputsOf(vol)
	v.operation = func(changes changes) *reconcile.Operation { return c.operation(pv, provider, changes) }
	d := c.rules.decide(v)
	untilLookup := c.rules.nextLookup(v.observation).Sub(v.now)
	switch {
	case len(d.Changes) > 0: // An update reads the disk itself.
	case untilLookup <= 0:
		return lookUp()
	case v.read.IsQuiet():
		return d, &reconcile.NotReadyError{RetryAfter: untilLookup}
	}
	// Without a backoff, the next lookup is the resync, for which Watch enqueues the volume.
	if untilLookup > 0 && v.read.Backoff() > 0 {
		d.RecheckAfter = min(cmp.Or(d.RecheckAfter, untilLookup), untilLookup)
	}
	return d, nil
}

// leftAlone returns the decision for a volume that needs no call.
func leftAlone(v volume, hasProvider, hasTags bool) (reconcile.Decision, bool) {
	switch {
	case v.skipped != "":
		return leaveAlone(v.pv, stateSkipped, v.skipped), true
	case !hasProvider:
		return leaveAlone(v.pv, stateUnsupported, "no provider in --providers tags the "+v.pv.Source.String()), true
	case !hasTags:
		return leaveAlone(v.pv, stateSkipped, "pvTag in the configuration selects no tag for it"), true
	}
	return reconcile.Decision{}, false
}

// nextLookup returns when to read a disk again.
func (r rules) nextLookup(o observation) time.Time {
	if backoff := o.read.Backoff(); backoff > 0 {
		return o.askedAt.Add(backoff)
	}
	return r.nextResync(o.askedAt)
}

// nextResync is the same for all disks, so that their reads fill batches.
func (r rules) nextResync(after time.Time) time.Time {
	return after.Truncate(r.ResyncPeriod).Add(r.ResyncPeriod)
}

func (c *Controller) volumeOf(pv *caches.PV) volume {
	return newVolume(pv, c.pvcs.Get(pv.PVC), c.namespaces.Get(namespaceOf(pv)))
}

// namespaceOf returns that of the volume's PVC, or "".
func namespaceOf(pv *caches.PV) string {
	namespace, _, _ := strings.Cut(pv.PVC, "/")
	return namespace
}

// preferredVolumes returns the volumes that may have the same disk as v and would then tag it, the strongest first.
func (c *Controller) preferredVolumes(v volume) (pvs []*caches.PV) {
	var others []volume
	for _, pv := range c.pvs.By(caches.ByDiskName, v.pv.DiskName()) {
		if other := c.volumeOf(pv); pv.Name != v.pv.Name && other.hasPriorityOver(v) {
			others = append(others, other)
		}
	}
	slices.SortFunc(others, func(a, b volume) int {
		if a.hasPriorityOver(b) {
			return -1
		}
		return 1
	})
	for _, other := range others {
		pvs = append(pvs, other.pv)
	}
	return pvs
}

func (c *Controller) inputsOf(v volume) []caches.Input {
	inputs := []caches.Input{c.pvs.Input(v.pv.Key, v.pv)}
	if v.pvc != nil {
		namespace := c.namespaces.Input(v.namespace.Key, v.namespace).Shared()
		inputs = append(inputs, c.pvcs.Input(v.pvc.Key, v.pvc), namespace)
	}
	return inputs
}

// Explains returns the kind of `explain pv`.
func (*Controller) Explains() string { return reconcile.PVKind().Kind }

// Related returns the volume's own key.
func (*Controller) Related(key string) []string { return []string{key} }

// Notes says which volumes get no tags.
func (c *Controller) Notes(context.Context) (notes []string) {
	if len(c.rules.FromPVCLabels)+len(c.rules.FromNamespaceLabels)+len(c.rules.Static) == 0 {
		notes = append(notes, "No disk gets a tag, as the configuration has nothing under pvTag.")
	}
	if slices.Contains(c.rules.FromNamespaceLabels, "*") && len(c.rules.FromPVCLabels) > 0 {
		notes = append(notes, "No tag comes from a PVC, as the * in pvTag.fromNamespaceLabels names every key.")
	}
	unsupported := map[string]bool{}
	for _, pv := range c.pvs.List() {
		if provider, _ := c.env.Routes.ServingSource(pluginsdk.CapabilityVolumeTagger, pv.Source); provider == "" {
			unsupported[cmp.Or(pv.Source.CSIDriver, pv.Source.InTree)] = true
		}
	}
	if len(unsupported) > 0 {
		notes = append(notes, "No loaded provider tags the disks of "+
			output.Names(slices.Sorted(maps.Keys(unsupported)), maxTagsInWarning)+".")
	}
	return notes
}
