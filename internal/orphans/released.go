package orphans

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// addReleased adds the orphans of the kind [Released].
func (r *Report) addReleased(v *view, query Query) {
	// A retained disk is often put to use again through a new PV, while the old PV stays behind. The old PV's row then
	// has no ID, because people pass that column to a command that deletes disks.
	users := v.referencesOf(slices.DeleteFunc(slices.Clone(v.volumes), func(vol *volume) bool {
		old, _ := query.oldEnough(describeReleased(vol).Released.Time)
		return isReleased(vol) && old
	}))
	withoutAge := 0
	for _, vol := range v.volumes {
		if !isReleased(vol) {
			continue
		}
		orphan := describeReleased(vol)
		old, known := query.oldEnough(orphan.Released.Time)
		if !known {
			withoutAge++
		}
		if !old {
			continue
		}
		if user := users.to(orphan.ID); user != nil && orphan.ID != "" {
			r.Notes = append(r.Notes, fmt.Sprintf("Keep the disk of %s: %s refers to it too.", vol, user))
			orphan.ID = ""
		}
		if v.isListed(orphan.ID) && !v.disk(orphan.ID).Unused {
			r.Notes = append(r.Notes, fmt.Sprintf("Keep the disk of %s: the cloud says that it is in use.", vol))
			orphan.ID = ""
		}
		if !v.knowsAllUsers(vol.provider) || v.mayHaveMissed(vol.provider, orphan.ID) || vol.identity.Ambiguity != "" {
			orphan.ID = ""
		}
		r.Orphans = append(r.Orphans, orphan)
	}
	r.noteUnknownAge(withoutAge, "released PV")
}

// knowsAllUsers reports whether every volume that could refer to a provider's disks was read and identified.
func (v *view) knowsAllUsers(provider string) bool {
	failed := func(l *listing) bool { return l.provider == provider && (len(l.scopes) == 0 || l.unidentified != nil) }
	return len(v.unreadable) == 0 && !slices.ContainsFunc(v.listings, failed)
}

// mayHaveMissed reports whether a disk could be in a scope whose listing has failed, and be attached there.
func (v *view) mayHaveMissed(provider, id string) bool {
	failed := func(l *listing) bool { return l.provider == provider && len(l.failures) > 0 }
	return !v.isListed(id) && slices.ContainsFunc(v.listings, failed)
}

func isReleased(vol *volume) bool {
	return slices.Contains([]v1.PersistentVolumePhase{v1.VolumeReleased, v1.VolumeFailed}, vol.pv.Status.Phase)
}

func describeReleased(vol *volume) Orphan {
	pv := vol.pv
	pvc := ptr.Deref(pv.Spec.ClaimRef, v1.ObjectReference{})
	orphan := Orphan{
		Kind:      Released,
		Provider:  vol.provider,
		Zone:      cmp.Or(pv.Labels[v1.LabelTopologyZone], pv.Labels[v1.LabelFailureDomainBetaZone]),
		SizeBytes: pv.Spec.Capacity.Storage().Value(),
		Created:   pv.CreationTimestamp,
		Released:  ptr.Deref(pv.Status.LastPhaseTransitionTime, metav1.Time{}),
		PV:        pv.Name,
		Namespace: pvc.Namespace,
		PVC:       pvc.Name,
		Cluster:   vol.cluster,
	}
	if len(vol.identity.IDs) == 1 {
		orphan.ID = vol.identity.IDs[0]
	} else if pv.Spec.CSI != nil {
		orphan.ID = pv.Spec.CSI.VolumeHandle
	}
	return orphan
}
