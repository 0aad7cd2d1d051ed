package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/conformance"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

// inProcess runs a provider that has only some of the capabilities of a healthy one.
func inProcess(narrow func(*broken) any) func() (pluginsdk.Info, any) {
	return func() (pluginsdk.Info, any) { return brokenInfo(), narrow(&broken{}) }
}

func onlyLabeler(b *broken) any { return struct{ pluginsdk.PVLabeler }{b} }

func onlyRotator(b *broken) any { return struct{ pluginsdk.KeyRotator }{b} }

type needsConfig struct{ pluginsdk.PVLabeler }

func (needsConfig) Configure(context.Context, pluginsdk.Config) error {
	return errors.New("a region is required")
}

func TestWhatIsAskedForAndNotCheckedFails(t *testing.T) {
	samples := options(t, "").Volumes
	for want, o := range map[string]conformance.Options{
		"needs a configuration (--provider-config)": {
			InProcess: inProcess(func(b *broken) any { return needsConfig{b} }),
		},
		"--operations was given, but it does not implement": {
			InProcess: inProcess(onlyLabeler), Volumes: samples, Operations: true,
		},
		"--write-tags was given, but it does not implement": {
			InProcess: inProcess(onlyLabeler), Volumes: samples, WriteTags: true,
		},
		"labels was given, but it does not implement PVLabeler": {InProcess: inProcess(onlyRotator), Volumes: samples},
		"--operations needs a sample":                           {InProcess: inProcess(onlyRotator), Operations: true},
		"--outage-config needs a sample": {
			InProcess: inProcess(onlyLabeler), OutageConfig: []byte("{}"),
		},
		"no call to check without --operations": {
			InProcess:    inProcess(onlyRotator),
			OutageConfig: []byte("{}"),
			Volumes:      []*v1.PersistentVolume{sample("disk-1", conformance.AttachedTo, "node-1")},
		},
		"is not a known annotation": {
			InProcess: inProcess(onlyLabeler),
			Volumes:   []*v1.PersistentVolume{sample("disk-1", "check.volume-manager.io/label", "a=b")},
		},
		"exactly one of": {},
		"use t.Setenv":   {InProcess: inProcess(onlyLabeler), Env: map[string]string{"ENDPOINT": "test"}},
	} {
		if report := conformance.Run(t.Context(), o); report.Passed || !strings.Contains(report.String(), want) {
			t.Errorf("want a failure with %q, got:\n%s", want, report)
		}
	}
}

func TestAnOperationMustFailWithTheExpectedKind(t *testing.T) {
	t.Setenv("TEST_OPERATION_MARKER", filepath.Join(t.TempDir(), "operated"))
	report := conformance.Run(t.Context(), conformance.Options{
		InProcess:  inProcess(onlyRotator),
		Operations: true,
		Volumes: []*v1.PersistentVolume{
			sample("disk-1", conformance.AttachedTo, "node-1"),
			sample("gone", conformance.ExpectError, "invalid_volume"),
		},
	})
	wantOnly(t, report, conformance.Fail, "key rotation", `want an error of kind "invalid_volume"`)
}

func TestInProcessSkipsOnlyTheChecksOfTheProgram(t *testing.T) {
	o := options(t, "")
	t.Setenv("TEST_OPERATION_MARKER", o.Env["TEST_OPERATION_MARKER"])
	o.Binary, o.Env, o.InProcess = "", nil, inProcess(func(b *broken) any { return b })
	report := conformance.Run(t.Context(), o)
	want := []string{"command line", "client certificate", "shutdown"}
	if !report.Passed || !slices.Equal(checksWithStatus(report, conformance.Skip), want) {
		t.Error(report)
	}

	o.InProcess = inProcess(func(b *broken) any { return b.fault })
	wantOnly(t, conformance.Run(t.Context(), o), conformance.Fail, "handshake", "check the method signatures")
}

func TestLoadVolumesRefusesAnExpectationThatWouldGoUnchecked(t *testing.T) {
	const ours = "check.volume-manager.io/"
	for _, c := range []struct{ metadata, want string }{
		{"annotations: {" + ours + "labels: a=b, pv.kubernetes.io/provisioned-by: x}", ""},
		{"annotations: {volume-manager.io/tags: '{}', checksum.example.com/volume: x}", ""},
		{"annotations: {" + ours + "label: a=b}", "not a known annotation"},
		{"annotations: {check.volumemanager.io/labels: a=b}", "not a known annotation"},
		{"annotations: {checks.volume-manager.io/labels: a=b}", "not a known annotation"},
		{"annotations: {volume-manager.io/error: not_found}", "not a known annotation"},
		{"annotations: {" + ours + "labels: ''}", "is empty"},
		{"annotations: {" + ours + "labels: a}", "invalid selector"},
		{"annotations: {" + ours + "error: NotFound}", "must be one of"},
		{"annotations: {" + ours + "labels: a=b, " + ours + "error: not_found}", "both"},
		{"labels: {" + ours + "error: not_found}", "must be an annotation"},
	} {
		_, err := conformance.LoadVolumes(h.WriteFile(t, "volumes.yaml", "metadata: {"+c.metadata+"}"))
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", c.metadata, err, c.want)
		}
	}
}
