package caches

import (
	"time"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// VeleroRestoreLabel marks an object that Velero has restored.
const VeleroRestoreLabel = "velero.io/restore-name"

// Identity is what records and API objects have in common.
type Identity interface {
	GetNamespace() string
	GetName() string
	GetUID() types.UID
	GetResourceVersion() string
}

// Record is a pointer to a struct that embeds [Meta], and holds the fields of an API object that the controllers read.
// Even an emptied API object takes several times the memory, and the benchmark's memory goal needs the difference.
type Record interface {
	comparable
	Identity
	metav1.ObjectMetaAccessor
	meta() *Meta
}

// Meta is the metadata of a record.
type Meta struct {
	// Key is NAMESPACE/NAME or NAME. The next two share its bytes, as do the keys in the work queues.
	Key, Namespace, Name string
	UID                  types.UID
	ResourceVersion      string
	Created              Seconds
	// Received is when this version of the object reached the cache.
	Received Instant
	Deleting bool
}

// MetaOf returns an object's Meta. The cache fills in Received.
func MetaOf(obj metav1.Object) Meta {
	key := KeyOf(obj.GetNamespace(), obj.GetName())
	return Meta{
		Key:             key,
		Namespace:       key[:len(obj.GetNamespace())],
		Name:            key[len(key)-len(obj.GetName()):],
		UID:             obj.GetUID(),
		ResourceVersion: obj.GetResourceVersion(),
		Created:         SecondsOf(new(obj.GetCreationTimestamp())),
		Deleting:        obj.GetDeletionTimestamp() != nil,
	}
}

func (m *Meta) meta() *Meta { return m }

// shareIdentity takes over the strings of an earlier version of the object, which the controllers' maps still hold.
func (m *Meta) shareIdentity(earlier *Meta) {
	if m.UID == earlier.UID {
		m.Key, m.Namespace, m.Name, m.UID = earlier.Key, earlier.Namespace, earlier.Name, earlier.UID
	}
}

// GetNamespace implements Identity.
func (m *Meta) GetNamespace() string { return m.Namespace }

// GetName implements Identity.
func (m *Meta) GetName() string { return m.Name }

// GetUID implements Identity.
func (m *Meta) GetUID() types.UID { return m.UID }

// GetResourceVersion implements Identity.
func (m *Meta) GetResourceVersion() string { return m.ResourceVersion }

// GetObjectMeta is how a reflector finds a record's key and resourceVersion. With the whole key as the name, the
// reflector uses that string, and does not join a copy of it.
func (m *Meta) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Name: m.Key, UID: m.UID, ResourceVersion: m.ResourceVersion}
}

// Seconds is a Unix time, at the precision that the API stores. 0 means none.
type Seconds int64

// SecondsOf converts an optional timestamp.
func SecondsOf(t *metav1.Time) Seconds {
	if t.IsZero() {
		return 0
	}
	return Seconds(t.Unix())
}

// Time returns the zero time for none.
func (s Seconds) Time() time.Time {
	if s == 0 {
		return time.Time{}
	}
	return time.Unix(int64(s), 0)
}

// Owner is an object's controller. Its UID is empty if there is none.
type Owner struct {
	Kind, Name string
	UID        types.UID
}

// ControllerOf returns the controller among an object's ownerReferences.
func ControllerOf(obj metav1.Object) Owner {
	if owner := metav1.GetControllerOfNoCopy(obj); owner != nil {
		return Owner{Kind: Intern(owner.Kind), Name: owner.Name, UID: owner.UID}
	}
	return Owner{}
}

// TrimMeta drops the metadata that no controller reads, from an object that a record keeps whole.
func TrimMeta(meta *metav1.ObjectMeta) {
	meta.ManagedFields = nil
	meta.Finalizers = nil
	meta.GenerateName = ""
}

// Intern lets records share a string that many of them have. It costs memory on a string that few have.
func Intern[S ~string](text S) S { return unique.Make(text).Value() }
