package conformance

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
)

// The checks in this file cover the provider's responses to calls about volumes.

const (
	callTimeout      = 10 * time.Second
	operationTimeout = 3 * time.Minute
	errNoLabeler     = skipError("it does not implement PVLabeler")
)

func csiVolume(driver, handle string) *v1.PersistentVolume {
	pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "conformance"}}
	pv.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle}
	return pv
}

// unsupportedVolumes returns volumes that no provider is expected to support.
func unsupportedVolumes() []*v1.PersistentVolume {
	return []*v1.PersistentVolume{
		csiVolume("foreign.conformance.example", "disk-1"),
		inTreeVolume("hostPath", ""),
		inTreeVolume("none", ""),
	}
}

// probe is a test volume and its description for the report.
type probe struct {
	description string
	pv          *v1.PersistentVolume
}

// malformedProbes returns volumes of each supported driver and in-tree source, with IDs that the API server accepts but
// that are not valid in any cloud.
func malformedProbes(provider *child.Instance, capability pluginsdk.Capability) (probes []probe) {
	for _, entry := range provider.InitialSupport.GetClaims() {
		if entry.GetCapability() != string(capability) {
			continue
		}
		for _, id := range []string{"*", " ", `" OR "1"="1`, "../../..", "a|.*", "%zz\n", strings.Repeat("x", 5000)} {
			for _, driver := range entry.GetCsiDrivers() {
				description := fmt.Sprintf("the handle %.20q of %s", id, driver)
				probes = append(probes, probe{description, csiVolume(driver, id)})
			}
			for _, source := range entry.GetInTreeSources() {
				description := fmt.Sprintf("the ID %.20q of %s", id, source)
				probes = append(probes, probe{description, inTreeVolume(source, id)})
			}
		}
	}
	return probes
}

func getLabels(ctx context.Context, provider *child.Instance, pv *v1.PersistentVolume) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return provider.GetLabelsForVolume(ctx, pv)
}

func (*suite) foreignVolumes(ctx context.Context, provider *child.Instance) error {
	if !hasCapability(provider, pluginsdk.CapabilityPVLabeler) {
		return errNoLabeler
	}
	for _, pv := range unsupportedVolumes() {
		got, err := getLabels(ctx, provider, pv)
		kind := pluginsdk.KindOf(err)
		unexpectedError := err != nil && kind != pluginsdk.Unsupported && kind != pluginsdk.InvalidVolume
		if len(got) > 0 || unexpectedError {
			return fmt.Errorf("a volume of the %s must get no labels, but got %s",
				pluginsdk.SourceOf(pv), describeLookup(got, err))
		}
	}
	return nil
}

func (*suite) malformedVolumes(ctx context.Context, provider *child.Instance) error {
	probes := malformedProbes(provider, pluginsdk.CapabilityPVLabeler)
	if len(probes) == 0 {
		return skipError("it supports no drivers or in-tree sources for labelling at startup")
	}
	var unreachable error
	for _, p := range probes {
		got, err := getLabels(ctx, provider, p.pv)
		switch pluginsdk.KindOf(err) {
		case pluginsdk.InvalidVolume, pluginsdk.NotFound:
		case pluginsdk.Unavailable, pluginsdk.PermissionDenied, pluginsdk.Throttled:
			// An unsupported volume needs no cloud, so this call tells a dead provider from an unreachable cloud.
			_, livenessErr := getLabels(ctx, provider, unsupportedVolumes()[0])
			if pluginsdk.KindOf(livenessErr) == pluginsdk.Unavailable {
				return fmt.Errorf("it stopped responding after %s: %w", p.description, err)
			}
			unreachable = skipError(fmt.Sprintf("it sent %s to its cloud, which returned: %v", p.description, err))
		default:
			if len(got) > 0 || err != nil {
				return fmt.Errorf("%s must get an InvalidVolume or NotFound error, but got %s",
					p.description, describeLookup(got, err))
			}
		}
	}
	return unreachable
}

func describeLookup(got map[string]string, err error) string {
	if err != nil {
		return describeError(err)
	}
	return fmt.Sprintf("the labels [%s]", labels.Set(got))
}

func (s *suite) sampleVolumes(ctx context.Context, provider *child.Instance) error {
	switch isLabeler := hasCapability(provider, pluginsdk.CapabilityPVLabeler); {
	case !isLabeler && slices.ContainsFunc(s.Volumes, expectsLabels):
		return lacking(ExpectLabels, "PVLabeler")
	case !isLabeler:
		return errNoLabeler
	case len(s.Volumes) == 0:
		return errNoSamples
	}
	for _, pv := range s.Volumes {
		source := pluginsdk.SourceOf(pv)
		if !provider.Info.GetDiscoversClaims() && !supports(provider, pluginsdk.CapabilityPVLabeler, source) {
			return fmt.Errorf("%s: the provider does not support the %s, so the manager would never call it",
				pv.Name, source)
		}
		got, err := getLabels(ctx, provider, pv)
		want := expectedLabels(pv)
		switch kind := pluginsdk.ErrorKind(pv.Annotations[ExpectError]); {
		case kind != "" && pluginsdk.KindOf(err) != kind:
			return fmt.Errorf("%s must get an error of kind %q, but got %s", pv.Name, kind, describeLookup(got, err))
		case kind != "":
		case len(want) > 0 && !maps.Equal(got, want):
			return fmt.Errorf("%s must get %s, but got %s",
				pv.Name, describeLookup(want, nil), describeLookup(got, err))
		case len(got) == 0 || slices.Contains(slices.Collect(maps.Values(got)), ""):
			return fmt.Errorf("%s must get labels, none of them empty, but got %s", pv.Name, describeLookup(got, err))
		}
	}
	return nil
}

// supports reports whether the provider listed a source for a capability at startup.
func supports(provider *child.Instance, capability pluginsdk.Capability, source pluginsdk.Source) bool {
	return slices.ContainsFunc(provider.InitialSupport.GetClaims(), func(entry *pb.Claim) bool {
		return entry.GetCapability() == string(capability) &&
			(slices.Contains(entry.GetCsiDrivers(), source.CSIDriver) ||
				slices.Contains(entry.GetInTreeSources(), source.InTree))
	})
}

// baseline looks up all sample, unsupported and malformed volumes, one at a time. It returns the volumes, and a
// function that looks up volume i again and returns an error if the result has changed.
func (s *suite) baseline(
	ctx context.Context, provider *child.Instance,
) (volumes []*v1.PersistentVolume, checkSame func(i int) error) {
	volumes = slices.Concat(s.Volumes, unsupportedVolumes())
	for _, p := range malformedProbes(provider, pluginsdk.CapabilityPVLabeler) {
		volumes = append(volumes, p.pv)
	}
	lookUp := func(i int) (outcome, detail string) {
		got, err := getLabels(ctx, provider, volumes[i])
		return fmt.Sprint(got, pluginsdk.KindOf(err), err != nil), describeLookup(got, err)
	}
	outcomes := make([]string, len(volumes))
	details := make([]string, len(volumes))
	for i := range volumes {
		outcomes[i], details[i] = lookUp(i)
	}
	return volumes, func(i int) error {
		outcome, detail := lookUp(i)
		// The cloud may throttle these calls, and then a throttled error is the correct result.
		if outcome != outcomes[i] && !strings.Contains(outcome+outcomes[i], string(pluginsdk.Throttled)) {
			return fmt.Errorf("a volume of the %s got %s, but in isolation it got %s",
				pluginsdk.SourceOf(volumes[i]), detail, details[i])
		}
		return nil
	}
}

func (s *suite) deadlines(ctx context.Context, provider *child.Instance) error {
	if !hasCapability(provider, pluginsdk.CapabilityPVLabeler) {
		return errNoLabeler
	}
	volumes, checkSame := s.baseline(ctx, provider)
	for i := range 60 {
		short, cancel := context.WithTimeout(ctx, time.Duration(1+i%20)*500*time.Microsecond)
		_, _ = provider.GetLabelsForVolume(short, volumes[i%len(volumes)])
		cancel()
	}
	for i := range volumes {
		if err := checkSame(i); err != nil {
			return fmt.Errorf("after calls that timed out, %w", err)
		}
	}
	return nil
}

func (s *suite) concurrency(ctx context.Context, provider *child.Instance) error {
	if !hasCapability(provider, pluginsdk.CapabilityPVLabeler) {
		return errNoLabeler
	}
	volumes, checkSame := s.baseline(ctx, provider)
	failures := make([]error, 200)
	var calls sync.WaitGroup
	for i := range failures {
		calls.Go(func() { failures[i] = checkSame(i % len(volumes)) })
	}
	calls.Wait()
	if err := cmp.Or(failures...); err != nil {
		return fmt.Errorf("among %d concurrent calls, %w", len(failures), err)
	}
	return nil
}
