package csiaddons

import (
	"context"
	"log/slog"
	"time"

	"github.com/csi-addons/spec/lib/go/identity"
	"google.golang.org/grpc"
)

// probeState tracks the probing of one sidecar. It is protected by registry.mu.
type probeState struct {
	probeResult
	inFlight bool
	attempts int
	retryAt  time.Time
}

// isDue reports whether a probe should start now. A sidecar that has responded is never probed again.
func (p *probeState) isDue(now time.Time) bool {
	return !p.responded && !p.inFlight && !now.Before(p.retryAt)
}

// record stores the result of a probe. The delay before the next one grows by a second with each attempt.
func (p *probeState) record(result probeResult, now time.Time) {
	p.probeResult = result
	p.inFlight = false
	p.attempts++
	backoff := min(time.Duration(p.attempts)*time.Second, 30*time.Second)
	p.retryAt = now.Add(backoff)
}

// runProbe probes a sidecar once, records the result in state, and requests a sync.
func (r *registry) runProbe(ctx context.Context, s sidecar, state *probeState, probeSlots chan struct{}) {
	probeSlots <- struct{}{}
	result := r.dialer.probe(ctx, s)
	<-probeSlots
	r.mu.Lock()
	defer r.mu.Unlock()
	state.record(result, time.Now())
	// A sidecar registers before it starts listening, so the first failures are not worth a warning.
	if result.err != nil && state.attempts == 3 {
		slog.Warn("Sidecar is not responding", "sidecar", s.String(), "driver", s.driver, "err", result.err)
	}
	r.requestSync()
}

// probe asks a sidecar for its capabilities.
func (d *dialer) probe(ctx context.Context, s sidecar) probeResult {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var result probeResult
	result.err = d.call(ctx, s.address, func(ctx context.Context, conn *grpc.ClientConn) error {
		response, err := identity.NewIdentityClient(conn).GetCapabilities(ctx, &identity.GetCapabilitiesRequest{})
		for _, capability := range response.GetCapabilities() {
			reclaim := capability.GetReclaimSpace().GetType()
			rotation := capability.GetEncryptionKeyRotation().GetType()
			service := capability.GetService().GetType()
			switch {
			case service == identity.Capability_Service_NODE_SERVICE:
				result.capabilities |= nodeService
			case service == identity.Capability_Service_CONTROLLER_SERVICE:
				result.capabilities |= controllerService
			case reclaim == identity.Capability_ReclaimSpace_ONLINE:
				result.capabilities |= reclaimOnline
			case reclaim == identity.Capability_ReclaimSpace_OFFLINE:
				result.capabilities |= reclaimOffline
			case rotation == identity.Capability_EncryptionKeyRotation_ENCRYPTIONKEYROTATION:
				result.capabilities |= rotateKeys
			}
		}
		return err
	})
	result.responded = result.err == nil
	return result
}
