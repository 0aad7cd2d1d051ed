// Package gce says where Compute Engine's persistent disks are, and rotates their keys. It knows the Compute API and the
// SDK for providers, and nothing of the manager.
package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/metadata"
	"google.golang.org/api/option"
	httptransport "google.golang.org/api/transport/http"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/batch"
)

const (
	driver         = "pd.csi.storage.gke.io"
	requestTimeout = 20 * time.Second
)

// Info describes the provider.
func Info() pluginsdk.Info {
	return pluginsdk.Info{Name: "gce", Claims: pluginsdk.Claims{CSIDrivers: []string{driver}, InTreeSources: []string{"gcePersistentDisk"}}}
}

// Provider is a PVLabeler and a KeyRotator. Its zero value is ready to be configured.
type Provider struct {
	searches *batch.Batcher[*search]
	// clients and the defaults are found at their first use, as the metadata server may be unreachable at the start.
	clients         lazy[*clients]
	project, region lazy[string]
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
	if settings.Project != "" && !projectName.MatchString(settings.Project) {
		return fmt.Errorf("config: project: %q is no project's ID", settings.Project)
	}
	if region := settings.Region; region != "" && (!locationName.MatchString(region) || !strings.ContainsAny(region[len(region)-1:], "0123456789")) {
		return fmt.Errorf("config: region: %q is no region's name, such as europe-west1", region)
	}
	p.project.value, p.region.value = settings.Project, settings.Region
	p.project.find = fromInstance("project", metadata.ProjectIDWithContext)
	p.region.find = fromInstance("region", func(ctx context.Context) (string, error) {
		zone, err := metadata.ZoneWithContext(ctx)
		return regionOf(zone, ""), err
	})
	p.clients.find = func(ctx context.Context) (*clients, error) {
		return connect(context.WithoutCancel(ctx), settings.Endpoint)
	}
	p.searches = batch.New(batch.Options{}, p.search)
	return nil
}

func fromInstance(key string, fromMetadata func(context.Context) (string, error)) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		value, err := fromMetadata(ctx)
		if err != nil {
			return "", pluginsdk.Errorf(pluginsdk.Unavailable, "the provider's config has no %s, and the instance's metadata gave none: %w", key, err)
		}
		return value, nil
	}
}

func connect(ctx context.Context, endpoint pluginsdk.Endpoint) (*clients, error) {
	client, _, err := httptransport.NewClient(ctx, option.WithScopes(compute.DefaultAuthScopes()...))
	if err != nil {
		return nil, pluginsdk.Errorf(pluginsdk.PermissionDenied, "no Google Cloud credentials: %w", err)
	}
	// The SDK does not tie a list's request to its context, so this alone ends one that hangs.
	client.Timeout = requestTimeout
	options := []option.ClientOption{option.WithHTTPClient(client)}
	if endpoint != "" {
		options = append(options, option.WithEndpoint(string(endpoint)))
	}
	disks, err := compute.NewDisksRESTClient(ctx, options...)
	regionDisks, regionErr := compute.NewRegionDisksRESTClient(ctx, options...)
	if err := cmp.Or(err, regionErr); err != nil {
		return nil, fmt.Errorf("making the Compute Engine clients: %w", err)
	}
	// The manager retries. The client's own retries would go on for ten minutes, and raise the rate in an outage.
	*disks.CallOptions, *regionDisks.CallOptions = compute.DisksCallOptions{}, compute.RegionDisksCallOptions{}
	return &clients{disks: disks, regionDisks: regionDisks}, nil
}

// GetLabelsForVolume implements [pluginsdk.PVLabeler].
func (p *Provider) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	ref, err := parseVolume(pv)
	if ref == nil {
		return nil, err
	}
	found, err := p.find(ctx, *ref)
	if err != nil {
		return nil, err
	}
	if len(found.zones) == 0 {
		return nil, pluginsdk.Errorf(pluginsdk.Unavailable, "Compute Engine gave no zones for disk %s", found)
	}
	return map[string]string{v1.LabelTopologyZone: strings.Join(found.zones, "__"), v1.LabelTopologyRegion: found.region}, nil
}

// find fills in the defaults that a reference needs, and no others: a full handle works with no configuration.
func (p *Provider) find(ctx context.Context, ref diskRef) (disk, error) {
	var projectErr, regionErr error
	if ref.project == "" {
		ref.project, projectErr = p.project.get(ctx)
	}
	if ref.replicaZone != "" {
		ref.region = regionOf(ref.replicaZone, p.region.peek())
	}
	if ref.zone == "" && ref.region == "" {
		ref.region, regionErr = p.region.get(ctx)
	}
	if err := errors.Join(projectErr, regionErr); err != nil {
		return disk{}, err
	}
	result, err := p.searches.Do(ctx, ref.project, ref.name)
	if err != nil {
		return disk{}, err
	}
	return result.pick(ref)
}
