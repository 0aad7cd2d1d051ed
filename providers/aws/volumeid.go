package aws

import (
	"regexp"
	"strings"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// The zone in the URL form is whatever its author typed, so it is dropped.
var volumeIDForm = regexp.MustCompile(`^(?:aws://[^/]*/)?(vol-(?:[0-9a-f]{8}|[0-9a-f]{17}))$`)

// volumeID returns a volume's ID, which is safe in a filter, or "" for a volume that is not on EBS.
func volumeID(pv *v1.PersistentVolume) (string, error) {
	var text string
	switch source := pv.Spec.PersistentVolumeSource; {
	case source.AWSElasticBlockStore != nil:
		text = source.AWSElasticBlockStore.VolumeID
	case source.CSI != nil && (source.CSI.Driver == ebsDriver || source.CSI.Driver == autoModeDriver):
		text = source.CSI.VolumeHandle
	default:
		return "", nil
	}
	if strings.HasPrefix(text, "local-ebs://") {
		return "", nil
	}
	match := volumeIDForm.FindStringSubmatch(text)
	if match == nil {
		return "", pluginsdk.Errorf(pluginsdk.InvalidVolume, "%.100q is no EBS volume ID, which is vol- and 8 or 17 hex digits, bare or after aws://ZONE/", text)
	}
	return match[1], nil
}
