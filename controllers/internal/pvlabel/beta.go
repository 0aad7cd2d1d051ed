package pvlabel

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// hasBetaAffinity reports whether a volume's affinity has a deprecated failure-domain key.
func hasBetaAffinity(pv *v1.PersistentVolume) bool {
	return usesKey(pv.Spec.NodeAffinity, v1.LabelFailureDomainBetaZone) ||
		usesKey(pv.Spec.NodeAffinity, v1.LabelFailureDomainBetaRegion)
}

// isMigratedWithTopology is true of the in-tree sources whose affinity CSI migration rewrites for the scheduler.
func isMigratedWithTopology(pv *v1.PersistentVolume) bool {
	s := &pv.Spec
	return s.AWSElasticBlockStore != nil || s.GCEPersistentDisk != nil || s.Cinder != nil || s.VsphereVolume != nil
}

// betaKeysAreTranslated follows k8s.io/csi-translation-lib, which translates either the beta keys or the standard ones.
// It chooses by the zone key in the affinity, or else by the zone label.
func betaKeysAreTranslated(pv *v1.PersistentVolume) bool {
	if !isMigratedWithTopology(pv) || usesKey(pv.Spec.NodeAffinity, v1.LabelTopologyZone) {
		return false
	}
	_, hasLabel := pv.Labels[v1.LabelTopologyZone]
	_, hasBetaLabel := pv.Labels[v1.LabelFailureDomainBetaZone]
	return usesKey(pv.Spec.NodeAffinity, v1.LabelFailureDomainBetaZone) || (hasBetaLabel && !hasLabel)
}

// zoneLabelWouldEndTranslation is true where only the beta zone label makes CSI migration translate the beta region.
func zoneLabelWouldEndTranslation(pv *v1.PersistentVolume) bool {
	return hasBetaAffinity(pv) && betaKeysAreTranslated(pv) &&
		!usesKey(pv.Spec.NodeAffinity, v1.LabelFailureDomainBetaZone)
}

// renameBetaKeys returns a copy of an affinity with the beta keys renamed that the Nodes have replaced, and those keys.
// It returns nil if a term has no such key, as Nodes can still match that term. The values and the order stay, as the
// API server requires.
func renameBetaKeys(affinity *v1.VolumeNodeAffinity, cluster *clusterTopology) (*v1.VolumeNodeAffinity, []string) {
	renamed := affinity.DeepCopy()
	var keys []string
	for _, term := range renamed.Required.NodeSelectorTerms {
		before := len(keys)
		for i, requirement := range term.MatchExpressions {
			key, standard := requirement.Key, standardKey(requirement.Key)
			if key != standard && needsLabel(requirement) && !cluster.keys.Has(key) && cluster.keys.Has(standard) {
				term.MatchExpressions[i].Key = standard
				keys = append(keys, key)
			}
		}
		if len(keys) == before && len(term.MatchExpressions)+len(term.MatchFields) > 0 {
			return nil, nil
		}
	}
	slices.Sort(keys)
	return renamed, slices.Compact(keys)
}

// renameOrReportBetaKeys deals with beta keys that leave a volume with no Node.
func (r rules) renameOrReportBetaKeys(d *reconcile.Decision, p *patch, v view) {
	if !hasBetaAffinity(v.pv) || betaKeysAreTranslated(v.pv) {
		return
	}
	renamed, keys := renameBetaKeys(p.affinity, v.cluster)
	if renamed == nil {
		return
	}
	var remedy string
	switch {
	case v.lookupFailed():
		remedy = "With pvLabel.renameBetaAffinity, the keys are renamed once the disk has been found."
	case !renameWouldHelp(v, renamed):
		remedy = "No Node would match the standard keys either, so they are not renamed. Label the Nodes, or " +
			"re-create the volume."
	case !r.RenameBetaAffinity:
		remedy = "Set pvLabel.renameBetaAffinity to have the keys renamed, which cannot be undone."
	default:
		p.setAffinity(renamed, "rename the beta keys in node affinity to")
		return
	}
	warnUnmatched(d,
		fmt.Sprintf("The node affinity needs the deprecated %s, which no Node has, so no pod can use the volume",
			strings.Join(keys, " and ")),
		remedy)
}

// renameWouldHelp reports whether a Node could match a renamed affinity. If none could, renaming only takes away the
// remedy of giving the Nodes their beta labels back.
func renameWouldHelp(v view, renamed *v1.VolumeNodeAffinity) bool {
	if v.cluster.lacksKeysFor(renamed) {
		return false
	}
	if v.isLocated() {
		matchable, _ := v.cluster.splitByNodes(v.location)
		fits := v.cluster.whyUnschedulable(v.location, matchable, v.attachments) == ""
		if !fits || v.location.zones != nil {
			return fits
		}
		// The disk is in no zone, so only the affinity itself says which Nodes it needs.
	}
	return slices.ContainsFunc(renamed.Required.NodeSelectorTerms, func(term v1.NodeSelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchExpressions, v.cluster.isOutside)
	})
}

// isOutside reports whether a requirement names only zones or regions that are not the cluster's. A zone that has no
// Node is the cluster's if its name begins with a region's.
func (t *clusterTopology) isOutside(requirement v1.NodeSelectorRequirement) bool {
	switch {
	case requirement.Operator != v1.NodeSelectorOpIn:
		return false
	case isRegionKey(requirement.Key):
		return !t.regions.HasAny(requirement.Values...)
	case !isZoneKey(requirement.Key) || t.zones.HasAny(requirement.Values...):
		return false
	}
	for region := range t.regions {
		if anyIsInRegion(requirement.Values, region) {
			return false
		}
	}
	return true
}
