package pvlabel

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	cloudvolume "k8s.io/cloud-provider/volume"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/spelling"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const (
	skipAnnotation = "volume-manager.io/skip"
	// correctedAnnotation holds, as a JSON object, each label that we corrected with the value that it had.
	correctedAnnotation = "volume-manager.io/corrected-labels"

	// recreateRemedy sums up the steps in docs/pv-labels.md.
	recreateRemedy = "Affinity cannot be changed, so re-create the PersistentVolume: set its " +
		"persistentVolumeReclaimPolicy to Retain, stop its pods, save it and its PVC, and delete both. Create the " +
		"PersistentVolume again without nodeAffinity, zone labels and the claimRef's uid and resourceVersion, and " +
		"the PVC without the annotation pv.kubernetes.io/bind-completed. See docs/pv-labels.md for the commands."

	// stateLabelled means that the volume's topology is correct, and lets a pod use it.
	stateLabelled  = "labelled"
	statePending   = "pending"
	stateMismatch  = "mismatch"
	stateUnmatched = "unmatched"
	stateNotFound  = "not_found"
	stateInvalid   = "invalid"
	stateFailed    = "lookup_failed"
	stateSkipped   = "skipped"
)

// rules are the operator's settings.
type rules struct {
	config.PVLabel
	selector labels.Selector
}

// view is all that a decision rests on.
type view struct {
	pv *v1.PersistentVolume
	// provider is the one that supports the volume. It is empty if none does, and while that is not known.
	provider string
	// skipped says why the volume is left alone.
	skipped string
	// creating is true in the webhook, where the volume does not exist yet.
	creating bool
	// location or err is the provider's answer. Both are nil if no provider was asked.
	location    *location
	err         error
	cluster     *clusterTopology
	attachments []attachment
}

func (v view) isLocated() bool {
	return v.err == nil && v.location != nil && len(v.location.labels) > 0
}

func (v view) lookupFailed() bool {
	return v.err != nil && pluginsdk.KindOf(v.err) != pluginsdk.Unsupported
}

func (r rules) isAffinityKey(key string) bool {
	return (isTopologyKey(key) && !isRegionKey(key)) || slices.Contains(r.AffinityKeys, key)
}

// whySkipped returns why a volume gets no call and no write, or "".
func (r rules) whySkipped(pv *v1.PersistentVolume) string {
	_, optedOut := pv.Annotations[skipAnnotation]
	class, annotated := pv.Annotations[v1.BetaStorageClassAnnotation]
	if !annotated {
		class = pv.Spec.StorageClassName
	}
	switch {
	case optedOut:
		return "it has the annotation " + skipAnnotation
	case pv.DeletionTimestamp != nil:
		return "it is being deleted"
	case isPlaceholder(pv):
		return "it is still being provisioned"
	case !r.selector.Matches(labels.Set(pv.Labels)):
		return "it does not match --pv-selector=" + r.Selector
	case len(r.StorageClasses) > 0 && !slices.Contains(r.StorageClasses, class):
		return fmt.Sprintf("its StorageClass %q is not in --pv-storage-classes", class)
	}
	return ""
}

// checkSpelling reports an annotation that was meant to skip the volume.
func checkSpelling(d *reconcile.Decision, pv *v1.PersistentVolume) {
	for key := range pv.Annotations {
		if spelling.Closest(key, skipAnnotation) != "" {
			d.Warn("InvalidAnnotation", fmt.Sprintf("The annotation %s has no effect", key),
				"Rename it to "+skipAnnotation+".")
		}
	}
}

func isPlaceholder(pv *v1.PersistentVolume) bool {
	const name = cloudvolume.ProvisionedVolumeName
	s := &pv.Spec
	return (s.CSI != nil && s.CSI.VolumeHandle == name) ||
		(s.AWSElasticBlockStore != nil && s.AWSElasticBlockStore.VolumeID == name) ||
		(s.GCEPersistentDisk != nil && s.GCEPersistentDisk.PDName == name) ||
		(s.AzureDisk != nil && s.AzureDisk.DiskName == name) ||
		(s.Cinder != nil && s.Cinder.VolumeID == name) ||
		(s.VsphereVolume != nil && s.VsphereVolume.VolumePath == name)
}

// decide is the pure function behind the controller, the webhook, `plan` and `explain`.
func (r rules) decide(v view) reconcile.Decision {
	d := reconcile.Decision{Object: reconcile.PVKind().Ref(v.pv), State: stateSkipped}
	d.AddFacts(func() []decision.Fact { return describe(v) })
	if v.skipped != "" {
		return d
	}
	checkSpelling(&d, v.pv)
	if source := pluginsdk.SourceOf(v.pv); v.location == nil && !v.lookupFailed() {
		d.Unchecked = cmp.Or(source.CSIDriver, source.InTree, "other volumes")
	}
	if v.lookupFailed() {
		explainFailure(&d, v)
	}
	p := newPatch(v)
	if v.isLocated() {
		// An affinity cannot be wrong for leaving out a zone that may be for disks alone.
		isForDisksAlone := v.location.separateZones && v.cluster.lacksZone(v.location)
		if !isForDisksAlone && rulesOut(p.affinity, v.location) && !r.repairAffinity(&d, p, v) {
			d.State = stateMismatch
			d.Warn("TopologyMismatch",
				fmt.Sprintf("The disk has %s, which the volume's node affinity (%s) rules out, so no pod can use it",
					describeLabels(v.location.labels), describeAffinity(p.affinity)),
				recreateRemedy)
			return d
		}
		d.State = stateLabelled
		r.patchTopology(&d, p, v)
		checkFailover(&d, v, p)
		r.checkAffinityIsComplete(&d, v, p.affinity)
	}
	r.renameOrReportBetaKeys(&d, p, v)
	checkUsable(&d, v, p.affinity)
	p.addTo(&d)
	return d
}

func describe(v view) []decision.Fact {
	provider := "no provider"
	if v.provider != "" {
		provider = "provider " + v.provider
	} else if v.err != nil {
		provider = "not known yet"
	}
	var answer string
	switch {
	case v.skipped != "":
		answer = "not asked, as " + v.skipped
	case v.err != nil:
		answer = v.err.Error()
	case v.location == nil:
		answer = "not asked, as no provider in --providers supports it"
	case len(v.location.labels) == 0:
		answer = "that the volume has no topology"
	default:
		answer = describeLabels(v.location.labels)
	}
	relevant := maps.Clone(v.pv.Labels)
	maps.DeleteFunc(relevant, func(key, _ string) bool {
		return !isTopologyKey(standardKey(key)) && (v.location == nil || v.location.labels[key] == "")
	})

	facts := []decision.Fact{
		{Name: "Source", Value: pluginsdk.SourceOf(v.pv).String()},
		{Name: "Supported by", Value: provider},
		{Name: "Cloud says", Value: answer},
		{Name: "Labels", Value: describeLabels(relevant)},
		{Name: "Node affinity", Value: describeAffinity(v.pv.Spec.NodeAffinity)},
	}
	for _, a := range v.attachments {
		if a.attached {
			facts = append(facts, decision.Fact{Name: "Attached to", Value: a.node})
		}
	}
	return facts
}

func explainFailure(d *reconcile.Decision, v view) {
	finding := decision.Finding{Type: decision.Warning, Cause: v.err.Error()}
	switch pluginsdk.KindOf(v.err) {
	case pluginsdk.NotFound:
		d.State, finding = stateNotFound, reconcile.VolumeNotFound(v.err)
	case pluginsdk.InvalidVolume:
		d.State, finding = stateInvalid, reconcile.InvalidVolume(v.err)
	case pluginsdk.PermissionDenied:
		d.State, d.Incomplete = stateFailed, true
		finding.Reason, finding.Message = "LookupFailed", "The cloud refused the lookup"
		finding.Remedy = "Check the provider's credentials and their permissions. The lookup is retried."
	default:
		d.State, d.Incomplete = stateFailed, true
		finding.Reason, finding.Message = "LookupFailed", "The disk could not be looked up"
		finding.Remedy = "If this lasts, check the provider's lines in the manager's log, and that it can reach " +
			"the cloud. The lookup is retried."
	}
	// An outage must not put an Event on each of thousands of volumes that have their topology already.
	if d.Incomplete && caches.HasTopology(v.pv) {
		finding.Type = decision.Note
	}
	d.Findings = append(d.Findings, finding)
}
