package aws

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/batch"
)

const (
	// maxTags does not include the tags that begin with aws:.
	maxTags    = 50
	createTags = "CreateTags"
	deleteTags = "DeleteTags"
)

// reservedTags are repeated in the IAM policy in docs/tags.md.
func reservedTags() []string {
	return []string{
		"aws:*", "eks:*",
		// The driver's IAM policy lets it attach and delete the volumes that have some of these.
		"ebs.csi.aws.com/*", "ebs.csi.eks.amazonaws.com/*", "CSIVolumeName", "CSIVolumeSnapshotName",
		// Kubernetes, kOps and Cluster API find their volumes by these, also to delete them with the cluster.
		"kubernetes.io*", "KubernetesCluster", "k8s.io/*", "kops.k8s.io/*", "sigs.k8s.io/*",
	}
}

// ConvertTag implements [pluginsdk.VolumeTagger]. EC2 takes any label as it is.
func (*Provider) ConvertTag(tag pluginsdk.Tag) (pluginsdk.Tag, error) {
	return tag, pluginsdk.TagRules{MaxKeyLength: 127, MaxValueLength: 256, Reserved: reservedTags()}.Check(tag)
}

// GetTags implements [pluginsdk.VolumeTagger]. A disk's ID is REGION/VOLUME.
func (p *Provider) GetTags(ctx context.Context, pv *v1.PersistentVolume) (pluginsdk.DiskTags, error) {
	id, err := volumeID(pv)
	if err != nil {
		return pluginsdk.DiskTags{}, err
	}
	if id == "" {
		return pluginsdk.DiskTags{}, pluginsdk.Errorf(pluginsdk.Unsupported, "volume %s is not an EBS volume", pv.Name)
	}
	found, region, err := p.findVolume(ctx, p.tagReads, id)
	if err != nil {
		return pluginsdk.DiskTags{}, err
	}
	disk := pluginsdk.DiskTags{ID: region + "/" + id, Tags: tagsOf(found), MaxTags: maxTags}
	for key := range disk.Tags {
		if strings.HasPrefix(key, "aws:") {
			disk.MaxTags++
		}
	}
	return disk, nil
}

func tagsOf(v *types.Volume) map[string]string {
	tags := make(map[string]string, len(v.Tags))
	for _, tag := range v.Tags {
		tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return tags
}

// tagRequest is what the volumes of one CreateTags or DeleteTags have in common. As JSON, it names their batch.
type tagRequest struct {
	Region, Action string
	Tags           map[string]string
}

func decodeTagRequest(group string) (request tagRequest) {
	_ = json.Unmarshal([]byte(group), &request) // UpdateTags has encoded it.
	return request
}

// newTagWriter leaves half of what EC2 allows to the driver and to others: for each of the two actions, the account has
// a bucket of 100 requests that refills at 10 a second.
func (p *Provider) newTagWriter() *batch.Batcher[struct{}] {
	options := batch.Options{
		MaxKeys:           500,
		RequestsPerSecond: 5,
		Burst:             50,
		QuietPeriod:       time.Second,
		Quota: batch.QuotaFunc(func(group string) string {
			request := decodeTagRequest(group)
			return request.Region + "/" + request.Action
		}),
	}
	return batch.New(options, func(ctx context.Context, group string, ids []string) (struct{}, error) {
		request := decodeTagRequest(group)
		err := p.writeTags(ctx, request, ids)
		if pluginsdk.KindOf(err) != pluginsdk.PermissionDenied || len(ids) == 1 {
			return struct{}{}, err
		}
		// A policy may forbid only some of the volumes. If it forbids all, splitting would cost two requests for each,
		// so two of them are tried alone first.
		for _, i := range rand.Perm(len(ids))[:2] {
			switch alone := p.writeTags(ctx, request, ids[i:i+1]); pluginsdk.KindOf(alone) {
			case pluginsdk.PermissionDenied:
			case pluginsdk.Throttled, pluginsdk.Unavailable:
				return struct{}{}, alone
			default:
				return struct{}{}, batch.Split(err)
			}
		}
		return struct{}{}, err
	})
}

// UpdateTags implements [pluginsdk.VolumeTagger].
func (p *Provider) UpdateTags(ctx context.Context, pv *v1.PersistentVolume, update pluginsdk.TagUpdate) error {
	account, err := p.loadAccount(ctx)
	if err != nil {
		return err
	}
	region, id, _ := strings.Cut(update.Disk.ID, "/")
	if own, _ := volumeID(pv); own == "" || own != id || !slices.Contains(account.regions, region) {
		return fmt.Errorf("%.100q is not the disk of volume %s", update.Disk.ID, pv.Name)
	}
	for _, request := range []tagRequest{{region, deleteTags, update.Remove}, {region, createTags, update.Set}} {
		if len(request.Tags) == 0 {
			continue // DeleteTags without tags would remove them all.
		}
		group, _ := json.Marshal(request) // Strings always encode.
		if _, err := p.tagWrites.Do(ctx, string(group), id); err != nil {
			return err
		}
	}
	return nil
}

func (p *Provider) writeTags(ctx context.Context, request tagRequest, ids []string) error {
	inRegion, err := p.requestOptions(ctx, request.Region)
	if err != nil {
		return err
	}
	var tags []types.Tag
	for key, value := range request.Tags {
		// With a value, even an empty one, DeleteTags removes the tag only if it has that value.
		tags = append(tags, types.Tag{Key: &key, Value: &value})
	}
	if request.Action == deleteTags {
		_, err = p.client.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: ids, Tags: tags}, inRegion)
	} else {
		_, err = p.client.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: tags}, inRegion)
	}
	if err != nil {
		return classifyError(request.Action, request.Region, err)
	}
	return nil
}
