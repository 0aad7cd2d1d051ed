package azure

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const maxTags = 50

// ConvertTag implements [pluginsdk.VolumeTagger]. It gives the same tags as k8s-pvc-tagger.
func (*Provider) ConvertTag(tag pluginsdk.Tag) (pluginsdk.Tag, error) {
	tag.Key = strings.Map(func(r rune) rune {
		if strings.ContainsRune(`<>%&\?/`, r) {
			return '_'
		}
		return r
	}, tag.Key)
	rules := pluginsdk.TagRules{MaxKeyLength: 512, MaxValueLength: 256, Reserved: []string{
		"hidden-*", "aks-managed-*",
		// The driver's.
		"k8s-azure-*", "writeAcceleratorEnabled", "source_volume_id",
		// Kubernetes, OpenShift, kOps and Cluster API find their disks by these, also to delete them with the cluster.
		"kubernetes.io*", "KubernetesCluster", "k8s.io_*", "sigs.k8s.io_*",
	}}
	return tag, rules.Check(tag)
}

func parseManagedDisk(pv *v1.PersistentVolume) (*diskRef, error) {
	ref, err := parseVolume(pv)
	if ref == nil {
		return nil, cmp.Or(err, pluginsdk.Errorf(pluginsdk.Unsupported, "volume %s is not a managed disk", pv.Name))
	}
	return ref, nil
}

// GetTags implements [pluginsdk.VolumeTagger].
func (p *Provider) GetTags(ctx context.Context, pv *v1.PersistentVolume) (pluginsdk.DiskTags, error) {
	ref, err := parseManagedDisk(pv)
	if err != nil {
		return pluginsdk.DiskTags{}, err
	}
	// An earlier listing will not do, as the manager reads just before a change to see whether a tag is still ours.
	found, err := p.tagReads.Find(ctx, ref.scope(), ref.id(), time.Time{})
	return pluginsdk.DiskTags{ID: ref.id(), Tags: found.tags, MaxTags: maxTags, IgnoresCase: true}, err
}

// UpdateTags implements [pluginsdk.VolumeTagger].
func (p *Provider) UpdateTags(ctx context.Context, pv *v1.PersistentVolume, update pluginsdk.TagUpdate) error {
	ref, err := parseManagedDisk(pv)
	if err != nil {
		return err
	}
	patch := func(operation armresources.TagsPatchOperation, tags map[string]string) error {
		if len(tags) == 0 {
			return nil
		}
		return p.tagWrites.Do(ctx, subscriptionOf(ref.scope()), func() error {
			return p.api.patchTags(ctx, *ref, operation, tags)
		})
	}
	// Azure deletes a tag only if it has the given value, but takes an empty value for any.
	remove := maps.Clone(update.Remove)
	maps.DeleteFunc(remove, func(key, value string) bool {
		onDisk, _ := update.Disk.Lookup(key)
		return value == "" && onDisk.Value != ""
	})
	if err := patch(armresources.TagsPatchOperationDelete, remove); err != nil {
		return err
	}
	return patch(armresources.TagsPatchOperationMerge, update.Set)
}
