package pvlabel

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
)

// clusterTopology sums up the labels of all Nodes. It is never changed.
type clusterTopology struct {
	// nodes has each Node's labels, by its name.
	nodes map[string]map[string]string
	// topologies has each distinct set of topology labels, and the other fields what is in those.
	topologies           map[string]map[string]string
	keys, zones, regions sets.Set[string]
	// hasUnzonedNode says that some Node has none of [schedulerLabels], so that it suits a volume with any labels.
	hasUnzonedNode bool
}

// schedulerLabels returns the labels of a volume that the scheduler's VolumeZone plugin compares with a Node's.
func schedulerLabels() []string {
	return []string{
		v1.LabelTopologyZone, v1.LabelTopologyRegion, v1.LabelFailureDomainBetaZone, v1.LabelFailureDomainBetaRegion,
	}
}

func (r rules) summarizeNodes(nodes []*caches.Node) *clusterTopology {
	t := &clusterTopology{
		nodes:      map[string]map[string]string{},
		topologies: map[string]map[string]string{},
		keys:       sets.New[string](),
		zones:      sets.New[string](),
		regions:    sets.New[string](),
	}
	for _, node := range nodes {
		t.nodes[node.Name] = node.Labels
		topology := map[string]string{}
		for key, value := range node.Labels {
			switch {
			case isZoneKey(key):
				t.zones.Insert(value)
			case isRegionKey(key):
				t.regions.Insert(value)
			case !isTopologyKey(key) && !r.isAffinityKey(key):
				continue
			}
			t.keys.Insert(key)
			topology[key] = value
		}
		t.topologies[describeLabels(topology)] = topology
		t.hasUnzonedNode = t.hasUnzonedNode || !slices.ContainsFunc(schedulerLabels(), labels.Set(topology).Has)
	}
	return t
}

// equal compares what writes depend on. It ignores the number of Nodes and the values of other keys, such as one that
// names the Node, as those change all the time under an autoscaler.
func (t *clusterTopology) equal(other *clusterTopology) bool {
	return t.keys.Equal(other.keys) && t.zones.Equal(other.zones) && t.regions.Equal(other.regions) &&
		t.hasUnzonedNode == other.hasUnzonedNode
}

// attachment is a VolumeAttachment of the volume.
type attachment struct {
	node string
	// attached is false while the attach is pending or failing, as it does for a pod in the wrong zone.
	attached bool
	// nodeKnown is false for a Node that is gone.
	nodeKnown  bool
	nodeLabels map[string]string
}

// locate joins VolumeAttachments with their Nodes, in the order of the Nodes' names.
func (t *clusterTopology) locate(records []*caches.Attachment) []attachment {
	var attachments []attachment
	for _, record := range records {
		a := attachment{node: record.Node, attached: record.Attached}
		a.nodeLabels, a.nodeKnown = t.nodes[record.Node]
		attachments = append(attachments, a)
	}
	slices.SortFunc(attachments, func(a, b attachment) int { return strings.Compare(a.node, b.node) })
	return attachments
}

func equalAttachments(these, those []attachment) bool {
	return slices.EqualFunc(these, those, func(a, b attachment) bool {
		return a.node == b.node && a.attached == b.attached && a.nodeKnown == b.nodeKnown &&
			maps.Equal(a.nodeLabels, b.nodeLabels)
	})
}

// splitByNodes splits an answer into the labels that Nodes could match, and the topology keys that no Node has.
func (t *clusterTopology) splitByNodes(l *location) (matchable map[string]string, leftOut []string) {
	matchable = maps.Clone(l.labels)
	for key := range l.values {
		if len(t.nodes) > 0 && !t.keys.Has(key) {
			delete(matchable, key)
			leftOut = append(leftOut, key)
		}
	}
	slices.Sort(leftOut)
	return matchable, leftOut
}

// whyUnschedulable says why writing the wanted labels would leave a pod with no node to run on, or returns "".
func (t *clusterTopology) whyUnschedulable(l *location, wanted map[string]string, attachments []attachment) string {
	for _, a := range attachments {
		if conflict := a.conflict(l, wanted); conflict != "" {
			return fmt.Sprintf("the volume is attached to node %s, which has %s", a.node, conflict)
		}
	}
	switch {
	case l.separateZones && (t.lacksZone(l) || len(t.nodes) > 0 && !t.hasNodeWith(l, wanted)):
		return "no Node has those labels, and this cloud's disks have zones of their own, so none may ever get " +
			"them. If its disks can be attached in any zone, configure the provider to give none"
	case t.lacksZone(l):
		return "no Node is in that zone, and its name does not begin with its region's, so none may ever be"
	}
	return ""
}

// hasNodeWith reports whether some Node matches each topology label in wanted, under the same key.
func (t *clusterTopology) hasNodeWith(l *location, wanted map[string]string) bool {
	for _, topology := range t.topologies {
		differs := func(key string) bool {
			return l.values[key] != nil && !slices.Contains(l.values[key], topology[key])
		}
		if !slices.ContainsFunc(slices.Collect(maps.Keys(wanted)), differs) {
			return true
		}
	}
	return false
}

// lacksZone is false of an empty zone that is named after its region, as an autoscaler can fill it. A zone that is
// named otherwise may be one for disks alone, and so may any of a provider with separate zones.
func (t *clusterTopology) lacksZone(l *location) bool {
	if l.zones == nil || t.zones.HasAny(l.zones...) {
		return false
	}
	return l.separateZones || len(t.nodes) > 0 && !anyIsInRegion(l.zones, l.region)
}

// conflict describes a label by which the attached Node does not match the disk, or returns "".
func (a attachment) conflict(l *location, wanted map[string]string) string {
	if !a.attached || !a.nodeKnown {
		return ""
	}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		switch value, has := a.nodeLabels[key]; {
		case l.values[key] == nil:
		case !has:
			return "no label " + key
		case !slices.Contains(l.values[key], value):
			return key + "=" + value
		}
	}
	for _, key := range slices.Sorted(maps.Keys(a.nodeLabels)) {
		value, zones := a.nodeLabels[key], l.valuesFor(key)
		if isZoneKey(key) && value != "" && zones != nil && !slices.Contains(zones, value) {
			return key + "=" + value
		}
	}
	return ""
}
