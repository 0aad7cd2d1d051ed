package pvtag

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// recordAnnotation holds a storedRecord on the PersistentVolume, which tenants cannot edit.
const recordAnnotation = "volume-manager.io/tags"

// record has the tags that are ours. For each key it lists every value of ours that the disk may have, the latest
// first. A value enters it before it is set, and leaves it only after a call has removed or replaced it. What a read
// shows is not enough for that, as reads lag.
type record map[string][]string

// storedRecord is the JSON of a record.
type storedRecord struct {
	// VolumeHandle keeps a record that a backup tool has copied from counting for another disk.
	VolumeHandle string            `json:"volumeHandle"`
	Tags         map[string]string `json:"tags"`
	// Replacing has the earlier values of the tags that are being changed.
	Replacing map[string][]string `json:"replacing,omitempty"`
}

func readRecord(pv *caches.PV) (record, error) {
	text, ok := pv.Annotations.Lookup(recordAnnotation)
	if !ok {
		return nil, nil
	}
	var stored storedRecord
	if err := json.Unmarshal([]byte(text), &stored); err != nil || stored.VolumeHandle != pv.Handle {
		return nil, err
	}
	r := record{}
	for key, value := range stored.Tags {
		r[key] = append([]string{value}, stored.Replacing[key]...)
	}
	return r, nil
}

// annotation returns the annotation's value in a merge patch.
func (r record) annotation(handle string) any {
	if len(r) == 0 {
		return nil
	}
	stored := storedRecord{VolumeHandle: handle, Tags: map[string]string{}, Replacing: map[string][]string{}}
	for key, values := range r {
		stored.Tags[key] = values[0]
		if len(values) > 1 {
			stored.Replacing[key] = values[1:]
		}
	}
	text, _ := json.Marshal(stored) // Strings always encode.
	return string(text)
}

func (r record) has(tag pluginsdk.Tag) bool { return slices.Contains(r[tag.Key], tag.Value) }

func (r record) equal(other record) bool { return maps.EqualFunc(r, other, slices.Equal) }

// size counts the values.
func (r record) size() (n int) {
	for _, values := range r {
		n += len(values)
	}
	return n
}

// without returns a copy that lacks some tags.
func (r record) without(drop func(pluginsdk.Tag) bool) record {
	kept := record{}
	for key, values := range r {
		for _, value := range values {
			if !drop(pluginsdk.Tag{Key: key, Value: value}) {
				kept[key] = append(kept[key], value)
			}
		}
	}
	return kept
}

// putFirst makes a tag's value the latest of its key.
func (r record) putFirst(tag pluginsdk.Tag) {
	others := slices.DeleteFunc(slices.Clone(r[tag.Key]), func(value string) bool { return value == tag.Value })
	r[tag.Key] = append([]string{tag.Value}, others...)
}
