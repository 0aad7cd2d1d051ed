package caches

import (
	"time"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Identity is what records and API objects have in common.
type Identity interface {
	GetNamespace() string
	GetName() string
	GetUID() types.UID
	GetResourceVersion() string
}

// Meta opens each record. A record stands for an API object of which a cluster has many, and holds only what the
// controllers read. Even an emptied API object takes several times the room.
type Meta struct {
	// Key is NAMESPACE/NAME or NAME. The next two share its bytes, as do the keys in the work queues.
	Key, Namespace, Name string
	UID                  types.UID
	ResourceVersion      string
	Created              Seconds
	Deleting             bool
}

func metaOf(obj metav1.Object) Meta {
	key := KeyOf(obj.GetNamespace(), obj.GetName())
	return Meta{
		Key: key, Namespace: key[:len(obj.GetNamespace())], Name: key[len(key)-len(obj.GetName()):],
		UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion(),
		Created: secondsOf(new(obj.GetCreationTimestamp())), Deleting: obj.GetDeletionTimestamp() != nil,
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

// GetObjectMeta is how an informer finds a record's key and version.
func (m *Meta) GetObjectMeta() metav1.Object {
	meta := &metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion}
	if m.Deleting {
		meta.DeletionTimestamp = &metav1.Time{}
	}
	return meta
}

// Seconds is a time as the API stores it, since 1970. 0 means none.
type Seconds int64

func secondsOf(t *metav1.Time) Seconds {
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

func controllerOf(obj metav1.Object) Owner {
	if owner := metav1.GetControllerOfNoCopy(obj); owner != nil {
		return Owner{Kind: intern(owner.Kind), Name: owner.Name, UID: owner.UID}
	}
	return Owner{}
}

// trimMeta is for an object that a record keeps whole.
func trimMeta(meta *metav1.ObjectMeta) {
	meta.ManagedFields, meta.Finalizers, meta.GenerateName = nil, nil, ""
}

// intern lets records share a text that many have. It is a loss on one that few have.
func intern[S ~string](text S) S { return unique.Make(text).Value() }
