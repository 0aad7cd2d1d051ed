package collector

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// families holds the stamped objects of one scope, by owner.
type families struct {
	// changed is called, with the lock held, for each family that gains, loses or changes a child.
	changed func(family string)

	mu       sync.Mutex
	byUID    map[types.UID]*child
	byFamily map[string]map[types.UID]*child
}

func newFamilies(changed func(string)) *families {
	return &families{changed: changed, byUID: map[types.UID]*child{}, byFamily: map[string]map[types.UID]*child{}}
}

func (f *families) keys() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.byFamily))
}

func (f *families) get(family string) []*child {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.byFamily[family]))
}

func (f *families) put(c *child) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.putLocked(c)
}

func (f *families) putLocked(c *child) {
	old := f.byUID[c.uid]
	if old != nil && old.family() != c.family() {
		f.removeLocked(old)
	}
	if f.byFamily[c.family()] == nil {
		f.byFamily[c.family()] = map[types.UID]*child{}
	}
	f.byUID[c.uid], f.byFamily[c.family()][c.uid] = c, c
	// A Deployment's status changes all the time, and must not cut its owner's backoff short.
	if old == nil || old.ownerMark != c.ownerMark || old.generation != c.generation || old.keep != c.keep || old.deleting != c.deleting || old.isTrue() != c.isTrue() {
		f.changed(c.family())
	}
}

// remove takes a child out. With a resourceVersion it does so only if the child has not been seen to change since.
func (f *families) remove(uid types.UID, resourceVersion string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if c := f.byUID[uid]; c != nil && (resourceVersion == "" || resourceVersion == c.resourceVersion) {
		f.removeLocked(c)
	}
}

func (f *families) removeLocked(c *child) {
	delete(f.byUID, c.uid)
	if delete(f.byFamily[c.family()], c.uid); len(f.byFamily[c.family()]) == 0 {
		delete(f.byFamily, c.family())
	}
	f.changed(c.family())
}

// replace makes these the only children of a kind.
func (f *families) replace(kind schema.GroupKind, children []*child) {
	f.mu.Lock()
	defer f.mu.Unlock()
	listed := make(map[types.UID]bool, len(children))
	for _, c := range children {
		listed[c.uid] = true
		f.putLocked(c)
	}
	for uid, c := range f.byUID {
		if !listed[uid] && c.kind.GroupKind() == kind {
			f.removeLocked(c)
		}
	}
}
