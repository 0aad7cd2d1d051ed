package pluginsdk

import (
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	v1 "k8s.io/api/core/v1"

	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
)

// VolumeLister lists the disks of a storage system, so that `orphans` can report those that no volume refers to.
// People delete disks on the strength of that report, so return an error rather than a guess. The manager retries a
// call that fails as [Throttled] or [Unavailable].
type VolumeLister interface {
	// ListScopes returns the places in which the provider is configured to look for disks, such as regions, projects
	// or resource groups. Users see these names. There must be at least one.
	ListScopes(ctx context.Context) ([]string, error)
	// ListVolumes returns one page of all the disks in a scope, whether they are in use or not. pageToken is empty for
	// the first page. If any disk may be missing, for instance because a zone did not respond, it returns an error.
	ListVolumes(ctx context.Context, scope, pageToken string) (DiskPage, error)
	// IdentifyVolume says which disk a volume refers to, however its handle is spelled. The disk need not exist. An
	// inline volume of a Pod is passed as a PersistentVolume that has only a source. After an error, none of the
	// provider's disks is reported. Hundreds of calls can arrive at once, so avoid asking the storage system.
	IdentifyVolume(ctx context.Context, pv *v1.PersistentVolume) (VolumeIdentity, error)
}

// DiskPage is one page of a listing. It must fit in 4 MiB, which is ample for 1,000 disks.
type DiskPage struct {
	Disks []Disk
	// NextPageToken is empty on the last page.
	NextPageToken string
}

// Disk is a disk in the storage system. Leave a field unset if its value is not known.
type Disk struct {
	// ID is the disk's canonical ID, which is required. [VolumeIdentity].IDs must spell it exactly the same.
	ID string
	// Zone joins multiple zones with "__".
	Zone         string
	SizeBytes    int64
	Created      time.Time
	LastDetached time.Time
	// Unused is true if the disk is not attached or reserved, and is not being created, deleted or otherwise worked on.
	Unused bool
	// CreatedByKubernetes is true if the disk's tags or description show that a CSI driver or Kubernetes created it.
	CreatedByKubernetes bool
	// PV, Namespace, PVC and Cluster are the names in the disk's tags. They are only shown, and never matched, because
	// a restored disk has the tags of its original.
	PV, Namespace, PVC, Cluster string
}

// VolumeIdentity says which disks a volume refers to.
type VolumeIdentity struct {
	// IDs has the canonical ID of every disk that the volume could refer to. That is usually exactly one. It is empty
	// for a volume that the provider does not support.
	IDs []string
	// Ambiguity says why it is not certain which disk is meant, as with a malformed handle or a name that several disks
	// have. `orphans` then fails, but still reports the disks that are not in IDs.
	Ambiguity string
}

func (s *server) ListScopes(ctx context.Context, _ *pb.ListScopesRequest) (*pb.ListScopesResponse, error) {
	scopes, err := s.provider.(VolumeLister).ListScopes(ctx)
	return &pb.ListScopesResponse{Scopes: scopes}, err
}

func (s *server) ListVolumes(ctx context.Context, req *pb.ListVolumesRequest) (*pb.ListVolumesResponse, error) {
	page, err := s.provider.(VolumeLister).ListVolumes(ctx, req.GetScope(), req.GetPageToken())
	if err != nil {
		return nil, err
	}
	response := &pb.ListVolumesResponse{NextPageToken: page.NextPageToken}
	for _, disk := range page.Disks {
		response.Disks = append(response.Disks, &pb.Disk{
			Id:                  disk.ID,
			Zone:                disk.Zone,
			SizeBytes:           disk.SizeBytes,
			Created:             encodeTime(disk.Created),
			LastDetached:        encodeTime(disk.LastDetached),
			Unused:              disk.Unused,
			CreatedByKubernetes: disk.CreatedByKubernetes,
			Pv:                  fitName(disk.PV),
			Namespace:           fitName(disk.Namespace),
			Pvc:                 fitName(disk.PVC),
			Cluster:             fitName(disk.Cluster),
		})
	}
	return response, nil
}

func (s *server) IdentifyVolume(
	ctx context.Context, req *pb.IdentifyVolumeRequest,
) (*pb.IdentifyVolumeResponse, error) {
	pv, err := decodeVolume(req.GetPersistentVolumeJson())
	if err != nil {
		return nil, err
	}
	identity, err := s.provider.(VolumeLister).IdentifyVolume(ctx, pv)
	return &pb.IdentifyVolumeResponse{Ids: identity.IDs, Ambiguity: fitMessage(identity.Ambiguity)}, err
}

func encodeTime(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// fitName cuts the value of a tag to the length of a Kubernetes name, so that one odd tag cannot fail a whole page.
func fitName(name string) string {
	return strings.ToValidUTF8(name[:min(len(name), 253)], "")
}
