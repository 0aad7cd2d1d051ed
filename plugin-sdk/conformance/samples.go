package conformance

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/wire"
)

// Annotations on a sample volume. If it has neither ExpectLabels nor ExpectError, any labels are accepted.
const (
	// ExpectLabels holds the complete set of expected labels, as KEY=VALUE,KEY=VALUE.
	ExpectLabels = "check.volume-manager.io/labels"
	// ExpectError holds the expected kind of error, such as not_found.
	ExpectError = "check.volume-manager.io/error"
	// AttachedTo holds the node that the volume is attached to, for Options.Operations.
	AttachedTo = "check.volume-manager.io/node"
)

const errNoSamples = skipError("no sample volumes were given (--volumes)")

// meantForUs matches our annotations, and what a typo makes of them. The first half is for a wrong name, as in
// check.volume-manager.io/zone, and the second for a wrong prefix, as in volume-manager.io/labels. It leaves out those
// that a real PV may have, such as volume-manager.io/tags.
var meantForUs = regexp.MustCompile(`(?i)^ch\w{1,4}\W+vol|volume\W?manager\W+\w*\W*(labels?|errors?|nodes?)$`)

// validateSample returns an error for an expectation that would go unchecked.
func validateSample(pv *v1.PersistentVolume) error {
	for key := range pv.Labels {
		if meantForUs.MatchString(key) {
			return fmt.Errorf("%s: %s must be an annotation, not a label", pv.Name, key)
		}
	}
	for key, value := range pv.Annotations {
		switch known := key == ExpectLabels || key == ExpectError || key == AttachedTo; {
		case known && strings.TrimSpace(value) == "":
			return fmt.Errorf("%s: the annotation %s is empty", pv.Name, key)
		case !known && meantForUs.MatchString(key):
			return fmt.Errorf("%s: %s is not a known annotation: it must be one of %s, %s, %s",
				pv.Name, key, ExpectLabels, ExpectError, AttachedTo)
		}
	}
	kinds := slices.Sorted(maps.Keys(wire.Codes()))
	_, err := labels.ConvertSelectorToLabelsMap(pv.Annotations[ExpectLabels])
	switch kind := pv.Annotations[ExpectError]; {
	case err != nil:
		return fmt.Errorf("%s: %s: %w", pv.Name, ExpectLabels, err)
	case kind != "" && !slices.Contains(kinds, kind):
		return fmt.Errorf("%s: %s: %q must be one of %s", pv.Name, ExpectError, kind, strings.Join(kinds, ", "))
	case kind != "" && expectsLabels(pv):
		return fmt.Errorf("%s: it cannot have both %s and %s", pv.Name, ExpectLabels, ExpectError)
	}
	return nil
}

func expectsLabels(pv *v1.PersistentVolume) bool { return pv.Annotations[ExpectLabels] != "" }

// expectedLabels needs a sample that validateSample has accepted.
func expectedLabels(pv *v1.PersistentVolume) labels.Set {
	want, _ := labels.ConvertSelectorToLabelsMap(pv.Annotations[ExpectLabels])
	return want
}

// spanTwoZonesOfARegion reports whether two samples expect different labels, but the same region or none. A handle
// often names the region, so a provider that guesses can be right for one zone in each.
func spanTwoZonesOfARegion(samples []*v1.PersistentVolume) bool {
	byRegion := map[string]labels.Set{}
	for _, pv := range samples {
		want := expectedLabels(pv)
		if len(want) == 0 {
			continue
		}
		region := cmp.Or(want[v1.LabelTopologyRegion], want[v1.LabelFailureDomainBetaRegion])
		if other, ok := byRegion[region]; ok && !maps.Equal(other, want) {
			return true
		}
		byRegion[region] = want
	}
	return false
}

func diskExists(pv *v1.PersistentVolume) bool { return pv.Annotations[ExpectError] == "" }

func diskIsMissing(pv *v1.PersistentVolume) bool {
	return pv.Annotations[ExpectError] == string(pluginsdk.NotFound)
}

// sampleCoverage warns of samples that a provider which guesses would get right too.
func (s *suite) sampleCoverage(_ context.Context, provider *child.Instance) error {
	switch {
	case !hasCapability(provider, pluginsdk.CapabilityPVLabeler):
		return errNoLabeler
	case len(s.Volumes) == 0:
		return errNoSamples
	}
	if !spanTwoZonesOfARegion(s.Volumes) || !slices.ContainsFunc(s.Volumes, diskIsMissing) {
		return warning("a wrong zone could pass: give samples with the expected labels of two zones in one region, " +
			"and one whose disk is missing")
	}
	return nil
}
