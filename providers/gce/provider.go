// Package gce lists and labels Compute Engine persistent disks, looks up their zones and region, and rotates their
// encryption keys. It depends on the Compute API and the plugin SDK, and must not know about the manager.
package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/metadata"
	"google.golang.org/api/option"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/batch"
)

const (
	driver         = "pd.csi.storage.gke.io"
	requestTimeout = 20 * time.Second
	// authTimeout bounds a request for a token or for instance metadata. It leaves time to report why a lookup failed.
	authTimeout = 10 * time.Second
)

// Info describes the provider.
func Info() pluginsdk.Info {
	return pluginsdk.Info{
		Name: "gce",
		Claims: pluginsdk.Claims{
			CSIDrivers:    []string{driver},
			InTreeSources: []string{"gcePersistentDisk"},
		},
	}
}

// Provider is a PVLabeler, a KeyRotator, a VolumeLister and a VolumeTagger. Its zero value is ready to be configured.
type Provider struct {
	// Tags are read apart from zones, so that their backlog or their backoff delays no zone.
	searches, tagReads *batch.Batcher[*searchResult]
	labelWrites        *batch.Limiter
	// The clients and the default project and region are loaded on first use, because the metadata server may be
	// unreachable at startup.
	clients         *batch.Lazy[*clients]
	project, region *batch.Lazy[string]

	// Tests set these before Configure, to replace the instance's metadata server and authTimeout.
	metadata    *metadata.Client
	authTimeout time.Duration
}

type clients struct {
	disks       *compute.DisksClient
	regionDisks *compute.RegionDisksClient
}

// Configure implements [pluginsdk.Configurer].
func (p *Provider) Configure(_ context.Context, config pluginsdk.Config) error {
	var settings struct {
		Project  string             `json:"project"`
		Region   string             `json:"region"`
		Endpoint pluginsdk.Endpoint `json:"endpoint"`
	}
	if err := config.Decode(&settings); err != nil {
		return err
	}
	if settings.Project != "" && !projectPattern.MatchString(settings.Project) {
		return fmt.Errorf("config: project: %q is not a valid project ID", settings.Project)
	}
	if settings.Region != "" && !isRegionName(settings.Region) {
		return fmt.Errorf("config: region: %q is not a valid region name, such as europe-west1", settings.Region)
	}
	p.metadata = cmp.Or(p.metadata, metadata.NewClient(nil))
	p.authTimeout = cmp.Or(p.authTimeout, authTimeout)
	p.project = batch.NewLazy(settings.Project, func(ctx context.Context) (string, error) {
		return p.defaultFromMetadata(ctx, "project", "project/project-id", strings.TrimSpace)
	})
	p.region = batch.NewLazy(settings.Region, func(ctx context.Context) (string, error) {
		return p.defaultFromMetadata(ctx, "region", "instance/zone", func(zone string) string {
			return regionOf(path.Base(zone), "")
		})
	})
	p.clients = batch.NewLazy(nil, func(ctx context.Context) (*clients, error) {
		return p.connect(context.WithoutCancel(ctx), settings.Endpoint)
	})
	p.searches = batch.New(batch.Options{MaxKeys: pageSize, MaxBytes: maxNamesLength}, p.searchDisks)
	tagReads := batch.Options{MaxKeys: pageSize, MaxBytes: maxNamesLength, RequestsPerSecond: 4, Burst: 20}
	p.tagReads = batch.New(tagReads, p.searchDisks)
	p.labelWrites = batch.NewLimiter(10, 50)
	return nil
}

// isRegionName tells a region from a zone by the last character, which is a digit in a region's name.
func isRegionName(name string) bool {
	return locationPattern.MatchString(name) && strings.ContainsAny(name[len(name)-1:], "0123456789")
}

// defaultFromMetadata reads the default for an unset configuration key from the instance metadata.
func (p *Provider) defaultFromMetadata(
	ctx context.Context, key, entry string, parse func(string) string,
) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, p.authTimeout)
	defer cancel()
	text, err := p.metadata.GetWithContext(ctx, entry)
	value := parse(text)
	if err == nil && value == "" {
		err = fmt.Errorf("%s is %.100q", entry, text)
	}
	if err != nil {
		return "", pluginsdk.Errorf(pluginsdk.Unavailable,
			"the provider's config has no %s, and reading it from the instance metadata failed: %w", key, err)
	}
	return value, nil
}

func (p *Provider) connect(ctx context.Context, endpoint pluginsdk.Endpoint) (*clients, error) {
	client, err := p.authenticatedClient(ctx)
	if err != nil {
		return nil, pluginsdk.Errorf(pluginsdk.PermissionDenied, "no Google Cloud credentials: %w", err)
	}
	// The Google SDK does not pass the context on to list requests, so only this timeout can end one that hangs.
	client.Timeout = requestTimeout
	options := []option.ClientOption{option.WithHTTPClient(client)}
	if endpoint != "" {
		options = append(options, option.WithEndpoint(string(endpoint)))
	}
	disks, err := compute.NewDisksRESTClient(ctx, options...)
	regionDisks, regionErr := compute.NewRegionDisksRESTClient(ctx, options...)
	if err := cmp.Or(err, regionErr); err != nil {
		return nil, fmt.Errorf("creating the Compute Engine clients: %w", err)
	}
	// The manager already retries. The clients' own retries would last ten minutes, and raise the request rate during
	// an outage.
	*disks.CallOptions = compute.DisksCallOptions{}
	*regionDisks.CallOptions = compute.RegionDisksCallOptions{}
	return &clients{disks: disks, regionDisks: regionDisks}, nil
}

// GetLabelsForVolume implements [pluginsdk.PVLabeler].
func (p *Provider) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	ref, err := parseVolume(pv)
	if ref == nil {
		return nil, err
	}
	found, err := p.findDisk(ctx, p.searches, *ref)
	if err != nil {
		return nil, err
	}
	if found.zone == "" && len(found.zones) < 2 {
		return nil, pluginsdk.Errorf(pluginsdk.Unavailable,
			"Compute Engine returned fewer than two zones for the regional disk %s", found)
	}
	return map[string]string{
		v1.LabelTopologyZone:   strings.Join(found.zones, "__"),
		v1.LabelTopologyRegion: found.region,
	}, nil
}

// findSingleDisk is for a call that changes a disk, and so cannot pass over a volume that is not exactly one.
func (p *Provider) findSingleDisk(
	ctx context.Context, searches *batch.Batcher[*searchResult], pv *v1.PersistentVolume,
) (disk, error) {
	ref, err := parseVolume(pv)
	if err != nil {
		return disk{}, err
	}
	if ref == nil {
		return disk{}, pluginsdk.Errorf(pluginsdk.Unsupported, "volume %s is not a single persistent disk", pv.Name)
	}
	return p.findDisk(ctx, searches, *ref)
}

// findDisk looks up the disk that ref identifies. It loads only the defaults that ref needs, so a complete volume
// handle works without any configuration.
func (p *Provider) findDisk(ctx context.Context, searches *batch.Batcher[*searchResult], ref diskRef) (disk, error) {
	var projectErr, regionErr error
	if ref.project == "" {
		ref.project, projectErr = p.project.Get(ctx)
	}
	if ref.replicaZone != "" {
		ref.region = regionOf(ref.replicaZone, p.region.Peek())
	}
	if ref.zone == "" && ref.region == "" {
		ref.region, regionErr = p.region.Get(ctx)
	}
	if err := errors.Join(projectErr, regionErr); err != nil {
		return disk{}, err
	}
	result, err := searches.Do(ctx, ref.project, ref.name)
	if err != nil {
		return disk{}, err
	}
	return result.pick(ref)
}
