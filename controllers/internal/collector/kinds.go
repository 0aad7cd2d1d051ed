package collector

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// guardedKinds hold data, run workloads or confine a tenant. Whoever may edit an owner can commit it, so these are
// collected only when an operator names them. They are matched in any group, as OpenShift and Calico serve the same
// objects under groups of their own.
func guardedKinds() []string {
	return []string{
		"PersistentVolumeClaim", "VolumeSnapshot", "StatefulSet", "Secret", "Pod", "ReplicaSet", "Lease",
		"NetworkPolicy", "ResourceQuota", "LimitRange", "Role", "RoleBinding",
	}
}

// isNever is true of the kinds that Kubernetes makes from other objects, labels and all.
func isNever(kind schema.GroupKind) bool {
	switch kind.String() {
	case "Endpoints", "EndpointSlice.discovery.k8s.io", "ControllerRevision.apps", "Event", "Event.events.k8s.io":
		return true
	}
	return false
}

// Allowed is the guarded kinds that may be collected all the same.
type Allowed struct{ kinds sets.Set[string] }

// Allow takes kinds or their plurals, in any letter case, with or without a group.
func Allow(names []string) (Allowed, error) {
	allowed := Allowed{sets.New[string]()}
	for _, name := range names {
		word, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(name)), ".")
		if word == "pvc" || word == "pvcs" {
			word = "persistentvolumeclaim"
		}
		i := slices.IndexFunc(guardedKinds(), func(kind string) bool {
			plural, singular := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: kind})
			return word == singular.Resource || word == plural.Resource
		})
		if i < 0 {
			return Allowed{}, fmt.Errorf("gc.allowKinds (--gc-allow-kinds): %q is none of the guarded kinds, which are %s", name, strings.Join(guardedKinds(), ", "))
		}
		allowed.kinds.Insert(guardedKinds()[i])
	}
	return allowed, nil
}

// forbids returns why a kind is not collected, or "".
func (a Allowed) forbids(kind schema.GroupKind) string {
	switch {
	case isNever(kind):
		return "its kind is never collected"
	case slices.Contains(guardedKinds(), kind.Kind) && !a.kinds.Has(kind.Kind):
		return "its kind is collected only when --gc-allow-kinds names " + kind.Kind
	}
	return ""
}
