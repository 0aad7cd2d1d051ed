package manager

import (
	"context"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/pvtag"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/host"
)

const (
	// cloudName stands for the embedded cloud wherever a provider is named.
	cloudName = "in-process"
	// providerCallsInFlight fills three of a provider's batches.
	providerCallsInFlight = 600
	// cloudCallsInFlight is small, as a cloud usually makes one request for each volume.
	cloudCallsInFlight = 8
	// rewatchDelay is the pause after the cloud's WatchClaims has returned.
	rewatchDelay = 10 * time.Second
)

// router sends each call to the provider that supports the volume, or else to the embedded cloud.
type router struct {
	*host.Host
	cloud embeddedCloud

	mu sync.Mutex
	// cloudSupports and cloudSynced are what a cloud that is a ClaimWatcher has reported.
	cloudSupports map[pluginsdk.Capability]pluginsdk.Claims
	cloudSynced   bool
	changed       chan struct{}
}

// capabilities has the calls that the controllers make.
type capabilities interface {
	pluginsdk.PVLabeler
	operation.Providers
	pvtag.Tagger
}

func (r *router) ServingSource(capability pluginsdk.Capability, source pluginsdk.Source) (string, bool) {
	provider, known := r.Host.ServingSource(capability, source)
	if provider != "" || !known || !r.cloud.implements(capability) {
		return provider, known
	}
	if !r.cloud.namesItsDrivers() {
		return cloudName, true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	supported := r.cloudSupports[capability]
	if slices.Contains(supported.CSIDrivers, source.CSIDriver) ||
		slices.Contains(supported.InTreeSources, source.InTree) {
		return cloudName, true
	}
	return "", r.cloudSynced
}

func (*router) CallsInFlight(provider string) int {
	if provider == cloudName {
		return cloudCallsInFlight
	}
	return providerCallsInFlight
}

func (r *router) Changed() <-chan struct{} {
	if !r.cloud.namesItsDrivers() {
		return r.Host.Changed()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	return r.changed
}

// update runs change under the lock, and wakes whoever waits for Changed.
func (r *router) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// setCloudSupport drops a driver only on a synced update, as the plugin host does. Otherwise a Job that was routed to
// the cloud could fail as unsupported while the cloud lists its drivers again.
func (r *router) setCloudSupport(supported map[pluginsdk.Capability]pluginsdk.Claims, synced bool) {
	r.update(func() {
		r.cloudSynced = synced
		if synced || r.cloudSupports == nil {
			r.cloudSupports = map[pluginsdk.Capability]pluginsdk.Claims{}
		}
		for capability, now := range supported {
			before := r.cloudSupports[capability]
			r.cloudSupports[capability] = pluginsdk.Claims{
				CSIDrivers:    sets.List(sets.New(before.CSIDrivers...).Insert(now.CSIDrivers...)),
				InTreeSources: sets.List(sets.New(before.InTreeSources...).Insert(now.InTreeSources...)),
				Hint:          shorten(now.Hint),
			}
		}
	})
}

func (r *router) Hints(capability pluginsdk.Capability) []string {
	hints := r.Host.Hints(capability)
	r.mu.Lock()
	defer r.mu.Unlock()
	if hint := r.cloudSupports[capability].Hint; hint != "" {
		hints = append(hints, hint)
	}
	return hints
}

// run follows the drivers that the cloud supports until ctx ends, if the cloud says which those are.
func (r *router) run(ctx context.Context) {
	if !r.cloud.namesItsDrivers() {
		return
	}
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := r.cloud.WatchClaims(ctx, r.setCloudSupport)
		if err == nil {
			<-ctx.Done() // The list is final.
		} else if ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "The cloud stopped reporting the drivers that it supports")
			r.update(func() { r.cloudSynced = false })
		}
	}, rewatchDelay)
	for {
		providersChanged := r.Host.Changed()
		r.update(func() {})
		select {
		case <-ctx.Done():
			return
		case <-providersChanged:
		}
	}
}

// to returns what a call about a volume is made on.
func (r *router) to(capability pluginsdk.Capability, pv *v1.PersistentVolume) capabilities {
	if !r.cloud.implements(capability) {
		return r.Host
	}
	if name, _ := r.ServingSource(capability, pluginsdk.SourceOf(pv)); name == cloudName {
		return r.cloud
	}
	return r.Host
}

func (r *router) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	return r.to(pluginsdk.CapabilityPVLabeler, pv).GetLabelsForVolume(ctx, pv)
}

func (r *router) ReclaimSpace(ctx context.Context, op pluginsdk.Operation) (pluginsdk.ReclaimResult, error) {
	return r.to(pluginsdk.CapabilitySpaceReclaimer, op.Volume).ReclaimSpace(ctx, op)
}

func (r *router) RotateKey(ctx context.Context, op pluginsdk.Operation) error {
	return r.to(pluginsdk.CapabilityKeyRotator, op.Volume).RotateKey(ctx, op)
}

func (r *router) CheckOperation(ctx context.Context, capability pluginsdk.Capability, op pluginsdk.Operation) error {
	return r.to(capability, op.Volume).CheckOperation(ctx, capability, op)
}

func (r *router) ConvertTags(
	ctx context.Context, pv *v1.PersistentVolume, tags []pluginsdk.Tag,
) ([]pluginsdk.Tag, []error, error) {
	return r.to(pluginsdk.CapabilityVolumeTagger, pv).ConvertTags(ctx, pv, tags)
}

func (r *router) GetTags(ctx context.Context, pv *v1.PersistentVolume) (pluginsdk.DiskTags, error) {
	return r.to(pluginsdk.CapabilityVolumeTagger, pv).GetTags(ctx, pv)
}

func (r *router) UpdateTags(ctx context.Context, pv *v1.PersistentVolume, update pluginsdk.TagUpdate) error {
	return r.to(pluginsdk.CapabilityVolumeTagger, pv).UpdateTags(ctx, pv, update)
}
