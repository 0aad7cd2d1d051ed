package pvtag

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

type tags = map[string]string

// world is one volume, its disk in a cloud, and a controller. The cloud turns / and . into _, and ignores case.
type world struct {
	settings           config.PVTag
	onPVC, onNamespace tags
	hasNoPVC           bool
	annotation         string

	onDisk  tags
	maxTags int
	// visible, if set, returns the tags that a read shows.
	visible func() tags
	// update, if set, decides whether to apply an update, and what to return.
	update func(apply func()) error
	// sent has the updates, such as "-a=1 +b=2".
	sent []string

	clock      *clocktesting.FakeClock
	controller *Controller
}

func (w *world) ConvertTags(
	_ context.Context, _ *v1.PersistentVolume, tags []pluginsdk.Tag,
) (converted []pluginsdk.Tag, problems []error, _ error) {
	rules := pluginsdk.TagRules{MaxValueLength: 8, Reserved: []string{"cloud_*"}}
	for _, tag := range tags {
		tag.Key = strings.TrimRight(strings.NewReplacer("/", "_", ".", "_").Replace(tag.Key), "_")
		converted, problems = append(converted, tag), append(problems, rules.Check(tag))
	}
	return converted, problems, nil
}

func (w *world) diskWith(tags tags) pluginsdk.DiskTags {
	return pluginsdk.DiskTags{ID: "disk-1", Tags: maps.Clone(tags), MaxTags: w.maxTags, IgnoresCase: true}
}

func (w *world) GetTags(context.Context, *v1.PersistentVolume) (pluginsdk.DiskTags, error) {
	if w.visible != nil {
		return w.diskWith(w.visible()), nil
	}
	return w.diskWith(w.onDisk), nil
}

func (w *world) UpdateTags(_ context.Context, _ *v1.PersistentVolume, update pluginsdk.TagUpdate) error {
	for sign, tags := range []tags{update.Remove, update.Set} {
		if len(tags) > 0 {
			w.sent = append(w.sent, fmt.Sprintf("%c%s", "-+"[sign], formatTags(tags)))
		}
	}
	update.Disk = w.diskWith(w.onDisk)
	result := update.Result()
	if w.maxTags > 0 && len(result) > max(w.maxTags, len(w.onDisk)) {
		return errors.New("too many tags")
	}
	apply := func() { w.onDisk = result }
	if w.update != nil {
		return w.update(apply)
	}
	apply()
	return nil
}

// restart starts a controller that knows nothing.
func (w *world) restart() {
	if w.clock == nil {
		w.clock = clocktesting.NewFakeClock(time.Date(2026, time.June, 1, 0, 0, 0, 0, time.UTC))
	}
	filter, _ := labelfilter.New(config.Default().LabelsExclusionPattern)
	w.settings.ResyncPeriod = time.Hour
	w.controller = &Controller{
		env:          &reconcile.Env{Clock: w.clock, Routes: oneCallInFlight{}},
		rules:        rules{PVTag: w.settings, filter: filter},
		tagger:       w,
		observations: newObservationStore(),
	}
}

// oneCallInFlight has the only method of Routes that a call needs.
type oneCallInFlight struct{ reconcile.Routes }

func (oneCallInFlight) CallsInFlight(string) int { return 1 }

func (w *world) volume() (volume, record) {
	pv := &caches.PV{Meta: caches.Meta{Name: "pv"}, Handle: "disk-1"}
	if w.annotation != "" {
		pv.Annotations = caches.PairsOf(tags{recordAnnotation: w.annotation})
	}
	recorded, _ := readRecord(pv)
	if w.hasNoPVC {
		return newVolume(pv, nil, nil), recorded
	}
	pvc := &caches.PVC{Meta: caches.Meta{Name: "data"}, Volume: "pv", Labels: caches.PairsOf(w.onPVC)}
	namespace := &caches.Annotated{Meta: caches.Meta{Name: "shop"}, Labels: caches.PairsOf(w.onNamespace)}
	return newVolume(pv, pvc, namespace), recorded
}

// decide makes a lookup if one is due, and then a decision.
func (w *world) decide() reconcile.Decision {
	c := w.controller
	vol, recorded := w.volume()
	q := lookupKey{provider: "cloud", candidates: c.rules.candidates(vol)}
	if o := c.observations.get(vol.pv); !o.asked.equal(q) || !w.clock.Now().Before(c.rules.nextLookup(o)) {
		c.observe(context.Background(), q, vol.pv, nil)
	}
	return c.rules.decide(view{
		volume:      vol,
		recorded:    recorded,
		observation: c.observations.get(vol.pv),
		now:         w.clock.Now(),
		inputs:      make([]caches.Input, 3),
		operation:   func(changes changes) *reconcile.Operation { return c.operation(vol.pv, "cloud", changes) },
	})
}

func (w *world) apply(change reconcile.Change) {
	if change.Operation != nil {
		change.Operation.Do(context.Background())
		return
	}
	annotations := change.Patch["metadata"].(map[string]any)["annotations"].(map[string]any)
	w.annotation, _ = annotations[recordAnnotation].(string)
}

// settle decides and applies until nothing changes, and returns the last decision.
func (w *world) settle() reconcile.Decision {
	for range 10 {
		d := w.decide()
		if len(d.Changes) == 0 {
			return d
		}
		for _, change := range d.Changes {
			w.apply(change)
		}
	}
	panic(fmt.Sprintf("the controller does not settle: it has sent %q", w.sent))
}
