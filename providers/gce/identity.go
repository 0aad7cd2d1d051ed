package gce

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// IdentifyVolume implements [pluginsdk.VolumeLister]. A complete volume handle is its own canonical ID. Any other
// volume is looked up by name in the project that ListVolumes lists.
//
// That search is wider than the one for labels. The volume may belong to a cluster in another region, or have a stale
// zone label, and its disk must not be reported as an orphan in either case.
func (p *Provider) IdentifyVolume(ctx context.Context, pv *v1.PersistentVolume) (pluginsdk.VolumeIdentity, error) {
	var handle string
	switch source := pv.Spec.PersistentVolumeSource; {
	case source.GCEPersistentDisk != nil:
		handle = source.GCEPersistentDisk.PDName
	case source.CSI != nil && source.CSI.Driver == driver:
		handle = source.CSI.VolumeHandle
	default:
		return pluginsdk.VolumeIdentity{}, nil
	}
	ref, invalid := parseVolume(pv)
	if ref != nil && ref.isComplete() {
		return pluginsdk.VolumeIdentity{IDs: []string{handle}}, nil
	}
	withoutQuery, _, _ := strings.Cut(handle, "?")
	name := path.Base(strings.ToLower(strings.TrimSpace(withoutQuery)))
	if isNumber(name) {
		return pluginsdk.VolumeIdentity{}, pluginsdk.Errorf(pluginsdk.InvalidVolume,
			"%q names a disk by its number, so it could be any disk", handle)
	}
	disks, err := p.disksNamed(ctx, name)
	if err != nil {
		return pluginsdk.VolumeIdentity{}, err
	}

	var identity pluginsdk.VolumeIdentity
	// A multi-zone volume has neither a ref nor an error. It is all the disks of its name.
	if invalid != nil {
		identity.Ambiguity = invalid.Error()
	} else if ref != nil {
		if i := slices.IndexFunc(disks, ref.isLocationOf); i >= 0 {
			disks = disks[i : i+1]
		}
		if len(disks) > 1 {
			identity.Ambiguity = fmt.Sprintf("the disk name %s matches %s", ref.name, listDisks(disks))
		}
	}
	for _, d := range disks {
		identity.IDs = append(identity.IDs, d.id())
	}
	return identity, nil
}

// disksNamed returns every disk of the configured project that has a name, which need not be valid.
func (p *Provider) disksNamed(ctx context.Context, name string) ([]disk, error) {
	if !diskNamePattern.MatchString(name) {
		return nil, nil
	}
	project, err := p.project.Get(ctx)
	if err != nil {
		return nil, err
	}
	result, err := p.searches.Do(ctx, project, name)
	if err != nil {
		return nil, err
	}
	if len(result.unreachable) > 0 {
		return nil, pluginsdk.Errorf(pluginsdk.Unavailable,
			"the search for disk %s is incomplete: %s did not respond", name, result.unreachable[0])
	}
	return result.disks[name], nil
}

// isComplete reports whether ref has a project ID and a location.
func (ref diskRef) isComplete() bool {
	return ref.project != "" && !isNumber(ref.project) && (ref.zone != "" || ref.region != "")
}

// isLocationOf reports whether ref names the disk's own zone, or the region of a regional disk.
func (ref diskRef) isLocationOf(d disk) bool {
	switch {
	case d.zone != "":
		return d.zone == ref.zone
	case ref.replicaZone != "":
		return strings.HasPrefix(ref.replicaZone, d.region+"-")
	}
	return d.region == ref.region
}

// isNumber tells the number of a project or a disk from its name, which starts with a letter. Compute Engine accepts
// both.
func isNumber(name string) bool { return strings.Trim(name, "0123456789") == "" }
