package azure

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// disk is what we keep of a managed disk. Its Zone is empty if it is zone-redundant, or is in no zone.
type disk struct {
	pluginsdk.Disk
	region string
	tags   map[string]string
}

func newDisk(item *armcompute.Disk) disk {
	properties := valueOf(item.Properties)
	d := disk{region: strings.ToLower(strings.ReplaceAll(valueOf(item.Location), " ", "")), tags: map[string]string{}}
	for key, value := range item.Tags {
		d.tags[key] = valueOf(value)
	}
	tag := func(key string) string {
		found, _ := pluginsdk.DiskTags{Tags: d.tags, IgnoresCase: true}.Lookup(key)
		return found.Value
	}
	isSettled := cmp.Or(valueOf(properties.ProvisioningState), "Succeeded") == "Succeeded"
	isOwned := valueOf(item.ManagedBy) != "" || len(item.ManagedByExtended) > 0
	d.Disk = pluginsdk.Disk{
		ID:        strings.ToLower(valueOf(item.ID)),
		SizeBytes: cmp.Or(valueOf(properties.DiskSizeBytes), int64(valueOf(properties.DiskSizeGB))<<30),
		Created:   valueOf(properties.TimeCreated),
		Unused:    valueOf(properties.DiskState) == armcompute.DiskStateUnattached && isSettled && !isOwned,
		PV:        tag("kubernetes.io-created-for-pv-name"),
		Namespace: tag("kubernetes.io-created-for-pvc-namespace"),
		PVC:       tag("kubernetes.io-created-for-pvc-name"),
	}
	d.CreatedByKubernetes = cmp.Or(tag("k8s-azure-created-by"), d.PV, d.Namespace, d.PVC) != ""
	if d.Unused {
		d.LastDetached = valueOf(properties.LastOwnershipUpdateTime)
	}
	isZoneRedundant := strings.HasSuffix(strings.ToUpper(string(valueOf(valueOf(item.SKU).Name))), "ZRS")
	if len(item.Zones) == 1 && valueOf(item.Zones[0]) != "" && !isZoneRedundant {
		d.Zone = d.region + "-" + *item.Zones[0]
	}
	return d
}

// ListScopes implements [pluginsdk.VolumeLister]. A scope is SUBSCRIPTION/GROUP, or the whole subscription.
func (p *Provider) ListScopes(context.Context) (scopes []string, _ error) {
	for _, group := range p.settings.ResourceGroups {
		scopes = append(scopes, diskRef{subscription: p.settings.Subscription, group: group}.scope())
	}
	if len(scopes) == 0 {
		return []string{strings.ToLower(p.settings.Subscription)}, nil
	}
	slices.Sort(scopes)
	return slices.Compact(scopes), nil
}

// ListVolumes implements [pluginsdk.VolumeLister].
func (p *Provider) ListVolumes(ctx context.Context, scope, pageToken string) (pluginsdk.DiskPage, error) {
	disks, next, err := p.api.List(ctx, scope, pageToken)
	page := pluginsdk.DiskPage{NextPageToken: next}
	for _, d := range disks {
		page.Disks = append(page.Disks, d.Disk)
	}
	return page, err
}

// IdentifyVolume implements [pluginsdk.VolumeLister]. It makes no request.
func (*Provider) IdentifyVolume(_ context.Context, pv *v1.PersistentVolume) (id pluginsdk.VolumeIdentity, _ error) {
	ref, err := parseVolume(pv)
	if err != nil {
		// The driver accepts anything in front of the resource ID.
		handle, _ := handleOf(pv)
		ref = matchHandle(handleAnywhere, "/"+handle)
		id.Ambiguity = err.Error()
	}
	if ref != nil {
		id.IDs = []string{ref.id()}
	}
	return id, nil
}

// valueOf returns the zero value for nil. Every field in the Azure SDK's types is a pointer.
func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		return *pointer
	}
	return value
}
