package pluginsdk

import (
	"context"
	"reflect"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// Claims lists the volumes that a provider serves.
type Claims struct {
	// CSIDrivers are values of spec.csi.driver.
	CSIDrivers []string
	// InTreeSources are JSON field names in a PersistentVolume's spec, such as "awsElasticBlockStore".
	InTreeSources []string
}

// ClaimWatcher is for a provider that discovers its claims while it runs. It takes the place of [Info].Claims.
type ClaimWatcher interface {
	// WatchClaims calls update with the whole set of claims each time that it changes, until ctx ends. Until an update
	// says synced, the manager takes no volume for unserved.
	WatchClaims(ctx context.Context, update func(claims map[Capability]Claims, synced bool)) error
}

// Source names what backs a volume. One of its fields is set.
type Source struct {
	CSIDriver string
	InTree    string
}

// SourceOf returns the source by which a volume is claimed.
func SourceOf(pv *v1.PersistentVolume) Source {
	if pv.Spec.CSI != nil {
		return Source{CSIDriver: pv.Spec.CSI.Driver}
	}
	// Reflection keeps this right for every source of the Kubernetes release that it is built with.
	sources := reflect.ValueOf(&pv.Spec.PersistentVolumeSource).Elem()
	for i := range sources.NumField() {
		if !sources.Field(i).IsZero() {
			name, _, _ := strings.Cut(sources.Type().Field(i).Tag.Get("json"), ",")
			return Source{InTree: name}
		}
	}
	return Source{}
}

func (s Source) String() string {
	if s.CSIDriver != "" {
		return "CSI driver " + s.CSIDriver
	}
	return "in-tree source " + s.InTree
}
