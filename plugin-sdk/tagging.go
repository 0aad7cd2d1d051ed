package pluginsdk

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode"
	"unicode/utf8"

	v1 "k8s.io/api/core/v1"

	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
)

// VolumeTagger reads and changes the tags of disks. The manager works out which tags a disk should have and which of
// them are its own, and retries. The provider knows the rules of its storage system.
type VolumeTagger interface {
	// ConvertTag spells a tag as the storage system needs it. It returns an error for one that cannot be set, or whose
	// key is reserved once it is converted: see [TagRules]. Tenants choose the input. It must make no request, and must
	// leave a tag that it has converted as it is.
	ConvertTag(tag Tag) (Tag, error)
	// GetTags returns all the tags of a volume's disk, or an [Unsupported] error if the volume cannot have any.
	// Hundreds of calls can arrive at once: use package batch to merge them.
	GetTags(ctx context.Context, pv *v1.PersistentVolume) (DiskTags, error)
	// UpdateTags changes some tags and must leave all others as they are, even if someone has written them since
	// GetTags. The SDK passes on only updates that are not empty, and whose keys ConvertTag accepts unchanged.
	UpdateTags(ctx context.Context, pv *v1.PersistentVolume, update TagUpdate) error
}

// Tag is a key and a value on a disk. Some storage systems call it a label, or metadata.
type Tag struct{ Key, Value string }

// DiskTags are the tags of one disk.
type DiskTags struct {
	// ID is required. It must be the same for all the volumes of one disk, however their handles are spelled.
	ID   string
	Tags map[string]string
	// MaxTags is how many tags the disk can have in all, or 0 if there is no limit.
	MaxTags int
	// IgnoresCase says that keys which differ only in case are the same tag.
	IgnoresCase bool
	// Version is the provider's own, such as a fingerprint or an etag. It comes back in [TagUpdate].Disk.
	Version string
}

// Lookup returns a tag as the disk spells it.
func (d DiskTags) Lookup(key string) (Tag, bool) {
	if value, ok := d.Tags[key]; ok || !d.IgnoresCase {
		return Tag{key, value}, ok
	}
	for other, value := range d.Tags {
		if strings.EqualFold(other, key) {
			return Tag{other, value}, true
		}
	}
	return Tag{Key: key}, false
}

// TagUpdate is a change to the tags of one disk. No key is in both Remove and Set.
type TagUpdate struct {
	// Disk is what GetTags has just returned.
	Disk DiskTags
	// Remove has the tags to remove, each only if it has this value. An absent tag is not an error. Remove them first,
	// as Set may need their room.
	Remove map[string]string
	Set    map[string]string
}

// Result returns all the tags that the disk has after the update. It is for an API that replaces the whole set, which
// is safe only with Disk.Version as a precondition. If that fails, return an [Unavailable] error, and the manager reads
// the tags again.
func (u TagUpdate) Result() map[string]string {
	result := map[string]string{}
	maps.Copy(result, u.Disk.Tags)
	for key, value := range u.Remove {
		if tag, _ := u.Disk.Lookup(key); tag.Value == value {
			delete(result, tag.Key)
		}
	}
	for key, value := range u.Set {
		tag, _ := u.Disk.Lookup(key)
		result[tag.Key] = value
	}
	return result
}

// Check returns an error if the update has a tag that the tagger refuses, or a key that it would convert. A provider
// need not call it: every update has passed it.
func (u TagUpdate) Check(tagger VolumeTagger) error {
	for _, tags := range []map[string]string{u.Remove, u.Set} {
		for key, value := range tags {
			converted, err := tagger.ConvertTag(Tag{key, value})
			if err == nil && converted.Key != key {
				err = errors.New("the key has not been converted")
			}
			if err != nil {
				return fmt.Errorf("refusing to change the tag %.100q: %w", key, err)
			}
		}
	}
	return nil
}

// TagRules are what a storage system demands of each tag, for use in [VolumeTagger].ConvertTag.
type TagRules struct {
	// The lengths are in characters. 0 means no limit.
	MaxKeyLength, MaxValueLength int
	// Reserved has the keys that the storage system, its CSI driver or Kubernetes writes or reads. An entry that ends
	// in * is a prefix. They match in any case, as access policies often do. "Name" is always reserved.
	Reserved []string
}

// Check returns an error if a converted tag breaks a rule. It also refuses what a storage system might change
// silently, and so turn into a reserved key: control characters, and white space at either end.
func (r TagRules) Check(tag Tag) error {
	isUnsafe := func(text string) bool {
		return text != strings.TrimSpace(text) || strings.ContainsFunc(text, unicode.IsControl)
	}
	isTooLong := func(text string, limit int) bool { return limit > 0 && utf8.RuneCountInString(text) > limit }
	switch {
	case tag.Key == "":
		return errors.New("the key has no character that a tag may have")
	case r.isReserved(tag.Key):
		return fmt.Errorf("the tag %s is reserved", tag.Key)
	case isUnsafe(tag.Key) || isUnsafe(tag.Value):
		return errors.New("it has a control character, or begins or ends with white space")
	case isTooLong(tag.Key, r.MaxKeyLength):
		return fmt.Errorf("the key is longer than %d characters", r.MaxKeyLength)
	case isTooLong(tag.Value, r.MaxValueLength):
		return fmt.Errorf("the value is longer than %d characters", r.MaxValueLength)
	}
	return nil
}

func (r TagRules) isReserved(key string) bool {
	key = strings.ToLower(key)
	for _, entry := range r.Reserved {
		reserved, isPrefix := strings.CutSuffix(strings.ToLower(entry), "*")
		if key == reserved || isPrefix && strings.HasPrefix(key, reserved) {
			return true
		}
	}
	return key == "name"
}

func (s *server) ConvertTags(_ context.Context, req *pb.ConvertTagsRequest) (*pb.ConvertTagsResponse, error) {
	response := &pb.ConvertTagsResponse{}
	for _, tag := range req.GetTags() {
		converted, err := s.provider.(VolumeTagger).ConvertTag(Tag{tag.GetKey(), tag.GetValue()})
		result := &pb.ConvertedTag{Tag: &pb.Tag{Key: converted.Key, Value: converted.Value}}
		if err != nil {
			result = &pb.ConvertedTag{Problem: fitMessage(err.Error())}
		}
		response.Results = append(response.Results, result)
	}
	return response, nil
}

func (s *server) GetTags(ctx context.Context, req *pb.GetTagsRequest) (*pb.GetTagsResponse, error) {
	pv, err := decodeVolume(req.GetPersistentVolumeJson())
	if err != nil {
		return nil, err
	}
	disk, err := s.provider.(VolumeTagger).GetTags(ctx, pv)
	return &pb.GetTagsResponse{Disk: &pb.DiskTags{
		Id:          disk.ID,
		Tags:        disk.Tags,
		MaxTags:     int32(disk.MaxTags),
		IgnoresCase: disk.IgnoresCase,
		Version:     disk.Version,
	}}, err
}

func (s *server) UpdateTags(ctx context.Context, req *pb.UpdateTagsRequest) (*pb.UpdateTagsResponse, error) {
	pv, err := decodeVolume(req.GetPersistentVolumeJson())
	if err != nil {
		return nil, err
	}
	update := TagUpdate{
		Disk: DiskTags{
			ID:          req.GetDisk().GetId(),
			Tags:        req.GetDisk().GetTags(),
			MaxTags:     int(req.GetDisk().GetMaxTags()),
			IgnoresCase: req.GetDisk().GetIgnoresCase(),
			Version:     req.GetDisk().GetVersion(),
		},
		Remove: req.GetRemove(),
		Set:    req.GetSet(),
	}
	tagger := s.provider.(VolumeTagger)
	if err := update.Check(tagger); err != nil {
		return nil, err
	}
	switch {
	case len(update.Remove)+len(update.Set) == 0:
	case s.isReadOnly():
		err = errors.New("refusing to change tags, as the provider is read-only")
	default:
		err = tagger.UpdateTags(ctx, pv, update)
	}
	return &pb.UpdateTagsResponse{}, err
}
