package csiaddons

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const probeTimeout = 5 * time.Second

// capabilities is a set of the operations that a sidecar reports for its driver.
type capabilities uint8

const (
	reclaimOnline capabilities = 1 << iota
	reclaimOffline
	rotateKeys
	// nodeService and controllerService say which kind of plugin a sidecar belongs to.
	nodeService
	controllerService

	allCapabilities = reclaimOnline | reclaimOffline | rotateKeys
	// A driver's node plugins all have the same capabilities, and so do its controller plugins.
	nodeCapabilities       = reclaimOnline | rotateKeys | nodeService
	controllerCapabilities = reclaimOffline | controllerService
)

// operations says which kinds of Job some capabilities allow.
type operations struct{ reclaim, rotate bool }

func (c capabilities) operations() operations {
	return operations{reclaim: c&(reclaimOnline|reclaimOffline) != 0, rotate: c&rotateKeys != 0}
}

// sidecar is a registered sidecar. It is used as a map key, so a new Pod, a new address or a container restart makes it
// a different sidecar, which is probed again.
type sidecar struct {
	driver, node string
	endpoint
	// ownerKind is the kind of the CSIAddonsNode's owner, if it has one.
	ownerKind string
	// down is true while its Pod is not running. The remaining fields are then zero.
	down     bool
	podUID   types.UID
	restarts int32
	address  netip.AddrPort
}

func (s sidecar) String() string { return fmt.Sprintf("sidecar %s/%s", s.namespace, s.pod) }

// mayHave returns the capabilities that a sidecar could have, given those that its driver is known to have. If another
// sidecar of its kind has responded, they are the same as that one's.
func (s sidecar) mayHave(known capabilities) capabilities {
	ofKind := func(kind capabilities) capabilities { return cmp.Or(known&kind, kind) }
	switch s.ownerKind {
	case "DaemonSet":
		return ofKind(nodeCapabilities)
	case "Deployment":
		return ofKind(controllerCapabilities)
	}
	return ofKind(nodeCapabilities) | ofKind(controllerCapabilities)
}

// probeResult is the outcome of asking a sidecar for its capabilities. It is zero until the first probe finishes.
type probeResult struct {
	capabilities capabilities
	// responded is true once a probe has succeeded.
	responded bool
	// err is why the latest probe failed.
	err error
}

// snapshot is the state of the registry at one moment. It is immutable.
type snapshot struct {
	sidecars map[sidecar]probeResult
	// drivers has every capability that a driver's sidecars have ever reported, so that a rolling restart does not
	// make an operation unsupported.
	drivers map[string]capabilities
	// possible adds to drivers what the sidecars that are down, or have not registered or responded, may have.
	possible map[string]capabilities
	// synced is false while the supported drivers may still be incomplete.
	synced bool
	// outdated is closed when a newer snapshot replaces this one.
	outdated chan struct{}
}

// next returns the snapshot that follows s, given the registered sidecars and their latest probe results.
func (s *snapshot) next(sidecars map[sidecar]probeResult) *snapshot {
	next := &snapshot{
		sidecars: sidecars,
		drivers:  maps.Clone(s.drivers),
		possible: map[string]capabilities{},
		synced:   true,
		outdated: make(chan struct{}),
	}
	for sidecar, probe := range sidecars {
		next.drivers[sidecar.driver] |= probe.capabilities
		probed := probe.responded || probe.err != nil || sidecar.down
		// There is no need to wait for one more sidecar that cannot change which operations its driver supports.
		known := s.drivers[sidecar.driver]
		addsNothing := s.synced && (known|sidecar.mayHave(known)).operations() == known.operations()
		next.synced = next.synced && (probed || addsNothing)
	}
	for driver, reported := range next.drivers {
		next.possible[driver] = withUnregisteredNodes(reported)
	}
	for sidecar, probe := range sidecars {
		if !probe.responded {
			next.possible[sidecar.driver] |= sidecar.mayHave(next.drivers[sidecar.driver])
		}
	}
	return next
}

// withUnregisteredNodes adds to a driver's reported capabilities those that its node sidecars may have. If its
// controller sidecar reclaims space and no node sidecar has ever responded, they may not have registered yet. Going
// on without them would free nothing on an attached volume, and report success.
func withUnregisteredNodes(reported capabilities) capabilities {
	if reported&reclaimOffline != 0 && reported&nodeCapabilities == 0 {
		return reported | nodeCapabilities
	}
	return reported
}

// supportedDrivers returns the drivers that support each operation. It includes what a sidecar that is down or
// unresponsive may support, so that Jobs are retried and show the real cause instead of failing as unsupported.
func (s *snapshot) supportedDrivers() map[pluginsdk.Capability]pluginsdk.Claims {
	drivers := map[string]capabilities{}
	for driver, reported := range s.drivers {
		drivers[driver] = withUnregisteredNodes(reported)
	}
	for sidecar, probe := range s.sidecars {
		if probe.err != nil {
			drivers[sidecar.driver] = allCapabilities
		} else if sidecar.down {
			drivers[sidecar.driver] |= sidecar.mayHave(s.drivers[sidecar.driver])
		}
	}
	var reclaim, rotate pluginsdk.Claims
	for _, driver := range slices.Sorted(maps.Keys(drivers)) {
		supported := drivers[driver].operations()
		if supported.reclaim {
			reclaim.CSIDrivers = append(reclaim.CSIDrivers, driver)
		}
		if supported.rotate {
			rotate.CSIDrivers = append(rotate.CSIDrivers, driver)
		}
	}
	return map[pluginsdk.Capability]pluginsdk.Claims{
		pluginsdk.CapabilitySpaceReclaimer: reclaim,
		pluginsdk.CapabilityKeyRotator:     rotate,
	}
}

// find returns a matching sidecar that has the wanted capability. If there is none, it returns an error if a matching
// sidecar is down or has not responded, and so might have the capability. Otherwise it returns nil, nil.
func (s *snapshot) find(wanted capabilities, matches func(sidecar) bool) (*sidecar, error) {
	var err error
	for candidate, probe := range s.sidecars {
		if !matches(candidate) {
			continue
		}
		switch {
		case probe.capabilities&wanted != 0:
			return &candidate, nil
		case candidate.down:
			if err == nil && candidate.mayHave(s.drivers[candidate.driver])&wanted != 0 {
				err = pluginsdk.Errorf(pluginsdk.Unavailable,
					"the Pod of %s on node %s is not running; if it is gone for good, delete its CSIAddonsNode",
					candidate, candidate.node)
			}
		case probe.err != nil:
			err = pluginsdk.Errorf(pluginsdk.Unavailable,
				"%s on node %s is not responding: %w", candidate, candidate.node, probe.err)
		case !probe.responded:
			err = pluginsdk.Errorf(pluginsdk.Unavailable,
				"%s on node %s has not responded yet", candidate, candidate.node)
		}
	}
	return nil, err
}
