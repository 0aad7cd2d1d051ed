package child

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
)

// maxTagBytes replaces maxResponseBytes for a list of tags.
const maxTagBytes = 1 << 20

// ConvertTags returns, for each tag in turn, what [pluginsdk.VolumeTagger].ConvertTag does.
func (i *Instance) ConvertTags(
	ctx context.Context, tags []pluginsdk.Tag,
) (converted []pluginsdk.Tag, problems []error, err error) {
	request := &pb.ConvertTagsRequest{}
	for _, tag := range tags {
		request.Tags = append(request.Tags, &pb.Tag{Key: tag.Key, Value: tag.Value})
	}
	client := pb.NewVolumeTaggerServiceClient(i.conn)
	response, err := client.ConvertTags(ctx, request, grpc.MaxCallRecvMsgSize(maxTagBytes))
	if err != nil {
		return nil, nil, i.decodeError(ctx, err)
	}
	if len(response.GetResults()) != len(tags) {
		return nil, nil, fmt.Errorf("invalid response: %d results for %d tags", len(response.GetResults()), len(tags))
	}
	converted, problems = make([]pluginsdk.Tag, len(tags)), make([]error, len(tags))
	for n, result := range response.GetResults() {
		switch {
		case result.GetProblem() != "":
			problems[n] = errors.New(i.Sanitize(result.GetProblem()))
		case result.GetTag().GetKey() == "":
			problems[n] = errors.New("the key is empty once it is converted")
		default:
			converted[n] = pluginsdk.Tag{Key: result.GetTag().GetKey(), Value: result.GetTag().GetValue()}
		}
	}
	return converted, problems, nil
}

// GetTags implements the method of [pluginsdk.VolumeTagger].
func (i *Instance) GetTags(ctx context.Context, pv *v1.PersistentVolume) (pluginsdk.DiskTags, error) {
	request := &pb.GetTagsRequest{PersistentVolumeJson: encodeVolume(pv)}
	client := pb.NewVolumeTaggerServiceClient(i.conn)
	response, err := client.GetTags(ctx, request, grpc.MaxCallRecvMsgSize(maxTagBytes))
	if err != nil {
		return pluginsdk.DiskTags{}, i.decodeError(ctx, err)
	}
	disk := response.GetDisk()
	if disk.GetId() == "" || disk.GetMaxTags() < 0 {
		return pluginsdk.DiskTags{}, errors.New("invalid response: the disk has no ID, or a negative limit of tags")
	}
	return pluginsdk.DiskTags{
		ID:          disk.GetId(),
		Tags:        disk.GetTags(),
		MaxTags:     int(disk.GetMaxTags()),
		IgnoresCase: disk.GetIgnoresCase(),
		Version:     disk.GetVersion(),
	}, nil
}

// UpdateTags implements the method of [pluginsdk.VolumeTagger].
func (i *Instance) UpdateTags(ctx context.Context, pv *v1.PersistentVolume, update pluginsdk.TagUpdate) error {
	request := &pb.UpdateTagsRequest{
		PersistentVolumeJson: encodeVolume(pv),
		Disk: &pb.DiskTags{
			Id:          update.Disk.ID,
			Tags:        update.Disk.Tags,
			MaxTags:     int32(update.Disk.MaxTags),
			IgnoresCase: update.Disk.IgnoresCase,
			Version:     update.Disk.Version,
		},
		Remove: update.Remove,
		Set:    update.Set,
	}
	if _, err := pb.NewVolumeTaggerServiceClient(i.conn).UpdateTags(ctx, request); err != nil {
		return i.decodeError(ctx, err)
	}
	return nil
}
