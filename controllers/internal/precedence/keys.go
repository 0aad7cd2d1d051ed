package precedence

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/spelling"
)

// Vocabulary is what an operation's annotations have beyond schedule, enable and drivers. A name is the part of a key
// after the slash.
type Vocabulary struct {
	// Names has the further names that are valid on each kind of object.
	Names map[string][]string
	// Written has other keys that the manager writes. Most objects have them, so they are not checked for spelling.
	Written []string
	// Advice says what to do about a name that is not valid where it is.
	Advice map[string]string
	// IsMeantForUs reports whether a key with a prefix is an attempt at one of the operation's. isKnownName says that
	// its name is close to a valid one.
	IsMeantForUs func(prefix string, isKnownName bool) bool
}

// validNames returns the names of the operation's annotations that a kind may have.
func (r Rules) validNames(kind string) []string {
	var shared []string
	switch kind {
	case reconcile.PVCKind().Kind, reconcile.StorageClassKind().Kind:
		shared = []string{"schedule", "enable"}
	case reconcile.NamespaceKind().Kind:
		shared = []string{"schedule", "enable", "drivers"}
	}
	return append(shared, r.Names[kind]...)
}

func (r Rules) knownNames() []string {
	names := append(r.validNames(reconcile.NamespaceKind().Kind), slices.Sorted(maps.Keys(r.Advice))...)
	return append(names, r.Names[reconcile.PVCKind().Kind]...)
}

// CheckKeys warns of each annotation that seems to be meant for us, but is misspelt or on the wrong kind of object.
func (r Rules) CheckKeys(d *reconcile.Decision, object decision.Object, annotations caches.Pairs) {
	for key := range annotations.All() {
		if remedy := r.remedyForKey(object.Kind, key); remedy != "" {
			message := fmt.Sprintf("%s/%s has the annotation %s, which has no effect", object.Kind, object.Name, key)
			d.WarnOn(object, "InvalidAnnotation", message, remedy)
		}
	}
}

// remedyForKey returns "" for a key that is right, or is not meant for this operation.
func (r Rules) remedyForKey(kind, key string) string {
	prefix, typed, _ := strings.Cut(key, "/")
	valid := r.validNames(kind)
	if (prefix == r.Prefix && slices.Contains(valid, typed)) || slices.Contains(r.Written, key) {
		return ""
	}
	if spelling.Closest(key, OverrideAnnotation) != "" {
		return remedyForOverride(kind, key)
	}
	name := spelling.Closest(typed, r.knownNames()...)
	switch {
	case !r.IsMeantForUs(prefix, name != ""):
		return ""
	case slices.Contains(valid, name):
		return "Rename it to " + r.Prefix + "/" + name + "."
	case name == "drivers":
		return r.DriversKey + " belongs on the Namespace."
	case r.Advice[name] != "":
		return r.Advice[name]
	}
	return fmt.Sprintf("Remove it. The keys for a %s are %s/%s.", kind, r.Prefix, strings.Join(valid, ", /"))
}

func remedyForOverride(kind, key string) string {
	switch {
	case kind != reconcile.StorageClassKind().Kind:
		return OverrideAnnotation + " belongs on the StorageClass."
	case key != OverrideAnnotation:
		return "Rename it to " + OverrideAnnotation + "."
	}
	return ""
}
