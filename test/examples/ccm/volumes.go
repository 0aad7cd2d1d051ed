package main

import (
	"context"
	"maps"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// The cloud gains a capability by implementing its interface. This one keeps its disks' tags in memory.
var (
	_ pluginsdk.ClaimWatcher = (*cloud)(nil)
	_ pluginsdk.KeyRotator   = (*cloud)(nil)
	_ pluginsdk.VolumeTagger = (*cloud)(nil)
)

// WatchClaims names the cloud's driver, so that it is not asked about the volumes of others.
func (*cloud) WatchClaims(_ context.Context, update func(map[pluginsdk.Capability]pluginsdk.Claims, bool)) error {
	own := pluginsdk.Claims{CSIDrivers: []string{driver}}
	update(map[pluginsdk.Capability]pluginsdk.Claims{
		pluginsdk.CapabilityPVLabeler:    own,
		pluginsdk.CapabilityKeyRotator:   own,
		pluginsdk.CapabilityVolumeTagger: own,
	}, true)
	return nil
}

func diskOf(pv *v1.PersistentVolume) (string, error) {
	if pluginsdk.SourceOf(pv).CSIDriver != driver {
		return "", cloudprovider.NotImplemented
	}
	return pv.Spec.CSI.VolumeHandle, nil
}

func (*cloud) RotateKey(ctx context.Context, op pluginsdk.Operation) error {
	disk, err := diskOf(op.Volume)
	if err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Rotated a key", "disk", disk)
	return nil
}

func (*cloud) ConvertTag(tag pluginsdk.Tag) (pluginsdk.Tag, error) {
	return tag, pluginsdk.TagRules{MaxKeyLength: 64, MaxValueLength: 64}.Check(tag)
}

func (c *cloud) GetTags(_ context.Context, pv *v1.PersistentVolume) (pluginsdk.DiskTags, error) {
	disk, err := diskOf(pv)
	c.mu.Lock()
	defer c.mu.Unlock()
	return pluginsdk.DiskTags{ID: disk, Tags: maps.Clone(c.tags[disk]), MaxTags: 20}, err
}

func (c *cloud) UpdateTags(ctx context.Context, _ *v1.PersistentVolume, update pluginsdk.TagUpdate) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	update.Disk.Tags = c.tags[update.Disk.ID]
	c.tags[update.Disk.ID] = update.Result()
	klog.FromContext(ctx).Info("Tagged a disk", "disk", update.Disk.ID, "tags", c.tags[update.Disk.ID])
	return nil
}
