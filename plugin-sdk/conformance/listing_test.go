package conformance_test

import (
	"context"
	"errors"
	"testing"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/conformance"
)

func (*broken) ListScopes(context.Context) ([]string, error) { return []string{"north"}, nil }

// ListVolumes has the sample's disk on the second page.
func (b *broken) ListVolumes(_ context.Context, _, pageToken string) (pluginsdk.DiskPage, error) {
	switch {
	case b.Down:
		return pluginsdk.DiskPage{}, b.outage("empty listing")
	case b.fault == "endless listing":
		return pluginsdk.DiskPage{NextPageToken: "again"}, nil
	case pageToken == "":
		return pluginsdk.DiskPage{Disks: []pluginsdk.Disk{{ID: "disk-0"}}, NextPageToken: "2"}, nil
	case b.fault == "volume listing":
		return pluginsdk.DiskPage{Disks: []pluginsdk.Disk{{ID: "DISK-1"}}}, nil
	case b.fault == "shared ID":
		return pluginsdk.DiskPage{Disks: []pluginsdk.Disk{{ID: "disk-0"}, {ID: "disk-1"}}}, nil
	}
	return pluginsdk.DiskPage{Disks: []pluginsdk.Disk{{ID: "disk-1"}}}, nil
}

func (b *broken) IdentifyVolume(_ context.Context, pv *v1.PersistentVolume) (pluginsdk.VolumeIdentity, error) {
	switch {
	case pluginsdk.SourceOf(pv).CSIDriver != "broken.example" && b.fault != "foreign ID":
		return pluginsdk.VolumeIdentity{}, nil
	case b.Down && b.fault == "no identity":
		return pluginsdk.VolumeIdentity{}, nil
	case pv.Spec.CSI.VolumeHandle == "disk-0", pv.Spec.CSI.VolumeHandle == "gone":
		return pluginsdk.VolumeIdentity{IDs: []string{pv.Spec.CSI.VolumeHandle}}, nil
	case pv.Spec.CSI.VolumeHandle == "disk-1", b.fault == "guessed ID":
		return pluginsdk.VolumeIdentity{IDs: []string{"disk-1"}}, nil
	case b.fault == "error without a kind":
		return pluginsdk.VolumeIdentity{}, errors.New("not a valid handle")
	}
	return pluginsdk.VolumeIdentity{Ambiguity: "not a valid handle"}, nil
}

func TestFaultsOfAListerAreNamed(t *testing.T) {
	for fault, want := range map[string]string{
		"endless listing":      "never ends",
		"shared ID":            "disk-0 is listed twice",
		"foreign ID":           "must get no ID",
		"guessed ID":           "must not identify a disk",
		"error without a kind": "or an InvalidVolume error",
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			report := conformance.Run(t.Context(), withoutOutage(options(t, fault)))
			wantOnly(t, report, conformance.Fail, "volume listing", want)
		})
	}
}
