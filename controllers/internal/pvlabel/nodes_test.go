package pvlabel

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
)

func TestSeparateZonesNeedANode(t *testing.T) {
	const zone, region, driverZone = v1.LabelTopologyZone, v1.LabelTopologyRegion, "topology.example.com/zone"
	type labels = map[string]string
	for name, c := range map[string]struct {
		node     map[string]string
		affinity string
		state    string
	}{
		"a Node is in the zone":    {node: labels{zone: "eu-ssd", region: "eu"}, state: statePending},
		"there is no Node":         {state: stateUnmatched},
		"no Node is in the zone":   {node: labels{zone: "eu-1", region: "eu"}, state: stateUnmatched},
		"only another key has it":  {node: labels{zone: "eu-1", driverZone: "eu-ssd"}, state: stateUnmatched},
		"no Node is in the region": {node: labels{zone: "eu-ssd", region: "EU"}, state: stateUnmatched},
		"an affinity has the Nodes' zone": {
			node: labels{zone: "eu-1", region: "eu"}, affinity: "eu-1", state: stateUnmatched,
		},
	} {
		var r rules
		v := view{pv: &v1.PersistentVolume{}}
		v.location, _ = r.parseLocation(map[string]string{zone: "eu-ssd", region: "eu"})
		v.location.separateZones = true
		var nodes []*caches.Node
		if c.node != nil {
			nodes = append(nodes, &caches.Node{Labels: c.node})
		}
		v.cluster = r.summarizeNodes(nodes)
		if c.affinity != "" {
			other, _ := r.parseLocation(map[string]string{zone: c.affinity})
			v.pv.Spec.NodeAffinity = r.affinityFor(other)
		}
		if d := r.decide(v); d.State != c.state || (len(d.Changes) > 0) != (c.state == statePending) {
			t.Errorf("%s: got the state %s, %d changes and %v", name, d.State, len(d.Changes), d.Findings)
		}
	}
}
