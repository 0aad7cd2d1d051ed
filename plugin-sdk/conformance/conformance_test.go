package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/conformance"
)

// The test binary doubles as the provider. This variable selects a bug, usually by the name of the check that it fails.
const faultVariable = "TEST_PROVIDER_FAULT"

func TestMain(m *testing.M) {
	fault, isProvider := os.LookupEnv(faultVariable)
	if !isProvider {
		os.Exit(m.Run())
	}
	info := pluginsdk.Info{
		Name:    "broken",
		Version: "v1",
		Claims:  pluginsdk.Claims{CSIDrivers: []string{"broken.example"}},
	}
	switch {
	case fault == "handshake":
		fmt.Println("starting")
	case fault == "command line" && len(os.Args) > 1:
		os.Exit(2)
	case fault == "hanging command" && len(os.Args) > 1:
		time.Sleep(time.Hour)
	case fault == "info":
		info.Claims.InTreeSources = []string{"awsEBS"}
	}
	pluginsdk.Serve(info, &broken{fault: fault, tags: map[string]string{"owner": "someone"}})
}

type broken struct {
	fault    string
	inFlight atomic.Int32
	poisoned atomic.Bool
	tags     map[string]string
}

func (b *broken) Configure(_ context.Context, config pluginsdk.Config) error {
	switch b.fault {
	case "bad configuration":
		return nil
	case "configuration":
		return errors.Join(errors.New("never good enough"), config.Decode(&struct{}{}))
	}
	return config.Decode(&struct{}{})
}

func (b *broken) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	if b.fault != "foreign volumes" && (pv.Spec.CSI == nil || pv.Spec.CSI.Driver != "broken.example") {
		return nil, nil
	}
	defer b.inFlight.Add(-1)
	if b.inFlight.Add(1) > 10 && b.fault == "concurrency" {
		return nil, errors.New("one at a time")
	}
	select {
	case <-time.After(8 * time.Millisecond):
	case <-ctx.Done():
		b.poisoned.Store(b.fault == "deadlines")
	}
	switch {
	case b.poisoned.Load():
		return nil, errors.New("the shared connection was cancelled")
	case pv.Spec.CSI.VolumeHandle != "disk-1" && b.fault != "malformed volumes":
		return nil, pluginsdk.Errorf(pluginsdk.InvalidVolume, "not a valid handle")
	case b.fault == "sample volumes":
		return map[string]string{v1.LabelTopologyZone: "b"}, nil
	}
	return map[string]string{v1.LabelTopologyZone: "a"}, nil
}

func (b *broken) operate(op pluginsdk.Operation) error {
	if err := os.WriteFile(os.Getenv("TEST_OPERATION_MARKER"), nil, 0o600); err != nil {
		return err
	}
	if pluginsdk.SourceOf(op.Volume).CSIDriver != "broken.example" {
		return pluginsdk.Errorf(pluginsdk.Unsupported, "not ours")
	}
	return nil
}

func (b *broken) ReclaimSpace(_ context.Context, op pluginsdk.Operation) (pluginsdk.ReclaimResult, error) {
	if b.fault == "space reclaim" {
		return pluginsdk.ReclaimResult{BytesFreed: new(int64(-1))}, b.operate(op)
	}
	return pluginsdk.ReclaimResult{}, b.operate(op)
}

func (b *broken) RotateKey(_ context.Context, op pluginsdk.Operation) error {
	if b.fault == "key rotation" {
		return nil
	}
	return b.operate(op)
}

func options(t *testing.T, fault string) conformance.Options {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	if fault == "shutdown" {
		script := "#!/bin/sh\n" + self + " \"$@\"\n[ $# -gt 0 ] || sleep 600\n"
		self = filepath.Join(t.TempDir(), "lingering")
		if err := os.WriteFile(self, []byte(script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	sample := &v1.PersistentVolume{}
	sample.Name = "sample"
	sample.Annotations = map[string]string{conformance.ExpectLabels: v1.LabelTopologyZone + "=a"}
	sample.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: "broken.example", VolumeHandle: "disk-1"}
	return conformance.Options{
		Binary:     self,
		Config:     []byte("{}"),
		Volumes:    []*v1.PersistentVolume{sample},
		Operations: true,
		WriteTags:  true,
		Env: map[string]string{
			faultVariable:           fault,
			"TEST_OPERATION_MARKER": filepath.Join(t.TempDir(), "operated"),
		},
	}
}

func checksWithStatus(report conformance.Report, status conformance.Status) (names []string) {
	for _, check := range report.Checks {
		if check.Status == status {
			names = append(names, check.Name)
		}
	}
	return names
}

func TestEachCheckHasAProviderThatFailsIt(t *testing.T) {
	healthy := conformance.Run(t.Context(), options(t, ""))
	if !healthy.Passed || len(checksWithStatus(healthy, conformance.Pass)) != len(healthy.Checks) {
		t.Fatal(healthy)
	}
	for _, check := range healthy.Checks {
		t.Run(check.Name, func(t *testing.T) {
			report := conformance.Run(t.Context(), options(t, check.Name))
			if report.Passed || !slices.Equal(checksWithStatus(report, conformance.Fail), []string{check.Name}) {
				t.Error(report)
			}
			if strings.Contains(report.String(), "signal: killed") {
				t.Errorf("the suite reported its own SIGKILL:\n%s", report)
			}
		})
	}
}

func TestHangingCommandIsReportedAsATimeout(t *testing.T) {
	report := conformance.Run(t.Context(), options(t, "hanging command")).String()
	if !strings.Contains(report, "--version: it did not exit within 10s") ||
		strings.Contains(report, "signal: killed") {
		t.Error(report)
	}
}

func TestChecksThatNeedSamplesAreReportedAsSkipped(t *testing.T) {
	o := options(t, "")
	o.Volumes = nil
	o.Operations, o.WriteTags = false, false
	report := conformance.Run(t.Context(), o)
	skipped := strings.Join(checksWithStatus(report, conformance.Skip), ", ")
	const want = "sample volumes, volume listing, tag reading, tag writing, space reclaim, key rotation"
	if !report.Passed || skipped != want {
		t.Error(report)
	}
	if _, err := os.Stat(o.Env["TEST_OPERATION_MARKER"]); err == nil {
		t.Error("an operation was called although Options.Operations is false")
	}
}
