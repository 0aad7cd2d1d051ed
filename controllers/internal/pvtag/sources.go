package pvtag

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const (
	skipAnnotation = "volume-manager.io/skip"
	// maxLabelsPerSource is far above any cloud's limit. It bounds the work that one object's labels can cause.
	maxLabelsPerSource = 200
)

// source is where a tag comes from. A greater one is stronger.
type source int

const (
	fromPVC source = iota
	fromNamespace
	fromStatic
)

func (s source) String() string { return [...]string{"the PVC", "the Namespace", "pvTag.static"}[s] }

// candidate is a label or a static tag that the configuration selects, before it is converted.
type candidate struct {
	pluginsdk.Tag
	source source
}

// rules are the operator's settings.
type rules struct {
	config.PVTag
	filter *labelfilter.Filter
}

// volume is a PV with the objects that its tags come from.
type volume struct {
	pv *caches.PV
	// pvc and namespace are nil for a volume that waits for its first PVC, which gets only the static tags.
	pvc       *caches.PVC
	namespace *caches.Annotated
	// skipped says why the volume is left alone.
	skipped string
}

// newVolume takes the PVC that the PV's claimRef names, and that PVC's Namespace. Either may be nil.
func newVolume(pv *caches.PV, pvc *caches.PVC, namespace *caches.Annotated) volume {
	// A tenant may name any PV in a PVC, so each must point to the other.
	isBound := pvc != nil && pvc.Volume == pv.Name && (pv.PVCUID == pvc.UID || pv.PVCUID == "")
	v := volume{pv: pv}
	switch {
	case pv.Annotations.Has(skipAnnotation):
		v.skipped = "it has the annotation " + skipAnnotation
	case pv.Deleting:
		v.skipped = "it is being deleted"
	case isBound && namespace != nil:
		v.pvc, v.namespace = pvc, namespace
	case isBound || pv.PVCUID != "":
		v.skipped = "its PVC is gone, or is not bound to it yet"
	}
	return v
}

// hasPriorityOver reports whether v, and not another volume of the same disk, tags that disk.
func (v volume) hasPriorityOver(other volume) bool {
	switch {
	case v.skipped != "":
		return false
	case (v.pvc != nil) != (other.pvc != nil):
		return v.pvc != nil
	case v.pv.Created != other.pv.Created:
		return v.pv.Created < other.pv.Created
	}
	return v.pv.Name < other.pv.Name
}

// candidates returns those of the strongest source first.
func (r rules) candidates(v volume) (candidates []candidate) {
	for _, key := range slices.Sorted(maps.Keys(r.Static)) {
		candidates = append(candidates, candidate{pluginsdk.Tag{Key: key, Value: r.Static[key]}, fromStatic})
	}
	if v.pvc != nil {
		candidates = append(candidates, r.selectLabels(fromNamespace, v.namespace.Labels, r.FromNamespaceLabels)...)
		candidates = append(candidates, r.selectLabels(fromPVC, v.pvc.Labels, r.FromPVCLabels)...)
	}
	return candidates
}

func (r rules) selectLabels(from source, labels caches.Pairs, allowList []string) []candidate {
	var named, matched []candidate
	// A candidate outlives this version of the object, and must not keep all of its labels in memory.
	candidateOf := func(key, value string) candidate {
		return candidate{pluginsdk.Tag{Key: caches.Intern(key), Value: caches.Intern(value)}, from}
	}
	for key, value := range labels.All() {
		switch {
		case slices.Contains(allowList, key):
			named = append(named, candidateOf(key, value))
		case key == v1.LabelMetadataName: // Every Namespace has it, and every cloud's rules reserve it.
		case isListed(allowList, key) && r.passesFilter(key):
			matched = append(matched, candidateOf(key, value))
		}
	}
	return append(named, matched[:min(len(matched), maxLabelsPerSource)]...)
}

func (r rules) passesFilter(key string) bool {
	passed, _ := r.filter.Apply(map[string]string{key: ""})
	return len(passed) > 0
}

// isListed reports whether an allow-list has a key, or a prefix of it that is followed by *.
func isListed(allowList []string, key string) bool {
	return slices.ContainsFunc(allowList, func(entry string) bool {
		prefix, isPrefix := strings.CutSuffix(entry, "*")
		return key == entry || isPrefix && strings.HasPrefix(key, prefix)
	})
}
