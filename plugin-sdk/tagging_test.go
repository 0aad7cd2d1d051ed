package pluginsdk

import (
	"context"
	"maps"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
)

func TestTagRules(t *testing.T) {
	rules := TagRules{MaxKeyLength: 8, MaxValueLength: 3, Reserved: []string{"Owner", "cloud:*"}}
	for tag, want := range map[Tag]string{
		{"team", "äöü"}:   "",
		{"owners", ""}:    "",
		{"", "a"}:         "no character",
		{"NAME", ""}:      "reserved",
		{"owner", ""}:     "reserved",
		{"Cloud:id", ""}:  "reserved",
		{" owner", ""}:    "white space",
		{"team", "a\nb"}:  "control character",
		{"123456789", ""}: "key is longer than 8",
		{"team", "abcd"}:  "value is longer than 3",
	} {
		if err := rules.Check(tag); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", tag, err, want)
		}
	}
}

func TestTheResultOfATagUpdate(t *testing.T) {
	update := TagUpdate{
		Disk:   DiskTags{Tags: map[string]string{"Team": "a", "App": "b", "tier": "c"}, IgnoresCase: true},
		Remove: map[string]string{"app": "b", "tier": "other", "absent": ""},
		Set:    map[string]string{"team": "d", "new": ""},
	}
	if got, want := update.Result(), map[string]string{"Team": "d", "tier": "c", "new": ""}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

type lowerCaseTagger struct {
	VolumeTagger
	updates int
}

func (*lowerCaseTagger) ConvertTag(tag Tag) (Tag, error) {
	tag.Key = strings.ToLower(tag.Key)
	return tag, TagRules{}.Check(tag)
}

func (l *lowerCaseTagger) UpdateTags(context.Context, *v1.PersistentVolume, TagUpdate) error {
	l.updates++
	return nil
}

func TestOnlySafeUpdatesReachATagger(t *testing.T) {
	for name, c := range map[string]struct {
		set, remove      map[string]string
		readOnly, passes bool
	}{
		"ordinary":           {set: map[string]string{"team": "a"}, passes: true},
		"empty":              {},
		"read-only":          {set: map[string]string{"team": "a"}, readOnly: true},
		"sets a reserved":    {set: map[string]string{"team": "a", "name": "a"}},
		"removes a reserved": {remove: map[string]string{"name": "a"}},
		"not converted":      {remove: map[string]string{"Team": "a"}},
	} {
		tagger := &lowerCaseTagger{}
		s := &server{provider: tagger}
		if _, err := s.Configure(t.Context(), &pb.ConfigureRequest{ReadOnly: c.readOnly}); err != nil {
			t.Fatal(err)
		}
		request := &pb.UpdateTagsRequest{PersistentVolumeJson: []byte("{}"), Set: c.set, Remove: c.remove}
		_, err := s.UpdateTags(t.Context(), request)
		if (tagger.updates == 1) != c.passes || (err == nil) != (c.passes || name == "empty") {
			t.Errorf("%s: got %d updates and the error %v", name, tagger.updates, err)
		}
	}
}
