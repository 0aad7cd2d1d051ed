package conformance_test

import (
	"context"
	"maps"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/conformance"
)

func (b *broken) ConvertTag(tag pluginsdk.Tag) (pluginsdk.Tag, error) {
	switch {
	case b.fault == "tag conversion":
		return tag, nil
	case b.fault == "unstable conversion" && strings.Contains(tag.Key, "/"):
		tag.Key = "k" + tag.Key
	}
	return tag, pluginsdk.TagRules{}.Check(tag)
}

func (b *broken) GetTags(_ context.Context, pv *v1.PersistentVolume) (pluginsdk.DiskTags, error) {
	isOurs := pluginsdk.SourceOf(pv).CSIDriver == "broken.example"
	switch {
	case b.Down:
		return pluginsdk.DiskTags{ID: "disk-1"}, b.outage("no tags")
	case isOurs && pv.Spec.CSI.VolumeHandle == "gone":
		return pluginsdk.DiskTags{}, errGone
	case (!isOurs || !strings.HasPrefix(pv.Spec.CSI.VolumeHandle, "disk-")) && b.fault != "tag reading":
		return pluginsdk.DiskTags{}, pluginsdk.Errorf(pluginsdk.InvalidVolume, "not a valid handle")
	}
	return pluginsdk.DiskTags{ID: "disk-1", Tags: b.tags}, nil
}

func (b *broken) UpdateTags(_ context.Context, _ *v1.PersistentVolume, update pluginsdk.TagUpdate) error {
	if b.Down {
		return b.outage("tagging succeeds")
	}
	if b.fault != "lost update" {
		update.Disk.Tags = b.tags
	}
	b.tags = update.Result()
	switch b.fault {
	case "tag writing":
		b.tags = update.Set
	case "unconditional removal":
		maps.DeleteFunc(b.tags, func(key, _ string) bool { return update.Remove[key] != "" })
	}
	return os.WriteFile(os.Getenv("TEST_OPERATION_MARKER"), nil, 0o600)
}

func TestFaultsOfATaggerAreNamed(t *testing.T) {
	for fault, want := range map[string]struct{ check, text string }{
		"unstable conversion":   {"tag conversion", "must stay as it is"},
		"lost update":           {"tag writing", "after a concurrent write"},
		"unconditional removal": {"tag writing", "one that has another"},
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			report := conformance.Run(t.Context(), withoutOutage(options(t, fault)))
			wantOnly(t, report, conformance.Fail, want.check, want.text)
		})
	}
}
