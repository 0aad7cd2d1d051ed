package csiaddons

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/csi-addons/spec/lib/go/identity"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/types"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const probeTimeout = 5 * time.Second

// ability is a set of the things that a sidecar's driver says it can do.
type ability uint8

const (
	reclaimOnline ability = 1 << iota
	reclaimOffline
	rotateKeys
)

// sidecar is one registered sidecar whose Pod exists. A new Pod, address or container makes a different one.
type sidecar struct {
	driver, node string
	endpoint
	podUID   types.UID
	restarts int32
	address  netip.AddrPort
}

func (s sidecar) String() string { return fmt.Sprintf("sidecar %s/%s", s.namespace, s.pod) }

// probe is a sidecar's answer about its abilities.
type probe struct {
	abilities ability
	// answered is false until it has. err then says why not, once it has been asked.
	answered bool
	err      error
}

// snapshot is what is known at one time. It is never changed.
type snapshot struct {
	sidecars map[sidecar]probe
	// drivers has all that each driver's sidecars have ever said, so that a rolling restart takes nothing away.
	drivers  map[string]ability
	synced   bool
	outdated chan struct{}
}

// claims gives a driver with a silent sidecar the benefit of the doubt. Its Jobs are then retried with the real cause,
// and not failed as unserved.
func (s *snapshot) claims() map[pluginsdk.Capability]pluginsdk.Claims {
	drivers := maps.Clone(s.drivers)
	for sidecar, p := range s.sidecars {
		if p.err != nil {
			drivers[sidecar.driver] = reclaimOnline | reclaimOffline | rotateKeys
		}
	}
	var reclaim, rotate pluginsdk.Claims
	for _, driver := range slices.Sorted(maps.Keys(drivers)) {
		if drivers[driver]&(reclaimOnline|reclaimOffline) != 0 {
			reclaim.CSIDrivers = append(reclaim.CSIDrivers, driver)
		}
		if drivers[driver]&rotateKeys != 0 {
			rotate.CSIDrivers = append(rotate.CSIDrivers, driver)
		}
	}
	return map[pluginsdk.Capability]pluginsdk.Claims{pluginsdk.CapabilitySpaceReclaimer: reclaim, pluginsdk.CapabilityKeyRotator: rotate}
}

// find returns a matching sidecar that has an ability. Without one, err tells of a matching one that may have it.
func (s *snapshot) find(wanted ability, matches func(sidecar) bool) (found *sidecar, err error) {
	for candidate, p := range s.sidecars {
		switch {
		case !matches(candidate):
		case p.abilities&wanted != 0:
			return &candidate, nil
		case p.err != nil:
			err = pluginsdk.Errorf(pluginsdk.Unavailable, "%s on node %s does not answer: %w", candidate, candidate.node, p.err)
		case !p.answered:
			err = pluginsdk.Errorf(pluginsdk.Unavailable, "%s on node %s has not answered yet", candidate, candidate.node)
		}
	}
	return nil, err
}

func (d *dialer) probe(ctx context.Context, s sidecar) probe {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var result probe
	result.err = d.call(ctx, s.address, func(ctx context.Context, conn *grpc.ClientConn) error {
		answer, err := identity.NewIdentityClient(conn).GetCapabilities(ctx, &identity.GetCapabilitiesRequest{})
		for _, capability := range answer.GetCapabilities() {
			switch {
			case capability.GetReclaimSpace().GetType() == identity.Capability_ReclaimSpace_ONLINE:
				result.abilities |= reclaimOnline
			case capability.GetReclaimSpace().GetType() == identity.Capability_ReclaimSpace_OFFLINE:
				result.abilities |= reclaimOffline
			case capability.GetEncryptionKeyRotation().GetType() == identity.Capability_EncryptionKeyRotation_ENCRYPTIONKEYROTATION:
				result.abilities |= rotateKeys
			}
		}
		return err
	})
	result.answered = result.err == nil
	return result
}
