package pvlabel

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	cloudvolume "k8s.io/cloud-provider/volume"
	volumehelpers "k8s.io/cloud-provider/volume/helpers"
)

// betaKey returns the deprecated spelling of a standard key, or "".
func betaKey(key string) string {
	switch key {
	case v1.LabelTopologyZone:
		return v1.LabelFailureDomainBetaZone
	case v1.LabelTopologyRegion:
		return v1.LabelFailureDomainBetaRegion
	}
	return ""
}

func standardKey(key string) string {
	switch key {
	case v1.LabelFailureDomainBetaZone:
		return v1.LabelTopologyZone
	case v1.LabelFailureDomainBetaRegion:
		return v1.LabelTopologyRegion
	}
	return key
}

// isTopologyKey is true of keys such as topology.kubernetes.io/zone: the prefix is what counts, so there must be one.
func isTopologyKey(key string) bool {
	return strings.HasPrefix(key, "topology.") && strings.Contains(key, "/")
}

func isKeyNamed(key, name string) bool {
	prefix, actual, _ := strings.Cut(key, "/")
	return actual == name && (strings.HasPrefix(prefix, "topology.") || strings.HasPrefix(prefix, "failure-domain."))
}

// isZoneKey covers the drivers' own keys too, such as topology.gke.io/zone.
func isZoneKey(key string) bool   { return isKeyNamed(key, "zone") }
func isRegionKey(key string) bool { return isKeyNamed(key, "region") }

// anyIsInRegion reports whether the name of one of the zones begins with a region's.
func anyIsInRegion(zones []string, region string) bool {
	return region != "" && slices.ContainsFunc(zones, func(zone string) bool { return strings.HasPrefix(zone, region) })
}

// splitValues returns the sorted, distinct values of a label that may list several.
func splitValues(label string) ([]string, error) {
	values, err := volumehelpers.LabelZonesToList(label)
	slices.Sort(values)
	return slices.Compact(values), err
}

// location is a provider's answer in standard form. It is shared between volumes, and never changed.
type location struct {
	// labels has no beta key and no empty value.
	labels map[string]string
	// values has the separate values of each topology key.
	values map[string][]string
	zones  []string
	region string
	// partial says that the provider left a topology value empty, so that no affinity may be made from the rest.
	partial bool
	// separateZones says that a zone or a region which has no Node may never get one, whatever its name.
	separateZones bool
}

// parseLocation validates an answer, and puts it in standard form.
func (r rules) parseLocation(answer map[string]string) (*location, error) {
	if err := validateLabels(answer); err != nil {
		return nil, err
	}
	l := &location{labels: map[string]string{}, values: map[string][]string{}}
	for _, returned := range slices.Sorted(maps.Keys(answer)) {
		key, value := standardKey(returned), answer[returned]
		if value == "" {
			l.partial = l.partial || r.isAffinityKey(key)
			continue
		}
		if isTopologyKey(key) || r.isAffinityKey(key) {
			values, err := splitValues(value)
			if err != nil {
				return nil, fmt.Errorf("refused the provider's answer: %s: %w", returned, err)
			}
			for _, one := range values {
				if err := validateLabels(map[string]string{key: one}); err != nil {
					return nil, err
				}
			}
			l.values[key] = values
			value = strings.Join(values, cloudvolume.LabelMultiZoneDelimiter)
		}
		if other, ok := l.labels[key]; ok && other != value {
			return nil, fmt.Errorf("refused the provider's answer: it gives %s as both %q and %q", key, other, value)
		}
		l.labels[key] = value
		if isZoneKey(key) && (l.zones == nil || key == v1.LabelTopologyZone) {
			l.zones = l.values[key]
		}
		if isRegionKey(key) && (l.region == "" || key == v1.LabelTopologyRegion) {
			l.region = value
		}
	}
	return l, nil
}

func validateLabels(answer map[string]string) error {
	if invalid := metav1validation.ValidateLabels(answer, field.NewPath("labels")); len(invalid) > 0 {
		return fmt.Errorf("refused the provider's answer: %w", invalid[0])
	}
	return nil
}

// valuesFor returns the values that a Node's label must be among for the disk to be within reach, or nil where the
// answer says nothing about that key.
func (l *location) valuesFor(key string) []string {
	if values := l.values[standardKey(key)]; values != nil {
		return values
	}
	if isZoneKey(key) {
		return l.zones
	}
	return nil
}

// agrees reports whether a label of the volume has the provider's value. The order of zones does not matter.
func (l *location) agrees(key, value string) bool {
	key = standardKey(key)
	if value == l.labels[key] {
		return true
	}
	values, err := splitValues(value)
	return err == nil && l.values[key] != nil && slices.Equal(values, l.values[key])
}

func describeLabels(labels map[string]string) string {
	if len(labels) == 0 {
		return "none"
	}
	pairs := make([]string, 0, len(labels))
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return strings.Join(pairs, ", ")
}
