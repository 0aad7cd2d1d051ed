package openstack

import (
	"cmp"
	"context"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// volume is what we keep of a Cinder volume.
type volume struct {
	pluginsdk.Disk
	metadata map[string]string
}

func newVolume(item *volumes.Volume) volume {
	metadata := item.Metadata
	// The driver uses the first prefix, and the in-tree provisioner used the second.
	createdFor := func(key string) string {
		return cmp.Or(metadata["csi.storage.k8s.io/"+key], metadata["kubernetes.io/created-for/"+key])
	}
	v := volume{metadata: metadata, Disk: pluginsdk.Disk{
		ID:        strings.ToLower(item.ID),
		Zone:      item.AvailabilityZone,
		SizeBytes: int64(item.Size) << 30,
		Created:   item.CreatedAt,
		Unused:    item.Status == "available" && len(item.Attachments) == 0,
		PV:        createdFor("pv/name"),
		PVC:       createdFor("pvc/name"),
		Namespace: createdFor("pvc/namespace"),
		Cluster:   metadata["cinder.csi.openstack.org/cluster"],
	}}
	v.CreatedByKubernetes = cmp.Or(v.Cluster, v.PV, v.Namespace, v.PVC) != ""
	return v
}

// ListScopes implements [pluginsdk.VolumeLister]. The only scope is the account's project, in its region.
func (p *Provider) ListScopes(context.Context) ([]string, error) {
	scope := "the account's project"
	if project := cmp.Or(p.account.auth.TenantName, p.account.auth.TenantID); project != "" {
		scope = "project " + project
	}
	if region := p.account.endpoint.Region; region != "" {
		scope += " (" + region + ")"
	}
	return []string{scope}, nil
}

// ListVolumes implements [pluginsdk.VolumeLister].
func (p *Provider) ListVolumes(ctx context.Context, scope, pageToken string) (pluginsdk.DiskPage, error) {
	found, next, err := p.cinder.List(ctx, scope, pageToken)
	page := pluginsdk.DiskPage{NextPageToken: next}
	for _, v := range found {
		page.Disks = append(page.Disks, v.Disk)
	}
	return page, err
}

// IdentifyVolume implements [pluginsdk.VolumeLister]. It makes no request.
func (*Provider) IdentifyVolume(_ context.Context, pv *v1.PersistentVolume) (id pluginsdk.VolumeIdentity, _ error) {
	handle, _ := handleOf(pv)
	id.IDs = uuidAnywhere.FindAllString(strings.ToLower(handle), 10)
	if _, err := volumeID(pv); err != nil {
		id.Ambiguity = err.Error()
	}
	return id, nil
}
