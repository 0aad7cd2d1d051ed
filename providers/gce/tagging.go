package gce

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"unicode"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const (
	maxLabels      = 64
	maxLabelLength = 63
)

var repeatedSeparator = regexp.MustCompile(`(-)-+|(_)_+`)

// ConvertTag implements [pluginsdk.VolumeTagger]. It gives the same labels as k8s-pvc-tagger, so that moving from that
// leaves no second set.
func (*Provider) ConvertTag(tag pluginsdk.Tag) (pluginsdk.Tag, error) {
	key := replaceCharacters(tag.Key)
	if key != "" && !unicode.IsLetter([]rune(key)[0]) {
		key = "k" + key
	}
	converted := pluginsdk.Tag{Key: shorten(key), Value: shorten(replaceCharacters(tag.Value))}
	rules := pluginsdk.TagRules{Reserved: []string{
		"goog-*",
		// The driver's.
		"volume-publish-status-gke-io", "cluster-id-gke-io", "storage-gke-io*",
		// Kubernetes, OpenShift, kOps and Cluster API find their disks by these, also to delete them with the cluster.
		"kubernetes-io*", "k8s-io-*", "capg-cluster-*",
	}}
	return converted, rules.Check(converted)
}

// replaceCharacters leaves only the characters that a label may have.
func replaceCharacters(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '/', r == '_':
			return '_'
		case strings.ContainsRune("-. :,;=+", r):
			return '-'
		case unicode.IsLetter(r), unicode.IsDigit(r):
			return unicode.ToLower(r)
		}
		return -1
	}, text)
}

func shorten(text string) string {
	text = repeatedSeparator.ReplaceAllString(text, "$1$2")
	return strings.TrimRight(fmt.Sprintf("%.*s", maxLabelLength, text), "-_")
}

// GetTags implements [pluginsdk.VolumeTagger].
func (p *Provider) GetTags(ctx context.Context, pv *v1.PersistentVolume) (pluginsdk.DiskTags, error) {
	found, err := p.findSingleDisk(ctx, p.tagReads, pv)
	if err != nil {
		return pluginsdk.DiskTags{}, err
	}
	return pluginsdk.DiskTags{ID: found.id(), Tags: found.labels, MaxTags: maxLabels, Version: found.fingerprint}, nil
}

// UpdateTags implements [pluginsdk.VolumeTagger]. Compute Engine replaces all of a disk's labels at once, and refuses
// that if they have changed since they were read.
func (p *Provider) UpdateTags(ctx context.Context, _ *v1.PersistentVolume, update pluginsdk.TagUpdate) error {
	ref, _ := parseHandle(update.Disk.ID)
	if ref == nil || update.Disk.Version == "" {
		return fmt.Errorf("%.200q is not a disk with a label fingerprint", update.Disk.ID)
	}
	c, err := p.clients.Get(ctx)
	if err != nil {
		return err
	}
	return p.labelWrites.Do(ctx, ref.project, func() error { return c.updateLabels(ctx, *ref, update) })
}

func (c *clients) updateLabels(ctx context.Context, ref diskRef, update pluginsdk.TagUpdate) error {
	operation, err := c.setLabels(ctx, ref, update.Result(), update.Disk.Version)
	if err == nil {
		err = waitUntilDone(ctx, operation)
	}
	call := "compute.disks.setLabels of " + update.Disk.ID
	if err != nil {
		return classifyError(call, err)
	}
	if failure := failureOf(operation.Proto()); failure != "" {
		kind := pluginsdk.Unavailable
		if operation.Proto().GetHttpErrorStatusCode() == http.StatusForbidden {
			kind = pluginsdk.PermissionDenied
		}
		return pluginsdk.Errorf(kind, "%s: %s", call, failure)
	}
	return nil
}

func (c *clients) setLabels(
	ctx context.Context, ref diskRef, labels map[string]string, fingerprint string,
) (*compute.Operation, error) {
	if ref.zonal {
		return c.disks.SetLabels(ctx, &computepb.SetLabelsDiskRequest{
			Project:  ref.project,
			Zone:     ref.zone,
			Resource: ref.name,
			ZoneSetLabelsRequestResource: &computepb.ZoneSetLabelsRequest{
				Labels:           labels,
				LabelFingerprint: &fingerprint,
			},
		})
	}
	return c.regionDisks.SetLabels(ctx, &computepb.SetLabelsRegionDiskRequest{
		Project:  ref.project,
		Region:   ref.region,
		Resource: ref.name,
		RegionSetLabelsRequestResource: &computepb.RegionSetLabelsRequest{
			Labels:           labels,
			LabelFingerprint: &fingerprint,
		},
	})
}
