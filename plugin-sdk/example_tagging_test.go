package pluginsdk_test

import (
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// arrayClient stands for the client of a storage system that replaces all of a disk's tags at once.
type arrayClient interface {
	ReadTags(ctx context.Context, disk string) (tags map[string]string, etag string, err error)
	ReplaceTags(ctx context.Context, disk string, tags map[string]string, ifMatch string) error
}

type tagger struct{ array arrayClient }

var _ pluginsdk.VolumeTagger = tagger{}

func (tagger) ConvertTag(tag pluginsdk.Tag) (pluginsdk.Tag, error) {
	tag.Key = strings.ReplaceAll(tag.Key, "/", "_")
	return tag, pluginsdk.TagRules{MaxKeyLength: 64, MaxValueLength: 128, Reserved: []string{"acme_*"}}.Check(tag)
}

func (t tagger) GetTags(ctx context.Context, pv *v1.PersistentVolume) (pluginsdk.DiskTags, error) {
	if pluginsdk.SourceOf(pv).CSIDriver != "disk.acme.example" {
		return pluginsdk.DiskTags{}, pluginsdk.Errorf(pluginsdk.Unsupported, "%s is not an Acme disk", pv.Name)
	}
	tags, etag, err := t.array.ReadTags(ctx, pv.Spec.CSI.VolumeHandle)
	return pluginsdk.DiskTags{ID: pv.Spec.CSI.VolumeHandle, Tags: tags, MaxTags: 20, Version: etag}, err
}

func (t tagger) UpdateTags(ctx context.Context, _ *v1.PersistentVolume, update pluginsdk.TagUpdate) error {
	return t.array.ReplaceTags(ctx, update.Disk.ID, update.Result(), update.Disk.Version)
}

func ExampleVolumeTagger() {
	fmt.Println(tagger{}.ConvertTag(pluginsdk.Tag{Key: "example.com/team", Value: "shop"}))
	fmt.Println(tagger{}.ConvertTag(pluginsdk.Tag{Key: "ACME/owner", Value: "me"}))
	// Output:
	// {example.com_team shop} <nil>
	// {ACME_owner me} the tag ACME_owner is reserved
}
