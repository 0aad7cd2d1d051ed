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

// slot is one configured provider, through all its restarts. routes.mu guards the fields after the first.
type slot struct {
	Provider
	// running is nil while the provider is down. info and claims are then those of its last run.
	running *child.Instance
	info    *pb.GetInfoResponse
	claims  []claim
	synced  bool
}

type claim struct {
	capability pluginsdk.Capability
	source     pluginsdk.Source
}

// routes knows who serves which volume.
type routes struct {
	mu      sync.RWMutex
	slots   []*slot
	owners  map[claim]*slot
	changed chan struct{}
}

// Serving returns the provider that claims a volume for a capability, or "" for nobody. known is false when nobody
// does, but a provider that discovers its claims is down or not synced, so that somebody yet may.
func (r *routes) Serving(capability pluginsdk.Capability, pv *v1.PersistentVolume) (provider string, known bool) {
	return r.ServingSource(capability, pluginsdk.SourceOf(pv))
}

// ServingSource is Serving for all the volumes of one source.
func (r *routes) ServingSource(capability pluginsdk.Capability, source pluginsdk.Source) (provider string, known bool) {
	provider, _, known = r.route(capability, source)
	return provider, known
}

func (r *routes) route(capability pluginsdk.Capability, source pluginsdk.Source) (provider string, running *child.Instance, known bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if s := r.owners[claim{capability, source}]; s != nil {
		return s.Name, s.running, true
	}
	return "", nil, !slices.ContainsFunc(r.slots, func(s *slot) bool {
		return s.unsure() && slices.Contains(s.info.GetCapabilities(), string(capability))
	})
}

func (s *slot) unsure() bool {
	return s.info.GetDiscoversClaims() && (s.running == nil || !s.synced)
}

// Changed returns a channel that is closed the next time that a provider starts, stops or changes its claims.
func (r *routes) Changed() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	return r.changed
}

// WaitForClaims returns once every provider's claims are complete, or with an error that names one whose are not.
func (r *routes) WaitForClaims(ctx context.Context) error {
	for {
		changed := r.Changed()
		r.mu.RLock()
		i := slices.IndexFunc(r.slots, (*slot).unsure)
		r.mu.RUnlock()
		if i < 0 {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("provider %q has not yet said which volumes it serves", r.slots[i].Name)
		}
	}
}

// update changes slots under the lock, and routes anew. A fixed claim comes first, then whoever held a claim before,
// so that a discovered claim never displaces another.
func (r *routes) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	rank := func(s *slot, c claim) (rank int) {
		if !s.info.GetDiscoversClaims() {
			rank += 2
		}
		if r.owners[c] == s {
			rank++
		}
		return rank
	}
	owners := map[claim]*slot{}
	for _, s := range r.slots {
		for _, c := range s.claims {
			if rival := owners[c]; rival == nil || rank(s, c) > rank(rival, c) {
				owners[c] = s
			}
		}
	}
	r.owners = owners
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// conflict reports two fixed claims on the same volumes.
func (r *routes) conflict() error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, s := range r.slots {
		for _, c := range s.claims {
			if owner := r.owners[c]; owner != s && !s.info.GetDiscoversClaims() {
				return fmt.Errorf("providers %q and %q both claim %s for %s: enable only one of them", owner.Name, s.Name, c.source, c.capability)
			}
		}
	}
	return nil
}

// setClaims takes in one message. Until a restarted provider is synced again it keeps its old claims as well, or a
// rival would get them.
func (s *slot) setClaims(message *pb.WatchClaimsResponse) {
	if s.synced = message.GetSynced(); s.synced {
		s.claims = nil
	}
	add := func(capability string, source pluginsdk.Source) {
		c := claim{pluginsdk.Capability(capability), source}
		if slices.Contains(s.info.GetCapabilities(), capability) && !slices.Contains(s.claims, c) {
			s.claims = append(s.claims, c)
		}
	}
	for _, c := range message.GetClaims() {
		for _, driver := range c.GetCsiDrivers() {
			add(c.GetCapability(), pluginsdk.Source{CSIDriver: driver})
		}
		for _, source := range c.GetInTreeSources() {
			add(c.GetCapability(), pluginsdk.Source{InTree: source})
		}
	}
}
