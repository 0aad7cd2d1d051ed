package openstack

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// etagVersion is the first version of Cinder's API in which a volume's metadata has an etag.
const etagVersion = "volume 3.15"

var metadataKey = regexp.MustCompile(`^[-\w:. /]*$`)

// ConvertTag implements [pluginsdk.VolumeTagger]. Cinder takes any label as it is.
func (*Provider) ConvertTag(tag pluginsdk.Tag) (pluginsdk.Tag, error) {
	if !metadataKey.MatchString(tag.Key) {
		return tag, errors.New("a key may have only letters, digits, spaces and - _ : . /")
	}
	rules := pluginsdk.TagRules{MaxKeyLength: 255, MaxValueLength: 255, Reserved: []string{
		"readonly", "attached_mode",
		// The driver's.
		"cinder.csi.openstack.org/*", "csi.storage.k8s.io/*",
		// Kubernetes, OpenShift and kOps find their volumes by these, also to delete them with the cluster.
		"kubernetes.io*", "KubernetesCluster", "openshiftClusterID", "k8s.io/*",
	}}
	return tag, rules.Check(tag)
}

func cinderVolumeID(pv *v1.PersistentVolume) (string, error) {
	id, err := volumeID(pv)
	if id == "" {
		return "", cmp.Or(err, pluginsdk.Errorf(pluginsdk.Unsupported, "volume %s is not a Cinder volume", pv.Name))
	}
	return id, nil
}

// GetTags implements [pluginsdk.VolumeTagger].
func (p *Provider) GetTags(ctx context.Context, pv *v1.PersistentVolume) (pluginsdk.DiskTags, error) {
	id, err := cinderVolumeID(pv)
	if err != nil {
		return pluginsdk.DiskTags{}, err
	}
	// An earlier listing will not do, as the manager reads just before a change to see whether a tag is still ours.
	found, err := p.tagReads.Find(ctx, "", id, time.Time{})
	return pluginsdk.DiskTags{ID: id, Tags: found.metadata}, err
}

// UpdateTags implements [pluginsdk.VolumeTagger]. It never updates the volume itself, which would drop every key that
// the request leaves out.
func (p *Provider) UpdateTags(ctx context.Context, pv *v1.PersistentVolume, update pluginsdk.TagUpdate) error {
	id, err := cinderVolumeID(pv)
	if err != nil {
		return err
	}
	return p.tagWrites.Do(ctx, "", func() error {
		if len(update.Remove) > 0 {
			if err := p.cinder.removeMetadata(ctx, id, update.Remove); err != nil {
				return err
			}
		}
		if len(update.Set) == 0 {
			return nil
		}
		_, err := p.cinder.sendMetadata(ctx, http.MethodPost, id, "", &gophercloud.RequestOpts{
			JSONBody: metadataBody{update.Set},
		})
		return err
	})
}

type metadataBody struct {
	Metadata map[string]string `json:"metadata"`
}

// sendMetadata makes a request about a volume's metadata, or with a key about one item of it.
func (c *cinder) sendMetadata(
	ctx context.Context, method, id, key string, options *gophercloud.RequestOpts,
) (http.Header, error) {
	client, err := c.client.Get(ctx)
	if err != nil {
		return nil, err
	}
	target := client.ServiceURL("volumes", id, "metadata")
	if key != "" {
		target += "/" + url.PathEscape(key)
	}
	options.OkCodes = []int{http.StatusOK, http.StatusNoContent}
	//nolint:bodyclose // Request closes the body, unless it is asked to keep it.
	_, header, err := gophercloud.ParseResponse(client.Request(ctx, method, target, options))
	return header, c.classify(method+" of the metadata of volume "+id, err)
}

// removeMetadata removes each tag that has its value. Cinder has no such condition, so it reads the volume first.
func (c *cinder) removeMetadata(ctx context.Context, id string, tags map[string]string) error {
	current, err := c.Get(ctx, "", id)
	if err != nil {
		return err
	}
	undeleted := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		if value, isThere := current.metadata[key]; !isThere || value != tags[key] {
			continue
		}
		undeleted[key] = tags[key]
		// On MySQL, deleting a key also deletes those that differ from it only in case.
		hasVariant := slices.ContainsFunc(slices.Collect(maps.Keys(current.metadata)), func(other string) bool {
			return other != key && strings.EqualFold(other, key)
		})
		if hasVariant || isMistakenInURL(key) {
			continue
		}
		switch _, err := c.sendMetadata(ctx, http.MethodDelete, id, key, &gophercloud.RequestOpts{}); {
		case err == nil, pluginsdk.KindOf(err) == pluginsdk.NotFound:
			delete(undeleted, key)
		case strings.Contains(key, "/") && pluginsdk.KindOf(err) == pluginsdk.Unavailable:
			// Cinder finds no route for a key with a slash, however that is escaped.
		default:
			return err
		}
	}
	if len(undeleted) == 0 {
		return nil
	}
	return c.replaceMetadataWithout(ctx, id, undeleted)
}

// isMistakenInURL reports whether a URL with a key may lead to something else. Cinder takes an ending such as .json for
// the format of its response, so a request to delete owner.json would delete owner.
func isMistakenInURL(key string) bool {
	return strings.HasSuffix(key, ".json") || strings.HasSuffix(key, ".xml") || strings.Contains(key, "..") ||
		strings.HasPrefix(key, "/") || strings.HasSuffix(key, "/") || key == "."
}

// replaceMetadataWithout is for the keys that cannot be deleted one by one. Its etag protects the other keys.
func (c *cinder) replaceMetadataWithout(ctx context.Context, id string, tags map[string]string) error {
	var current metadataBody
	header, err := c.sendMetadata(ctx, http.MethodGet, id, "", &gophercloud.RequestOpts{
		JSONResponse: &current,
		MoreHeaders:  map[string]string{"OpenStack-API-Version": etagVersion},
	})
	if err != nil {
		return err
	}
	if header.Get("ETag") == "" {
		return errors.New("the tags cannot be removed safely, as Cinder has returned no etag for the metadata")
	}
	rest := pluginsdk.TagUpdate{Disk: pluginsdk.DiskTags{Tags: current.Metadata}, Remove: tags}.Result()
	_, err = c.sendMetadata(ctx, http.MethodPut, id, "", &gophercloud.RequestOpts{
		JSONBody:    metadataBody{rest},
		MoreHeaders: map[string]string{"OpenStack-API-Version": etagVersion, "If-Match": header.Get("ETag")},
	})
	return err
}
