package main

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/conformance"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/providertest"
)

const config = `{"zones": {"r1": "north-1", "r2": "north-2"}}`

func TestConformance(t *testing.T) {
	volumes, err := conformance.LoadVolumes("volumes.yaml")
	if err != nil {
		t.Fatal(err)
	}
	report := conformance.Run(t.Context(), conformance.Options{
		InProcess: func() (pluginsdk.Info, any) { return info(), &acme{} },
		Config:    []byte(config),
		Volumes:   volumes,
	})
	if !report.Passed {
		t.Fatal(report)
	}
}

func TestAHandleWithoutARackIsInvalid(t *testing.T) {
	manager := providertest.Start(t, info(), &acme{}, config)
	pv := &v1.PersistentVolume{}
	pv.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: "7"}
	if _, err := manager.GetLabelsForVolume(t.Context(), pv); pluginsdk.KindOf(err) != pluginsdk.InvalidVolume {
		t.Errorf("got the error %v, want an invalid volume", err)
	}
}
