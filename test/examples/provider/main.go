// Command volume-provider-acme is an example provider. Its volume handles have the form RACK/NUMBER, and its
// configuration maps each rack to a zone.
package main

import (
	"context"
	"regexp"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const driver = "disk.acme.example"

var handleForm = regexp.MustCompile(`^([a-z0-9]+)/[0-9]+$`)

type acme struct {
	Zones map[string]string `json:"zones"`
}

// A method with the wrong signature would otherwise compile, and never be called.
var (
	_ pluginsdk.Configurer = (*acme)(nil)
	_ pluginsdk.PVLabeler  = (*acme)(nil)
)

func (a *acme) Configure(_ context.Context, config pluginsdk.Config) error {
	return config.Decode(a)
}

func (a *acme) GetLabelsForVolume(_ context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	if pv.Spec.CSI == nil || pv.Spec.CSI.Driver != driver {
		return nil, nil
	}
	// The API server accepts any string as a volume handle, so validate it.
	match := handleForm.FindStringSubmatch(pv.Spec.CSI.VolumeHandle)
	if match == nil {
		return nil, pluginsdk.Errorf(pluginsdk.InvalidVolume,
			"%.50q is not a valid volume handle: it must be RACK/NUMBER", pv.Spec.CSI.VolumeHandle)
	}
	zone, known := a.Zones[match[1]]
	if !known {
		return nil, pluginsdk.Errorf(pluginsdk.NotFound, "there is no rack %s", match[1])
	}
	return map[string]string{v1.LabelTopologyZone: zone}, nil
}

func info() pluginsdk.Info {
	return pluginsdk.Info{
		Name: "acme",
		// The drivers that this provider supports.
		Claims: pluginsdk.Claims{CSIDrivers: []string{driver}},
	}
}

func main() {
	pluginsdk.Serve(info(), &acme{})
}
