package pvtag

import (
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/test/seeded"
)

// Every value says who has set it, so the invariants need no model of the controller.
const (
	tenantsValue   = "pvc"
	adminsValue    = "ns"
	outsidersValue = "theirs"
)

// TestKillsFailuresAndLaggingReadsLoseNothing kills the controller between any two calls.
func TestKillsFailuresAndLaggingReadsLoseNothing(t *testing.T) {
	keys := []string{"a", "A", "b", "team", "Team", "team.", "cloud.id", "cloud/id", "Name", "owner"}
	outsiders := tags{"cloud_id": outsidersValue, "Name": outsidersValue, "owner": outsidersValue}
	seeded.Check(t, 2000, func(t *rapid.T) {
		w := &world{
			settings:    config.PVTag{FromPVCLabels: []string{"*"}, FromNamespaceLabels: []string{"team"}},
			onPVC:       tags{},
			onNamespace: tags{},
			onDisk:      maps.Clone(outsiders),
			maxTags:     rapid.IntRange(4, 7).Draw(t, "maxTags"),
		}
		w.restart()
		history := []tags{w.onDisk}
		w.visible = func() tags { return history[max(0, len(history)-1-rapid.IntRange(0, 3).Draw(t, "lag"))] }
		w.update = func(apply func()) error {
			outcome := rapid.SampledFrom([]string{"ok", "ok", "refused", "response lost"}).Draw(t, "outcome")
			if outcome != "refused" {
				apply()
				history = append(history, w.onDisk)
			}
			if outcome != "ok" {
				return errors.New(outcome)
			}
			return nil
		}
		edit := func(t *rapid.T, labels tags, key, value string) {
			labels[key] = value + rapid.SampledFrom([]string{"1", "2", "3"}).Draw(t, "value")
			if rapid.Bool().Draw(t, "remove") {
				delete(labels, key)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"label the PVC": func(t *rapid.T) {
				edit(t, w.onPVC, rapid.SampledFrom(keys).Draw(t, "key"), tenantsValue)
			},
			"label the Namespace": func(t *rapid.T) { edit(t, w.onNamespace, "team", adminsValue) },
			"kill":                func(*rapid.T) { w.restart() },
			"reconcile": func(t *rapid.T) {
				w.clock.Step(10 * time.Second)
				changes := w.decide().Changes
				for _, change := range changes[:min(len(changes), rapid.IntRange(1, 3).Draw(t, "changes"))] {
					w.apply(change)
				}
			},
			"": func(t *rapid.T) {
				_, recorded := w.volume()
				for key, value := range w.onDisk {
					isRecorded := recorded.without(func(tag pluginsdk.Tag) bool {
						return !strings.EqualFold(tag.Key, key) || tag.Value != value
					}).size() > 0
					if isRecorded == (value == outsidersValue) {
						t.Fatalf("the disk has %s=%s, and the record is %s", key, value, w.annotation)
					}
					if strings.EqualFold(key, "team") && !strings.HasPrefix(value, adminsValue) {
						t.Fatalf("the tenant has set %s=%s", key, value)
					}
				}
				for key, value := range outsiders {
					if w.onDisk[key] != value {
						t.Fatalf("someone else's tag %s is now %q", key, w.onDisk[key])
					}
				}
			},
		})

		w.visible, w.update = nil, nil
		w.clock.Step(2 * time.Hour)
		if w.settle(); w.onDisk["team"] != w.onNamespace["team"] {
			t.Fatalf("the disk has settled on %v, with %v on the Namespace", w.onDisk, w.onNamespace)
		}
		w.onPVC, w.onNamespace = nil, nil
		if w.settle(); !maps.Equal(w.onDisk, outsiders) || w.annotation != "" {
			t.Fatalf("without labels, the disk has %v and the record is %q", w.onDisk, w.annotation)
		}
	})
}
