package host

import (
	"context"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
)

// providerState tracks one configured provider across restarts. routes.mu protects every field except Provider.
type providerState struct {
	Provider
	// running is nil while the provider is down. info and supported then keep the values from its last run.
	running   *child.Instance
	info      *pb.GetInfoResponse
	supported []routeKey
	synced    bool
	// hints has each capability's [pluginsdk.Claims].Hint.
	hints map[pluginsdk.Capability]string
}

// routeKey is one capability for one CSI driver or in-tree source. Each key is routed to at most one provider.
type routeKey struct {
	capability pluginsdk.Capability
	source     pluginsdk.Source
}

// routes maps each volume to the provider that supports it.
type routes struct {
	mu        sync.RWMutex
	providers []*providerState
	owners    map[routeKey]*providerState
	changed   chan struct{}
}

// Serving returns the name of the provider that supports a capability for a volume, or "" if there is none. known is
// false if there is none so far, but a provider that discovers its drivers is down or not synced and may still turn out
// to support the volume.
func (r *routes) Serving(capability pluginsdk.Capability, pv *v1.PersistentVolume) (provider string, known bool) {
	return r.ServingSource(capability, pluginsdk.SourceOf(pv))
}

// ServingSource is like Serving, but takes a CSI driver or in-tree source instead of a volume.
func (r *routes) ServingSource(
	capability pluginsdk.Capability, source pluginsdk.Source,
) (provider string, known bool) {
	provider, _, known = r.route(capability, source)
	return provider, known
}

// Hints returns what the providers of a capability suggest for a volume that none of them supports.
func (r *routes) Hints(capability pluginsdk.Capability) []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var hints []string
	for _, s := range r.providers {
		if hint := s.hints[capability]; hint != "" {
			hints = append(hints, fmt.Sprintf("provider %s: %s", s.Name, hint))
		}
	}
	return hints
}

// HasSeparateZones returns a provider's [pluginsdk.Info].SeparateZones.
func (r *routes) HasSeparateZones(provider string) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.ContainsFunc(r.providers, func(s *providerState) bool {
		return s.Name == provider && s.info.GetSeparateZones()
	})
}

func (r *routes) route(
	capability pluginsdk.Capability, source pluginsdk.Source,
) (provider string, running *child.Instance, known bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if s := r.owners[routeKey{capability, source}]; s != nil {
		return s.Name, s.running, true
	}
	return "", nil, !slices.ContainsFunc(r.providers, func(s *providerState) bool {
		return s.mayDiscoverMore() && slices.Contains(s.info.GetCapabilities(), string(capability))
	})
}

// mayDiscoverMore reports whether the provider's list of supported drivers may be incomplete.
func (s *providerState) mayDiscoverMore() bool {
	return s.info.GetDiscoversClaims() && (s.running == nil || !s.synced)
}

// Changed returns a channel that is closed the next time that a provider starts, stops or updates the drivers and
// in-tree sources that it supports.
func (r *routes) Changed() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	return r.changed
}

// WaitForClaims waits until every provider has reported the complete list of drivers and in-tree sources that it
// supports. If ctx is done first, the error names a provider that has not.
func (r *routes) WaitForClaims(ctx context.Context) error {
	for {
		changed := r.Changed()
		r.mu.RLock()
		i := slices.IndexFunc(r.providers, (*providerState).mayDiscoverMore)
		r.mu.RUnlock()
		if i < 0 {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("provider %q has not yet reported which drivers it supports", r.providers[i].Name)
		}
	}
}

// update runs change under the lock and then recomputes the routes. If several providers support the same key, one with
// a fixed list of drivers takes precedence, and then the current owner. So a provider that discovers a driver never
// takes it over from another provider.
func (r *routes) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	rank := func(s *providerState, key routeKey) (rank int) {
		if !s.info.GetDiscoversClaims() {
			rank += 2
		}
		if r.owners[key] == s {
			rank++
		}
		return rank
	}
	owners := map[routeKey]*providerState{}
	for _, s := range r.providers {
		for _, key := range s.supported {
			if best := owners[key]; best == nil || rank(s, key) > rank(best, key) {
				owners[key] = s
			}
		}
	}
	r.owners = owners
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// conflict returns an error if two providers with fixed lists of drivers support the same key.
func (r *routes) conflict() error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, s := range r.providers {
		for _, key := range s.supported {
			if owner := r.owners[key]; owner != s && !s.info.GetDiscoversClaims() {
				return fmt.Errorf("providers %q and %q both support %s for %s: enable only one of them",
					owner.Name, s.Name, key.source, key.capability)
			}
		}
	}
	return nil
}

// setSupported applies one WatchClaims message. A restarted provider also keeps its previous drivers until it has
// synced again. Otherwise another provider could take them over in the meantime.
func (s *providerState) setSupported(message *pb.WatchClaimsResponse) {
	s.synced = message.GetSynced()
	if s.synced {
		s.supported = nil
	}
	add := func(capability string, source pluginsdk.Source) {
		key := routeKey{pluginsdk.Capability(capability), source}
		if slices.Contains(s.info.GetCapabilities(), capability) && !slices.Contains(s.supported, key) {
			s.supported = append(s.supported, key)
		}
	}
	s.hints = map[pluginsdk.Capability]string{}
	for _, entry := range message.GetClaims() {
		s.hints[pluginsdk.Capability(entry.GetCapability())] = s.running.Sanitize(entry.GetHint())
		for _, driver := range entry.GetCsiDrivers() {
			add(entry.GetCapability(), pluginsdk.Source{CSIDriver: driver})
		}
		for _, source := range entry.GetInTreeSources() {
			add(entry.GetCapability(), pluginsdk.Source{InTree: source})
		}
	}
}
