package pvlabel

import (
	"context"
	"fmt"
	"maps"
	"time"
	"unique"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

const (
	lookupTimeout = 45 * time.Second
	// maxSharedLocations bounds the memory for providers whose every answer is different.
	maxSharedLocations = 1024
)

// answer is what a provider said about one volume.
type answer struct {
	location *location
	err      error
	at       time.Time
	// failures counts the errors of this kind in a row.
	failures int
	provider string

	// These show whether the question is still the same. A volume's source cannot change, but its labels can, and a
	// provider may take them as a hint. labels and annotations are kept only with an err.
	uid                 types.UID
	hints               unique.Handle[[4]string]
	labels, annotations map[string]string
}

func hintKeys() [4]string {
	return [...]string{
		v1.LabelTopologyZone, v1.LabelFailureDomainBetaZone, v1.LabelTopologyRegion, v1.LabelFailureDomainBetaRegion,
	}
}

// appliesTo reports whether the answer still describes a volume.
func (a *answer) appliesTo(pv *v1.PersistentVolume, provider string) bool {
	if a == nil || a.uid != pv.UID || a.provider != provider {
		return false
	}
	if a.err != nil {
		return maps.Equal(a.labels, pv.Labels) && maps.Equal(a.annotations, pv.Annotations)
	}
	// Our own patch sets the labels to the answer, and must not cost a second lookup.
	for i, key := range hintKeys() {
		if now := pv.Labels[key]; now != a.hints.Value()[i] && !a.location.agrees(key, now) {
			return false
		}
	}
	return true
}

func (a *answer) failure() reconcile.CallFailure {
	return reconcile.CallFailure{Err: a.err, Count: a.failures}
}

// lookup returns the call that asks a provider about a volume. Each provider has its own limit in each scope, so that
// one which hangs holds up no other, and a backlog holds up no admission.
func (c *Controller) lookup(scope, provider string, do func(context.Context)) *reconcile.Call {
	return &reconcile.Call{
		Limits:  []reconcile.Limit{{Scope: scope, Name: provider, Max: c.env.Routes.CallsInFlight(provider)}},
		Timeout: lookupTimeout,
		Do:      do,
	}
}

// ask makes one call.
func (c *Controller) ask(ctx context.Context, provider string, pv *v1.PersistentVolume) *answer {
	var hints [4]string
	for i, key := range hintKeys() {
		hints[i] = pv.Labels[key]
	}
	a := &answer{provider: provider, uid: pv.UID, hints: unique.Make(hints)}
	var labels map[string]string
	if labels, a.err = c.labeler.GetLabelsForVolume(ctx, pv); a.err == nil {
		a.location, a.err = c.sharedLocation(labels, c.env.Routes.HasSeparateZones(provider))
	}
	if a.err != nil {
		a.failures, a.labels, a.annotations = 1, pv.Labels, pv.Annotations
	}
	a.at = c.env.Clock.Now()
	return a
}

// sharedLocation gives the many volumes that have the same answer one location.
func (c *Controller) sharedLocation(labels map[string]string, separateZones bool) (*location, error) {
	id := fmt.Sprintf("%q %t", labels, separateZones)
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.locations[id]; l != nil {
		return l, nil
	}
	l, err := c.rules.parseLocation(labels)
	if err != nil {
		return nil, err
	}
	l.separateZones = separateZones
	if len(c.locations) < maxSharedLocations {
		c.locations[id] = l
	}
	return l, nil
}

func (c *Controller) answerFor(name string) *answer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.answers[name]
}

func (c *Controller) storeAnswer(name string, a *answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.answers[name]
	if last != nil && last.uid == a.uid {
		a.failures = last.failure().Then(a.err).Count
	}
	c.answers[name] = a
}

func (c *Controller) forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.answers, name)
	c.unsettled.Delete(name)
}
