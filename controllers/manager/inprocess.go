package manager

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// inProcessLookupsInFlight is small, as a cloud's own labeler makes one request for each volume.
const inProcessLookupsInFlight = 8

// inProcess stands in for the plugin host, with a cloud's own PVLabeler. That has no way to say which volumes are its
// own, so it is asked about all.
type inProcess struct{ labeler pluginsdk.PVLabeler }

func (inProcess) ServingSource(capability pluginsdk.Capability, _ pluginsdk.Source) (string, bool) {
	if capability == pluginsdk.CapabilityPVLabeler {
		return "in-process", true
	}
	return "", true
}

func (inProcess) Hints(pluginsdk.Capability) []string { return nil }

func (inProcess) HasSeparateZones(string) bool { return false }

func (inProcess) Changed() <-chan struct{} { return nil }

func (p inProcess) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	labels, err := p.labeler.GetLabelsForVolume(ctx, pv.DeepCopy()) // The decision rests on the original.
	switch {
	case errors.Is(err, cloudprovider.DiskNotFound):
		err = pluginsdk.Errorf(pluginsdk.NotFound, "%w", err)
	case errors.Is(err, cloudprovider.NotImplemented):
		err = pluginsdk.Errorf(pluginsdk.Unsupported, "%w", err)
	}
	return labels, err
}
