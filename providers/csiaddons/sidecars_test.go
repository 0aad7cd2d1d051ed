package csiaddons

import (
	"errors"
	"maps"
	"slices"
	"testing"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const (
	rbd    = "rbd.csi.ceph.com"
	cephfs = "cephfs.csi.ceph.com"
)

// probes is the input of one sync: the running sidecars, with their latest probe results.
type probes = map[sidecar]probeResult

var (
	rbdNode1       = newSidecar(rbd, "storage", "rbd-node-1", "node-1")
	rbdNode2       = newSidecar(rbd, "storage", "rbd-node-2", "node-2")
	rbdControllerA = newSidecar(rbd, "storage", "rbd.controller-a", "node-1")
	rbdControllerB = newSidecar(rbd, "storage", "rbd.controller-b", "node-2")
	cephfsNode1    = newSidecar(cephfs, "storage", "cephfs-node-1", "node-1")

	notProbed    = probeResult{}
	unresponsive = probeResult{err: errors.New("connection refused")}
)

func newSidecar(driver, namespace, pod, node string) sidecar {
	return sidecar{driver: driver, node: node, endpoint: endpoint{namespace: namespace, pod: pod}}
}

// down returns a sidecar whose Pod is gone, and whose CSIAddonsNode has an owner of that kind.
func down(ownerKind string, s sidecar) sidecar {
	s.down, s.ownerKind = true, ownerKind
	return s
}

func responded(c capabilities) probeResult { return probeResult{capabilities: c, responded: true} }

// snapshotAfter returns the snapshot that a new registry has after the given syncs.
func snapshotAfter(syncs ...probes) *snapshot {
	s := &snapshot{drivers: map[string]capabilities{}}
	for _, sidecars := range syncs {
		s = s.next(sidecars)
	}
	return s
}

func TestSupportedDrivers(t *testing.T) {
	for name, test := range map[string]struct {
		syncs                   []probes
		wantReclaim, wantRotate []string
	}{
		"no sidecars": {syncs: []probes{{}}},
		"online reclaim": {
			syncs:       []probes{{rbdNode1: responded(reclaimOnline)}},
			wantReclaim: []string{rbd},
		},
		"offline reclaim": {
			syncs:       []probes{{rbdControllerA: responded(reclaimOffline), rbdNode1: responded(nodeService)}},
			wantReclaim: []string{rbd},
		},
		"its node sidecars may rotate keys once they have registered": {
			syncs:       []probes{{rbdControllerA: responded(reclaimOffline)}},
			wantReclaim: []string{rbd},
			wantRotate:  []string{rbd},
		},
		"a controller sidecar for other purposes": {syncs: []probes{{rbdControllerA: responded(controllerService)}}},
		"key rotation": {
			syncs:      []probes{{rbdNode1: responded(rotateKeys)}},
			wantRotate: []string{rbd},
		},
		"a sidecar with no capabilities":     {syncs: []probes{{rbdNode1: responded(0)}}},
		"a sidecar that has not been probed": {syncs: []probes{{rbdNode1: notProbed}}},
		"the capabilities of a driver's sidecars add up": {
			syncs:       []probes{{rbdNode1: responded(rotateKeys), rbdControllerA: responded(reclaimOffline)}},
			wantReclaim: []string{rbd},
			wantRotate:  []string{rbd},
		},
		"drivers are separate and sorted": {
			syncs:       []probes{{rbdNode1: responded(allCapabilities), cephfsNode1: responded(reclaimOnline)}},
			wantReclaim: []string{cephfs, rbd},
			wantRotate:  []string{rbd},
		},
		"a driver stays supported when its sidecars are gone": {
			syncs:      []probes{{rbdNode1: responded(rotateKeys)}, {}},
			wantRotate: []string{rbd},
		},
		"an unresponsive sidecar makes only its own driver support everything": {
			syncs:       []probes{{rbdNode1: unresponsive, cephfsNode1: responded(0)}},
			wantReclaim: []string{rbd},
			wantRotate:  []string{rbd},
		},
		"a node sidecar that is down may support both": {
			syncs:       []probes{{down("DaemonSet", rbdNode1): notProbed, rbdControllerA: responded(0)}},
			wantReclaim: []string{rbd},
			wantRotate:  []string{rbd},
		},
		"but not if another node sidecar has neither": {
			syncs: []probes{{down("DaemonSet", rbdNode1): notProbed, rbdNode2: responded(nodeService)}},
		},
		"a controller sidecar that is down rotates no key": {
			syncs:       []probes{{down("Deployment", rbdControllerA): notProbed}},
			wantReclaim: []string{rbd},
		},
		"assumed capabilities end when the sidecar responds": {
			syncs:       []probes{{rbdNode1: unresponsive}, {rbdNode1: responded(reclaimOnline)}},
			wantReclaim: []string{rbd},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := snapshotAfter(test.syncs...).supportedDrivers()
			if reclaim := got[pluginsdk.CapabilitySpaceReclaimer].CSIDrivers; !slices.Equal(reclaim, test.wantReclaim) {
				t.Errorf("space reclaim: got %v, want %v", reclaim, test.wantReclaim)
			}
			if rotate := got[pluginsdk.CapabilityKeyRotator].CSIDrivers; !slices.Equal(rotate, test.wantRotate) {
				t.Errorf("key rotation: got %v, want %v", rotate, test.wantRotate)
			}
		})
	}
}

func TestSynced(t *testing.T) {
	online := responded(reclaimOnline)
	for name, test := range map[string]struct {
		syncs []probes
		want  bool
	}{
		"no sidecars":              {syncs: []probes{{}}, want: true},
		"every sidecar responded":  {syncs: []probes{{rbdNode1: online, cephfsNode1: responded(0)}}, want: true},
		"a probe failed":           {syncs: []probes{{rbdNode1: unresponsive}}, want: true},
		"a sidecar is down":        {syncs: []probes{{down("", rbdNode1): notProbed}}, want: true},
		"a first probe is pending": {syncs: []probes{{rbdNode1: online, rbdNode2: notProbed}}},
		"startup waits for every sidecar, even of a known driver": {
			syncs: []probes{{rbdNode1: online, rbdNode2: notProbed}, {rbdNode1: online, rbdNode2: notProbed}},
		},
		"a new sidecar of a known driver": {
			syncs: []probes{{rbdNode1: online}, {rbdNode1: online, rbdNode2: notProbed}},
			want:  true,
		},
		"the first node sidecar of a known driver": {
			syncs: []probes{
				{rbdControllerA: responded(reclaimOffline)},
				{rbdControllerA: responded(reclaimOffline), rbdNode1: notProbed},
			},
		},
		"a new sidecar of a new driver": {
			syncs: []probes{{rbdNode1: online}, {rbdNode1: online, cephfsNode1: notProbed}},
		},
		"a new sidecar of a driver that has never responded": {
			syncs: []probes{{rbdNode1: unresponsive}, {rbdNode1: unresponsive, rbdNode2: notProbed}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := snapshotAfter(test.syncs...).synced; got != test.want {
				t.Errorf("got synced %t, want %t", got, test.want)
			}
		})
	}
}

// Calls read a snapshot without a lock, so nothing may write to one after it is published.
func TestSnapshotIsImmutable(t *testing.T) {
	s := snapshotAfter(probes{rbdNode1: responded(reclaimOnline), rbdNode2: unresponsive})
	s.supportedDrivers()
	s.next(probes{rbdNode1: responded(rotateKeys), cephfsNode1: responded(rotateKeys)})
	if want := (map[string]capabilities{rbd: reclaimOnline}); !maps.Equal(s.drivers, want) {
		t.Errorf("got drivers %v, want %v", s.drivers, want)
	}
}
