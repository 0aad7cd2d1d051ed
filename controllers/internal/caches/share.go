package caches

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"
)

// sharer lets cached objects hold one copy of what they have in common. Even a map of one entry takes over 300 bytes,
// and thousands of CronJobs and Jobs have the same annotations. That is safe because cached objects are never changed.
type sharer struct{ recent *lru.Cache }

func newSharer() sharer { return sharer{lru.New(4096)} }

func intern[S ~string](text S) S { return unique.Make(text).Value() }

func (s sharer) stringMap(values map[string]string) map[string]string {
	if len(values) == 0 {
		return nil
	}
	var id strings.Builder
	for _, key := range slices.Sorted(maps.Keys(values)) {
		id.WriteString(key + "=" + values[key] + "\n")
	}
	if known, ok := s.recent.Get(id.String()); ok && maps.Equal(known.(map[string]string), values) {
		return known.(map[string]string)
	}
	// A new map also sheds the room of the keys that were trimmed away.
	fresh := make(map[string]string, len(values))
	for key, value := range values {
		fresh[intern(key)] = value
	}
	s.recent.Add(id.String(), fresh)
	return fresh
}

func (s sharer) meta(meta *metav1.ObjectMeta) {
	meta.Namespace, meta.Labels, meta.Annotations = intern(meta.Namespace), s.stringMap(meta.Labels), s.stringMap(meta.Annotations)
	if len(meta.OwnerReferences) != 1 {
		return
	}
	owner := meta.OwnerReferences[0]
	if known, ok := s.recent.Get(owner.UID); ok && reflect.DeepEqual(known.([]metav1.OwnerReference)[0], owner) {
		meta.OwnerReferences = known.([]metav1.OwnerReference)
		return
	}
	owner.APIVersion, owner.Kind = intern(owner.APIVersion), intern(owner.Kind)
	meta.OwnerReferences = []metav1.OwnerReference{owner}
	s.recent.Add(owner.UID, meta.OwnerReferences)
}
