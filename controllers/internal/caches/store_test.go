package caches

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"unsafe"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/seeded"
)

// A subscriber that starts from the first list and applies each change has what the API server has. So do the indexes.
func TestAStoreAndItsSubscribersFollowEventsAndLists(t *testing.T) {
	classes := []string{"", "fast", "slow"}
	seeded.Check(t, 500, func(t *rapid.T) {
		s := newStore(func(obj any) *PVC { return obj.(*PVC) },
			Indexes[*PVC]{ByClass: func(pvc *PVC) string { return pvc.Class }})
		live, version := map[string]*PVC{}, 0
		// edit changes or deletes one live object, and returns the watch event for that.
		edit := func(t *rapid.T) (deliver func() error) {
			version++
			pvc := &PVC{Class: rapid.SampledFrom(classes).Draw(t, "class")}
			pvc.Key = rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(t, "key")
			pvc.ResourceVersion = fmt.Sprint(version)
			if rapid.Bool().Draw(t, "deleted") {
				delete(live, pvc.Key)
				return func() error { return s.Delete(pvc) }
			}
			live[pvc.Key] = pvc
			return func() error { return s.Update(pvc) }
		}
		relistAfterMissedEvents := func(t *rapid.T) {
			for range rapid.IntRange(0, 5).Draw(t, "missed") {
				edit(t)
			}
			var list []any
			for _, pvc := range live {
				list = append(list, new(*pvc))
			}
			if err := s.Replace(list, fmt.Sprint(version)); err != nil {
				t.Fatal(err)
			}
		}
		versionsOf := func(pvcs []*PVC) map[string]string {
			versions := map[string]string{}
			for _, pvc := range pvcs {
				versions[pvc.Key] = pvc.ResourceVersion
			}
			return versions
		}

		var followed map[string]string
		s.subscribers.add(new(func(before, after *PVC) {
			switch {
			case followed == nil:
				t.Fatalf("the first list was passed on")
			case before != nil && followed[before.Key] != before.ResourceVersion:
				t.Fatalf("got a change from %v, but have %v", before, followed)
			case after == nil:
				delete(followed, before.Key)
			case followed[after.Key] == after.ResourceVersion || s.get(after.Key) != after:
				t.Fatalf("got a change to %v, which is not new or not stored", after)
			default:
				followed[after.Key] = after.ResourceVersion
			}
		}))
		relistAfterMissedEvents(t)
		followed = versionsOf(s.list())

		t.Repeat(map[string]func(*rapid.T){
			"event": func(t *rapid.T) {
				if err := edit(t)(); err != nil {
					t.Fatal(err)
				}
			},
			"list": relistAfterMissedEvents,
			"": func(t *rapid.T) {
				want := versionsOf(slices.Collect(maps.Values(live)))
				if !maps.Equal(versionsOf(s.list()), want) || !maps.Equal(followed, want) {
					t.Fatalf("stored %v and followed %v, want %v", versionsOf(s.list()), followed, want)
				}
				if got := s.lastResourceVersion(); got != fmt.Sprint(version) {
					t.Fatalf("the store is at %s, want %d", got, version)
				}
				for _, class := range classes {
					isOutside := func(pvc *PVC) bool { return class == "" || pvc.Class != class }
					want := slices.DeleteFunc(s.list(), isOutside)
					if got := s.by(ByClass, class); len(got) != len(want) || !sets.New(got...).HasAll(want...) {
						t.Fatalf("the class %q has %v, want %v", class, got, want)
					}
				}
			},
		})
	})
}

func TestTheVersionsOfAnObjectShareItsKeyAndUID(t *testing.T) {
	s := newStore(func(obj any) *PVC { return obj.(*PVC) }, nil)
	update := func(uid string) *PVC {
		meta := &metav1.ObjectMeta{Namespace: "shop", Name: "data", UID: types.UID(strings.Clone(uid))}
		h.Check(t, s.Update(&PVC{Meta: MetaOf(meta)}))
		return s.get("shop/data")
	}
	isShared := func(a, b string) bool { return unsafe.StringData(a) == unsafe.StringData(b) }
	first, second := update("one"), update("one")
	if !isShared(first.Key, second.Key) || !isShared(first.Key, s.keys()[0]) ||
		!isShared(string(first.UID), string(second.UID)) {
		t.Error("the second version has strings of its own")
	}
	if got := update("another").UID; got != "another" {
		t.Errorf("a new object has the UID %q", got)
	}
}
