package aws

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// ListScopes implements [pluginsdk.VolumeLister]. A scope is a region.
func (p *Provider) ListScopes(ctx context.Context) ([]string, error) {
	account, err := p.loadAccount(ctx)
	if err != nil {
		return nil, err
	}
	return account.regions, nil
}

// ListVolumes implements [pluginsdk.VolumeLister].
func (p *Provider) ListVolumes(ctx context.Context, region, pageToken string) (pluginsdk.DiskPage, error) {
	inRegion, err := p.requestOptions(ctx, region)
	if err != nil {
		return pluginsdk.DiskPage{}, err
	}
	input := &ec2.DescribeVolumesInput{IncludeManagedResources: aws.Bool(true), MaxResults: aws.Int32(pageSize)}
	if pageToken != "" {
		input.NextToken = &pageToken
	}
	response, err := p.client.DescribeVolumes(ctx, input, inRegion)
	if err != nil {
		return pluginsdk.DiskPage{}, classifyError("DescribeVolumes", region, err)
	}
	page := pluginsdk.DiskPage{NextPageToken: aws.ToString(response.NextToken)}
	for i := range response.Volumes {
		page.Disks = append(page.Disks, describeDisk(&response.Volumes[i]))
	}
	return page, nil
}

// IdentifyVolume implements [pluginsdk.VolumeLister]. It makes no request.
func (*Provider) IdentifyVolume(_ context.Context, pv *v1.PersistentVolume) (pluginsdk.VolumeIdentity, error) {
	id, err := volumeID(pv)
	if id != "" {
		return pluginsdk.VolumeIdentity{IDs: []string{id}}, nil
	}
	if err == nil {
		return pluginsdk.VolumeIdentity{}, nil
	}
	handle, _ := handleOf(pv)
	if id := migratedVolumeID(handle); id != "" {
		return pluginsdk.VolumeIdentity{IDs: []string{id}}, nil
	}
	return pluginsdk.VolumeIdentity{IDs: volumeIDsWithin(handle), Ambiguity: err.Error()}, nil
}

func describeDisk(v *types.Volume) pluginsdk.Disk {
	tags := tagsOf(v)
	attached := slices.ContainsFunc(v.Attachments, func(attachment types.VolumeAttachment) bool {
		return attachment.State != types.VolumeAttachmentStateDetached
	})
	disk := pluginsdk.Disk{
		ID:        aws.ToString(v.VolumeId),
		Zone:      aws.ToString(v.AvailabilityZone),
		SizeBytes: int64(aws.ToInt32(v.Size)) << 30,
		Created:   aws.ToTime(v.CreateTime),
		Unused:    v.State == types.VolumeStateAvailable && !attached,
		PV:        cmp.Or(tags["kubernetes.io/created-for/pv/name"], tags["CSIVolumeName"]),
		Namespace: tags["kubernetes.io/created-for/pvc/namespace"],
		PVC:       tags["kubernetes.io/created-for/pvc/name"],
		Cluster:   clusterName(tags),
	}
	// A cluster's name is not enough: installers put the same tags on the disks of nodes and of etcd.
	_, createdByDriver := tags["ebs.csi.aws.com/cluster"]
	disk.CreatedByKubernetes = createdByDriver || cmp.Or(disk.PV, disk.Namespace, disk.PVC) != ""
	if zones, err := zonesOf(v); err == nil {
		disk.Zone = strings.Join(zones, "__")
	}
	return disk
}

// clusterName returns the cluster that a volume's tags name, if any.
func clusterName(tags map[string]string) string {
	var owners []string
	for key := range tags {
		if name, ok := strings.CutPrefix(key, "kubernetes.io/cluster/"); ok {
			owners = append(owners, name)
		}
	}
	slices.Sort(owners)
	return cmp.Or(
		tags["ebs.csi.aws.com/cluster-name"],
		tags["eks:eks-cluster-name"],
		tags["KubernetesCluster"],
		strings.Join(owners, ","),
	)
}
