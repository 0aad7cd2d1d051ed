package csiaddons

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const rbdLease = "rbd-csi-ceph-com-csi-addons"

// operationOn returns an operation on a volume that is attached to node. An empty driver makes it a non-CSI volume.
func operationOn(driver, node string) pluginsdk.Operation {
	pv := &v1.PersistentVolume{}
	if driver == "" {
		pv.Spec.NFS = &v1.NFSVolumeSource{}
	} else {
		pv.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: driver}
	}
	return pluginsdk.Operation{Volume: pv, NodeName: node}
}

// wantError describes an expected error. Its zero value expects success.
type wantError struct {
	kind pluginsdk.ErrorKind
	text string
}

func unavailable(text string) wantError { return wantError{pluginsdk.Unavailable, text} }

func (want wantError) check(t *testing.T, err error) {
	t.Helper()
	if want == (wantError{}) {
		if err != nil {
			t.Errorf("unexpected error: %v", err)
		}
		return
	}
	if kind := pluginsdk.KindOf(err); kind != want.kind || !strings.Contains(err.Error(), want.text) {
		t.Errorf("got error %v of kind %q, want %q of kind %q", err, kind, want.text, want.kind)
	}
}

// checkSidecar expects nil if want is the zero sidecar.
func checkSidecar(t *testing.T, role string, got *sidecar, want sidecar) {
	t.Helper()
	if got == nil {
		got = &sidecar{}
	}
	if *got != want {
		t.Errorf("%s: got %v, want %v", role, got, want)
	}
}

func TestSelectForReclaim(t *testing.T) {
	online, offline := responded(reclaimOnline), responded(reclaimOffline)
	healthy := probes{
		rbdNode1:       online,
		rbdNode2:       online,
		rbdControllerA: offline,
		rbdControllerB: offline,
		cephfsNode1:    online,
	}
	leaderA := map[string]string{"storage/" + rbdLease: "rbd-controller-a"}
	leaderB := map[string]string{"storage/" + rbdLease: "rbd-controller-b"}
	otherNamespace := newSidecar(rbd, "tools", "rbd.controller-b", "node-2")
	forbidden := pluginsdk.Errorf(pluginsdk.PermissionDenied, "leases is forbidden")

	for name, test := range map[string]struct {
		syncs []probes
		// holders has the holder of each Lease, by namespace/name.
		holders              map[string]string
		leaseErr             error
		op                   pluginsdk.Operation
		wantNode, wantLeader sidecar
		wantErr              wantError
	}{
		"an attached volume gets the sidecar on its node and the leader": {
			syncs:      []probes{healthy},
			holders:    leaderA,
			op:         operationOn(rbd, "node-1"),
			wantNode:   rbdNode1,
			wantLeader: rbdControllerA,
		},
		"another node and another leader": {
			syncs:      []probes{healthy},
			holders:    leaderB,
			op:         operationOn(rbd, "node-2"),
			wantNode:   rbdNode2,
			wantLeader: rbdControllerB,
		},
		"a detached volume gets only the leader": {
			syncs:      []probes{healthy},
			holders:    leaderB,
			op:         operationOn(rbd, ""),
			wantLeader: rbdControllerB,
		},
		"a driver with only offline reclaim gets only the leader": {
			syncs:      []probes{{rbdNode1: responded(rotateKeys), rbdControllerA: offline}},
			holders:    leaderA,
			op:         operationOn(rbd, "node-1"),
			wantLeader: rbdControllerA,
		},
		"a driver with only online reclaim needs no Lease": {
			syncs:    []probes{healthy},
			leaseErr: forbidden,
			op:       operationOn(cephfs, "node-1"),
			wantNode: cephfsNode1,
		},
		"a driver with only online reclaim needs an attached volume": {
			syncs:   []probes{healthy},
			op:      operationOn(cephfs, ""),
			wantErr: unavailable("is not attached to a node"),
		},
		"a driver with no reclaim gets no sidecar": {
			syncs: []probes{{rbdNode1: responded(rotateKeys)}},
			op:    operationOn(rbd, ""),
		},
		"a volume with no CSI driver": {
			syncs:   []probes{healthy},
			op:      operationOn("", "node-1"),
			wantErr: wantError{pluginsdk.Unsupported, "has no CSI driver"},
		},
		"an unknown driver": {
			syncs:   []probes{healthy},
			op:      operationOn("other.example.com", "node-1"),
			wantErr: unavailable("driver other.example.com has no sidecar"),
		},
		"the node has only a controller sidecar and another driver's sidecar": {
			syncs:   []probes{{rbdControllerA: offline, cephfsNode1: online, rbdNode2: online}},
			holders: leaderA,
			op:      operationOn(rbd, "node-1"),
			wantErr: unavailable("node node-1 has no csi-addons sidecar"),
		},
		"the node's sidecar has gone": {
			syncs:   []probes{healthy, {rbdControllerA: offline}},
			holders: leaderA,
			op:      operationOn(rbd, "node-1"),
			wantErr: unavailable("node node-1 has no csi-addons sidecar"),
		},
		"the node's sidecar has been down since the start": {
			syncs:   []probes{{down("", rbdNode1): notProbed, rbdControllerA: offline}},
			holders: leaderA,
			op:      operationOn(rbd, "node-1"),
			wantErr: unavailable("the Pod of sidecar storage/rbd-node-1 on node node-1 is not running"),
		},
		"the only node sidecar, on another node, is down": {
			syncs:   []probes{{down("DaemonSet", rbdNode2): notProbed, rbdControllerA: offline}},
			holders: leaderA,
			op:      operationOn(rbd, "node-1"),
			wantErr: unavailable("node node-1 has no csi-addons sidecar"),
		},
		"the leader has been down since the start": {
			syncs:   []probes{{rbdNode1: online, down("Deployment", rbdControllerA): notProbed}},
			holders: leaderA,
			op:      operationOn(rbd, "node-1"),
			wantErr: unavailable("the Pod of sidecar storage/rbd.controller-a on node node-1 is not running"),
		},
		"and its Lease has no holder": {
			syncs:   []probes{{rbdNode1: online, down("Deployment", rbdControllerA): notProbed}},
			op:      operationOn(rbd, "node-1"),
			wantErr: unavailable("have no leader"),
		},
		"a controller sidecar that has moved leaves a CSIAddonsNode that blocks nothing": {
			syncs:      []probes{{down("Deployment", rbdControllerA): notProbed, rbdControllerB: offline}},
			holders:    leaderB,
			op:         operationOn(rbd, ""),
			wantLeader: rbdControllerB,
		},
		"no node sidecar has registered yet": {
			syncs:   []probes{{rbdControllerA: offline}},
			holders: leaderA,
			op:      operationOn(rbd, "node-1"),
			wantErr: unavailable("node node-1 has no csi-addons sidecar"),
		},
		"the node's sidecar is unresponsive": {
			syncs:   []probes{{rbdNode1: unresponsive, rbdControllerB: offline}},
			holders: leaderB,
			op:      operationOn(rbd, "node-1"),
			wantErr: unavailable("storage/rbd-node-1 on node node-1 is not responding: connection refused"),
		},
		"an unresponsive sidecar that is not the leader does not block the node call": {
			syncs:    []probes{{rbdNode1: online, rbdControllerA: unresponsive}},
			op:       operationOn(rbd, "node-1"),
			wantNode: rbdNode1,
		},
		"the leader is unresponsive before offline reclaim is known": {
			syncs:   []probes{{rbdNode1: online, rbdControllerB: unresponsive}},
			holders: leaderB,
			op:      operationOn(rbd, "node-1"),
			wantErr: unavailable("storage/rbd.controller-b on node node-2 is not responding"),
		},
		"a standby does not replace a leader that has gone": {
			syncs:   []probes{healthy, {rbdControllerB: offline}},
			holders: leaderA,
			op:      operationOn(rbd, ""),
			wantErr: unavailable("rbd-controller-a holds the Lease storage/" + rbdLease + ", but is not a running"),
		},
		"the Lease has no holder": {
			syncs:   []probes{healthy},
			op:      operationOn(rbd, "node-1"),
			wantErr: unavailable("the Lease " + rbdLease + " has no holder"),
		},
		"the Lease cannot be read": {
			syncs:    []probes{healthy},
			leaseErr: forbidden,
			op:       operationOn(rbd, "node-1"),
			wantErr:  wantError{pluginsdk.PermissionDenied, "leases is forbidden"},
		},
		"the Lease is in the driver's second namespace": {
			syncs:      []probes{{rbdControllerA: offline, otherNamespace: offline}},
			holders:    map[string]string{"tools/" + rbdLease: "rbd.controller-b"},
			op:         operationOn(rbd, ""),
			wantLeader: otherNamespace,
		},
		"a Lease does not elect a Pod in another namespace": {
			syncs:   []probes{{rbdControllerA: offline, otherNamespace: offline}},
			holders: leaderB,
			op:      operationOn(rbd, ""),
			wantErr: unavailable("is not a running controller sidecar"),
		},
		"a Lease does not elect another driver's sidecar": {
			syncs:   []probes{{rbdControllerA: offline, cephfsNode1: offline}},
			holders: map[string]string{"storage/" + rbdLease: cephfsNode1.pod},
			op:      operationOn(rbd, ""),
			wantErr: unavailable("is not a running controller sidecar"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			leaseHolder := func(namespace, name string) (string, error) {
				return test.holders[namespace+"/"+name], test.leaseErr
			}
			got, err := snapshotAfter(test.syncs...).selectForReclaim(test.op, leaseHolder)
			test.wantErr.check(t, err)
			checkSidecar(t, "node", got.node, test.wantNode)
			checkSidecar(t, "leader", got.leader, test.wantLeader)
		})
	}
}

func TestSelectForRotation(t *testing.T) {
	rotates := responded(rotateKeys)
	for name, test := range map[string]struct {
		sidecars probes
		node     string
		want     sidecar
		wantErr  wantError
	}{
		"the sidecar on the volume's node": {
			sidecars: probes{rbdNode1: rotates, rbdNode2: rotates, rbdControllerB: responded(reclaimOffline)},
			node:     "node-2",
			want:     rbdNode2,
		},
		"a detached volume": {
			sidecars: probes{rbdNode1: rotates},
			wantErr:  unavailable("is not attached to a node"),
		},
		"a node with no sidecar": {
			sidecars: probes{rbdNode1: rotates},
			node:     "node-2",
			wantErr:  unavailable("node node-2 has no csi-addons sidecar"),
		},
		"the node's sidecar has not been probed": {
			sidecars: probes{rbdNode1: notProbed},
			node:     "node-1",
			wantErr:  unavailable("has not responded yet"),
		},
		"a driver that has never responded may support rotation": {
			sidecars: probes{rbdNode1: unresponsive},
			node:     "node-2",
			wantErr:  unavailable("node node-2 has no csi-addons sidecar"),
		},
		"the node's sidecar has been down since the start": {
			sidecars: probes{down("DaemonSet", rbdNode1): notProbed, rbdControllerA: responded(reclaimOffline)},
			node:     "node-1",
			wantErr:  unavailable("is not running"),
		},
		"a driver with only other capabilities": {
			sidecars: probes{rbdNode1: responded(reclaimOnline), cephfsNode1: rotates},
			node:     "node-1",
			wantErr:  wantError{pluginsdk.Unsupported, "does not support key rotation"},
		},
		"a driver with no capabilities": {
			sidecars: probes{rbdNode1: responded(0), cephfsNode1: unresponsive},
			node:     "node-1",
			wantErr:  wantError{pluginsdk.Unsupported, "does not support key rotation"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := snapshotAfter(test.sidecars).selectForRotation(operationOn(rbd, test.node))
			test.wantErr.check(t, err)
			checkSidecar(t, "node", got, test.want)
		})
	}
}

func TestCheckOperation(t *testing.T) {
	const reclaim, rotate = pluginsdk.CapabilitySpaceReclaimer, pluginsdk.CapabilityKeyRotator
	for name, test := range map[string]struct {
		capability pluginsdk.Capability
		node       string
		wantErr    wantError
	}{
		"reclaim on a node with a sidecar":  {capability: reclaim, node: "node-1"},
		"rotation on a node with a sidecar": {capability: rotate, node: "node-1"},
		"reclaim on a node without one":     {reclaim, "node-2", unavailable("node-2 has no csi-addons sidecar")},
		"rotation on a node without one":    {rotate, "node-2", unavailable("node-2 has no csi-addons sidecar")},
		"reclaim of a detached volume":      {capability: reclaim},
		"rotation of a detached volume":     {rotate, "", unavailable("is not attached to a node")},
	} {
		t.Run(name, func(t *testing.T) {
			p := &Provider{registry: &registry{}}
			p.registry.current.Store(snapshotAfter(probes{rbdNode1: responded(reclaimOnline | rotateKeys)}))
			test.wantErr.check(t, p.CheckOperation(t.Context(), test.capability, operationOn(rbd, test.node)))
		})
	}
}
