package conformance_test

import (
	"context"
	"errors"
	"flag"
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
		// These tests mostly wait for timeouts, so more of them can run at once than there are cores.
		_ = flag.Set("test.parallel", "6")
		os.Exit(m.Run())
	}
	info := brokenInfo()
	switch {
	case (fault == "client certificate" || fault == "any certificate") && len(os.Args) == 1:
		serveWithLaxTLS(fault == "any certificate")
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

func brokenInfo() pluginsdk.Info {
	return pluginsdk.Info{
		Name:    "broken",
		Version: "v1",
		Claims:  pluginsdk.Claims{CSIDrivers: []string{"broken.example"}},
	}
}

var errGone = pluginsdk.Errorf(pluginsdk.NotFound, "there is no such disk")

type broken struct {
	// Down is the only setting. It says that the cloud is dead.
	Down bool `json:"down"`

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
	if err := config.Decode(b); err != nil {
		return err
	}
	if b.Down && b.fault == "Configure needs the cloud" {
		return errors.New("cannot sign in")
	}
	return nil
}

func (b *broken) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	if b.fault != "foreign volumes" && (pv.Spec.CSI == nil || pv.Spec.CSI.Driver != "broken.example") {
		return nil, nil
	}
	if b.Down {
		return b.labelsDuringOutage(ctx, pv)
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
	case pv.Spec.CSI.VolumeHandle == "disk-0":
		return map[string]string{v1.LabelTopologyZone: "c"}, nil
	case pv.Spec.CSI.VolumeHandle == "gone":
		return nil, errGone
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
	if op.Volume.Spec.CSI.VolumeHandle == "gone" && !b.Down {
		return errGone
	}
	return b.outage("operation succeeds")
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
	return conformance.Options{
		Binary:       self,
		Config:       []byte("{}"),
		OutageConfig: []byte(`{"down": true}`),
		Volumes: []*v1.PersistentVolume{
			sample("disk-1", conformance.ExpectLabels, v1.LabelTopologyZone+"=a"),
			sample("disk-0", conformance.ExpectLabels, v1.LabelTopologyZone+"=c"),
			sample("gone", conformance.ExpectError, "not_found"),
		},
		Operations: true,
		WriteTags:  true,
		Env: map[string]string{
			faultVariable: fault,
			// Under the race detector, each of the many providers would sleep for a second before it exits.
			"GORACE":                "atexit_sleep_ms=0",
			"TEST_OPERATION_MARKER": filepath.Join(t.TempDir(), "operated"),
		},
	}
}

func sample(handle, annotation, value string) *v1.PersistentVolume {
	pv := &v1.PersistentVolume{}
	pv.Name = handle
	pv.Annotations = map[string]string{annotation: value}
	pv.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: "broken.example", VolumeHandle: handle}
	return pv
}

// wantOnly fails the test unless exactly one check has the status, with a text in its detail.
func wantOnly(t *testing.T, report conformance.Report, status conformance.Status, name, text string) {
	t.Helper()
	if !slices.Equal(checksWithStatus(report, status), []string{name}) || !strings.Contains(report.String(), text) {
		t.Errorf("want only %q with the status %s and the text %q, got:\n%s", name, status, text, report)
	}
}

// checksWithStatus leaves out "static binary", whose result depends on how the test was built.
func checksWithStatus(report conformance.Report, status conformance.Status) (names []string) {
	for _, check := range report.Checks {
		if check.Status == status && check.Name != "static binary" {
			names = append(names, check.Name)
		}
	}
	return names
}

func TestEachCheckHasAProviderThatFailsIt(t *testing.T) {
	healthy := conformance.Run(t.Context(), options(t, ""))
	passed := checksWithStatus(healthy, conformance.Pass)
	if !healthy.Passed || len(passed) != len(healthy.Checks)-1 {
		t.Fatal(healthy)
	}
	for _, name := range passed {
		if name == "sample coverage" || strings.HasPrefix(name, "outage") {
			continue // These have tests of their own.
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			report := conformance.Run(t.Context(), withoutOutage(options(t, name)))
			if report.Passed || !slices.Equal(checksWithStatus(report, conformance.Fail), []string{name}) {
				t.Error(report)
			}
			if strings.Contains(report.String(), "signal: killed") {
				t.Errorf("the suite reported its own SIGKILL:\n%s", report)
			}
		})
	}
}

func TestHangingCommandIsReportedAsATimeout(t *testing.T) {
	report := conformance.Run(t.Context(), withoutOutage(options(t, "hanging command"))).String()
	if !strings.Contains(report, "--version: it did not exit within 10s") ||
		strings.Contains(report, "signal: killed") {
		t.Error(report)
	}
}

func TestChecksThatNeedSamplesAreReportedAsSkipped(t *testing.T) {
	o := withoutOutage(options(t, ""))
	o.Volumes = nil
	o.Operations, o.WriteTags = false, false
	report := conformance.Run(t.Context(), o)
	skipped := strings.Join(checksWithStatus(report, conformance.Skip), ", ")
	const want = "sample volumes, sample coverage, volume listing, tag reading, tag writing, space reclaim, " +
		"key rotation, outage configuration, outage answers, outage deadlines"
	if !report.Passed || skipped != want {
		t.Error(report)
	}
	if _, err := os.Stat(o.Env["TEST_OPERATION_MARKER"]); err == nil {
		t.Error("an operation was called although Options.Operations is false")
	}
}
