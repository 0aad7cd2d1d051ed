package host

import (
	"context"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
)

// ConvertTags has the provider that tags a volume convert several tags in one call. For each tag in turn, it returns
// what [pluginsdk.VolumeTagger].ConvertTag does.
func (h *Host) ConvertTags(
	ctx context.Context, pv *v1.PersistentVolume, tags []pluginsdk.Tag,
) (converted []pluginsdk.Tag, problems []error, err error) {
	send := func(provider *child.Instance) (err error) {
		converted, problems, err = provider.ConvertTags(ctx, tags)
		return err
	}
	err = h.call(pluginsdk.CapabilityVolumeTagger, "ConvertTags", pv, send)
	return converted, problems, err
}

// GetTags implements the method of [pluginsdk.VolumeTagger].
func (h *Host) GetTags(ctx context.Context, pv *v1.PersistentVolume) (disk pluginsdk.DiskTags, err error) {
	send := func(provider *child.Instance) (err error) {
		disk, err = provider.GetTags(ctx, pv)
		return err
	}
	err = h.call(pluginsdk.CapabilityVolumeTagger, "GetTags", pv, send)
	return disk, err
}

// UpdateTags implements the method of [pluginsdk.VolumeTagger].
func (h *Host) UpdateTags(ctx context.Context, pv *v1.PersistentVolume, update pluginsdk.TagUpdate) error {
	send := func(provider *child.Instance) error {
		return provider.UpdateTags(ctx, pv, update)
	}
	return h.call(pluginsdk.CapabilityVolumeTagger, "UpdateTags", pv, send)
}
