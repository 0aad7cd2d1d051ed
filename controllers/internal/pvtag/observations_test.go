package pvtag

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/test/seeded"
)

// drawObservation draws from few values, so that two observations often differ in only one field.
func drawObservation(t *rapid.T) observation {
	word := func() string { return rapid.SampledFrom([]string{"a", "a", "a", "b"}).Draw(t, "word") }
	moment := func() time.Time { return time.Unix(int64(word()[0]), 0) }
	candidates := func() []candidate { return []candidate{{Tag: pluginsdk.Tag{Key: "team", Value: word()}}} }
	o := observation{
		asked:   lookupKey{uid: types.UID(word()), provider: word(), candidates: candidates()},
		askedAt: moment(),
		desired: desired{tags: candidates()},
		disk: disk{
			DiskTags:  pluginsdk.DiskTags{ID: word(), Version: word(), Tags: tags{"team": word()}},
			appeared:  []string{word()},
			updatedAt: moment(),
		},
		sharedWith: word(),
	}
	if word() == "b" {
		o.update, o.retryAt = reconcile.CallFailure{Err: errors.New(word()), Count: 1}, moment()
	}
	return o
}

func TestEachVolumeGetsItsOwnObservationBack(t *testing.T) {
	seeded.Check(t, 500, func(t *rapid.T) {
		store, want := newObservationStore(), map[string]observation{}
		for _, name := range rapid.SliceOf(rapid.SampledFrom([]string{"x", "y", "z"})).Draw(t, "names") {
			want[name] = drawObservation(t)
			store.set(name, want[name])
		}
		for name, o := range want {
			pv := &caches.PV{Meta: caches.Meta{Name: name, UID: o.asked.uid}}
			if got := store.get(pv); !reflect.DeepEqual(got, o) {
				t.Fatalf("%s: got %+v, want %+v", name, got, o)
			}
			pv.UID = "re-created"
			if got := store.get(pv); !reflect.DeepEqual(got, observation{}) {
				t.Fatalf("a new %s got %+v", name, got)
			}
		}
	})
}

func TestDisksWithTheSameDesiredTagsShareMostOfAnObservation(t *testing.T) {
	store := newObservationStore()
	for i, name := range []string{"x", "y"} {
		candidates := []candidate{{Tag: pluginsdk.Tag{Key: "team", Value: "shop"}}}
		read := pluginsdk.DiskTags{ID: name, Version: name, Tags: tags{"name": name}}
		store.set(name, observation{
			asked:   lookupKey{uid: types.UID(name), provider: "cloud", candidates: candidates},
			askedAt: time.Unix(int64(i), 0),
			desired: desired{tags: candidates},
			disk:    disk{DiskTags: read, updatedAt: time.Unix(int64(i), 0)},
		})
	}
	if x, y := store.byName["x"].rest, store.byName["y"].rest; x != y {
		t.Errorf("got %+v and %+v", x, y)
	}
}
