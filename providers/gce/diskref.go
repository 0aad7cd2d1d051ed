package gce

import (
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const unspecified = "UNSPECIFIED"

// Whatever passes these is safe in a URL's path, and in a filter's regular expression.
var (
	diskName     = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`)
	projectName  = regexp.MustCompile(`^[a-z0-9]([-a-z0-9.:]{0,126}[a-z0-9])?$`)
	locationName = regexp.MustCompile(`^[a-z][a-z0-9]{0,30}(-[a-z0-9]{1,30}){1,4}$`)
)

// diskRef is what a PersistentVolume says about its disk. An empty project or region means the configured one.
type diskRef struct {
	project, name string
	// zone, if set, is the only place to look. Otherwise the region is searched, for the kinds of disk that are allowed.
	zone, region    string
	zonal, regional bool
	// replicaZone is a zone of a regional disk, from which its region follows.
	replicaZone string
}

func invalid(format string, args ...any) error {
	return pluginsdk.Errorf(pluginsdk.InvalidVolume, format, args...)
}

// parseVolume returns nil for a volume that is not ours, or has no one place.
func parseVolume(pv *v1.PersistentVolume) (*diskRef, error) {
	switch source := pv.Spec.PersistentVolumeSource; {
	case source.GCEPersistentDisk != nil:
		return parseInTree(source.GCEPersistentDisk.PDName, pv.Labels)
	case source.CSI != nil && source.CSI.Driver == driver:
		return parseHandle(source.CSI.VolumeHandle)
	}
	return nil, nil
}

func parseHandle(handle string) (*diskRef, error) {
	malformed := invalid("%.200q is neither projects/P/zones/Z/disks/N nor projects/P/regions/R/disks/N", handle)
	segments := strings.Split(handle, "/")
	if len(segments) != 6 || segments[0] != "projects" || segments[4] != "disks" || !diskName.MatchString(segments[5]) {
		return nil, malformed
	}
	project, scope, location := segments[1], segments[2], segments[3]
	if project == unspecified {
		project = ""
	} else if !projectName.MatchString(project) {
		return nil, malformed
	}
	if location == unspecified {
		location = ""
	} else if !locationName.MatchString(location) {
		return nil, malformed
	}
	switch {
	case scope == "zones" && location == "multi-zone":
		return nil, nil
	case scope == "zones":
		return &diskRef{project: project, name: segments[5], zone: location, zonal: true}, nil
	case scope == "regions":
		return &diskRef{project: project, name: segments[5], region: location, regional: true}, nil
	}
	return nil, malformed
}

// parseInTree takes the zone label as CSI migration does, so that we find the disk that the driver would attach.
func parseInTree(name string, labels map[string]string) (*diskRef, error) {
	if !diskName.MatchString(name) {
		return nil, invalid("%.100q is no disk's name", name)
	}
	split := func(key string) []string {
		if labels[key] == "" {
			return nil
		}
		return slices.Sorted(strings.SplitSeq(labels[key], "__"))
	}
	zones, beta := split(v1.LabelTopologyZone), split(v1.LabelFailureDomainBetaZone)
	if zones == nil {
		zones = beta
	} else if beta != nil && !slices.Equal(zones, beta) {
		return nil, invalid("disk %s is ambiguous: the label %s says %s, and %s says %s", name,
			v1.LabelTopologyZone, labels[v1.LabelTopologyZone], v1.LabelFailureDomainBetaZone, labels[v1.LabelFailureDomainBetaZone])
	}
	for _, zone := range zones {
		if !locationName.MatchString(zone) || regionOf(zone, "") != regionOf(zones[0], "") {
			return nil, invalid("the zone label %q of disk %s is neither a zone nor zones of one region", strings.Join(zones, "__"), name)
		}
	}
	switch len(zones) {
	case 0:
		return &diskRef{name: name, zonal: true, regional: true}, nil
	case 1:
		return &diskRef{name: name, zone: zones[0], zonal: true}, nil
	}
	return &diskRef{name: name, replicaZone: zones[0], regional: true}, nil
}

// regionOf drops a zone's last part, however many it has, unless it is a zone of the likely region.
func regionOf(zone, likely string) string {
	if likely != "" && strings.HasPrefix(zone, likely+"-") {
		return likely
	}
	return zone[:max(0, strings.LastIndexByte(zone, '-'))]
}
