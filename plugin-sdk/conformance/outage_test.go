package conformance_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/conformance"
)

// outage returns the error of a call to the cloud, unless the provider has a fault that hides it.
func (b *broken) outage(hidingFault string) error {
	if !b.Down || b.fault == hidingFault {
		return nil
	}
	return pluginsdk.Errorf(pluginsdk.Unavailable, "the cloud is down")
}

func (b *broken) labelsDuringOutage(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	zone := map[string]string{"disk-1": "a", "disk-0": "c"}[pv.Spec.CSI.VolumeHandle]
	switch {
	case b.fault == "refuses at once":
		return nil, b.outage("no labels")
	case b.fault == "echo" && len(pv.Labels) > 0:
		return pv.Labels, nil
	case b.fault == "guess after the deadline":
		<-ctx.Done()
		return map[string]string{v1.LabelTopologyZone: "a"}, nil
	case b.fault == "ignored deadline":
		time.Sleep(8 * time.Second) // That is well beyond the deadline and the overrun that the suite allows.
	}
	select {
	case <-ctx.Done():
	case <-time.After(2 * time.Second):
	}
	switch {
	case b.fault == "guess", b.fault == "echo":
		return map[string]string{v1.LabelTopologyZone: "a"}, nil
	case b.fault == "not found":
		return nil, errGone
	case b.fault == "zone in the handle" && zone != "":
		return map[string]string{v1.LabelTopologyZone: zone}, nil
	}
	return nil, b.outage("no labels")
}

func withoutOutage(o conformance.Options) conformance.Options {
	o.OutageConfig = nil
	return o
}

func TestFaultsDuringAnOutageAreNamed(t *testing.T) {
	for fault, want := range map[string]struct{ check, text string }{
		"guess":              {"outage answers", "the lookup of disk-0 must get an Unavailable error"},
		"not found":          {"outage answers", `but got an error of kind "not_found"`},
		"no labels":          {"outage answers", "but got the labels []"},
		"empty listing":      {"outage answers", "listing the disks must get"},
		"no identity":        {"outage answers", "disk-1 must get its disk's ID or an error"},
		"no tags":            {"outage answers", "reading the tags of disk-1 must get"},
		"operation succeeds": {"outage answers", "reclaiming space on disk-1 must get"},
		"tagging succeeds":   {"outage answers", "setting a tag on disk-1 must get"},
		// The guess may or may not arrive before the suite gives up.
		"guess after the deadline": {"outage answers", "guess"},
		"ignored deadline":         {"outage deadlines", "3 calls were still running"},
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			wantOnly(t, conformance.Run(t.Context(), options(t, fault)), conformance.Fail, want.check, want.text)
		})
	}
}

func TestAGuessThatIsRightForTheOnlySampleFails(t *testing.T) {
	t.Parallel()
	o := options(t, "guess")
	o.Volumes = o.Volumes[:1]
	report := conformance.Run(t.Context(), o)
	wantOnly(t, report, conformance.Fail, "outage answers", "A guessed zone")
	wantOnly(t, report, conformance.Warn, "sample coverage", "two zones in one region")
}

func TestTheSamplesOwnLabelsDoNotHideAGuess(t *testing.T) {
	t.Parallel()
	o := options(t, "echo")
	o.Volumes[0].Labels = map[string]string{v1.LabelTopologyZone: "a"}
	o.Volumes[1].Labels = map[string]string{v1.LabelTopologyZone: "c"}
	wantOnly(t, conformance.Run(t.Context(), o), conformance.Fail, "outage answers", "A guessed zone")
}

func TestOneZoneInEachOfTwoRegionsIsNotEnough(t *testing.T) {
	t.Parallel()
	o := withoutOutage(options(t, ""))
	for i, region := range []string{"east", "west"} {
		o.Volumes[i].Annotations[conformance.ExpectLabels] += "," + v1.LabelTopologyRegion + "=" + region
	}
	wantOnly(t, conformance.Run(t.Context(), o), conformance.Warn, "sample coverage", "two zones in one region")
}

func TestAZoneThatNeedsNoCloudIsNotAGuess(t *testing.T) {
	t.Parallel()
	if report := conformance.Run(t.Context(), options(t, "zone in the handle")); !report.Passed {
		t.Error(report)
	}
}

func TestDeadlinesAreNotPassedIfNoCallReachedOne(t *testing.T) {
	t.Parallel()
	report := conformance.Run(t.Context(), options(t, "refuses at once"))
	wantOnly(t, report, conformance.Warn, "outage deadlines", "never answers")
}

func TestAConfigureThatNeedsTheCloudFails(t *testing.T) {
	t.Parallel()
	report := conformance.Run(t.Context(), options(t, "Configure needs the cloud"))
	if !slices.Contains(checksWithStatus(report, conformance.Fail), "outage configuration") ||
		!strings.Contains(report.String(), "cannot sign in") {
		t.Error(report)
	}
}
