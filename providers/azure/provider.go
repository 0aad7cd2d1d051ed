// Package azure lists and tags Azure managed disks, and looks up their zone and region. It depends on the Resource
// Manager API and the plugin SDK, and must not know about the manager.
package azure

import (
	"context"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/batch"
)

const driver = "disk.csi.azure.com"

// Info describes the provider.
func Info() pluginsdk.Info {
	return pluginsdk.Info{
		Name:   "azure",
		Claims: pluginsdk.Claims{CSIDrivers: []string{driver}, InTreeSources: []string{"azureDisk"}},
	}
}

// Provider is a PVLabeler, a VolumeLister and a VolumeTagger. Its zero value is ready to be configured.
type Provider struct {
	settings settings
	api      *resourceManager
	// Tags are read apart from zones, so that their backlog or their backoff delays no zone.
	zoneReads, tagReads *batch.Finder[disk]
	tagWrites           *batch.Limiter

	// transport replaces the default one in tests.
	transport policy.Transporter
}

var (
	_ pluginsdk.PVLabeler    = (*Provider)(nil)
	_ pluginsdk.VolumeLister = (*Provider)(nil)
	_ pluginsdk.VolumeTagger = (*Provider)(nil)
)

// Configure implements [pluginsdk.Configurer].
func (p *Provider) Configure(_ context.Context, config pluginsdk.Config) (err error) {
	if p.settings, err = loadSettings(config); err != nil {
		return err
	}
	if p.api, err = newResourceManager(p.settings, p.transport); err != nil {
		return err
	}
	// A subscription's reads refill at 25 a second and its writes at 10. The cluster's own controllers need them too.
	quota := batch.QuotaFunc(subscriptionOf)
	p.zoneReads = batch.NewFinder(batch.Options{RequestsPerSecond: 8, Burst: 40, Quota: quota}, p.api)
	p.tagReads = batch.NewFinder(batch.Options{RequestsPerSecond: 4, Burst: 40, Quota: quota}, p.api)
	p.tagWrites = batch.NewLimiter(4, 40)
	return nil
}

// GetLabelsForVolume implements [pluginsdk.PVLabeler].
func (p *Provider) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	ref, err := parseVolume(pv)
	if ref == nil {
		return nil, err
	}
	found, err := p.zoneReads.Find(ctx, ref.scope(), ref.id(), pv.CreationTimestamp.Time)
	if err != nil {
		return nil, err
	}
	if found.region == "" {
		return nil, pluginsdk.Errorf(pluginsdk.Unavailable, "Azure returned no location for the disk %s", ref.name)
	}
	labels := map[string]string{v1.LabelTopologyRegion: found.region}
	// Each subscription has its own numbers for the same zones.
	if found.Zone != "" && strings.EqualFold(ref.subscription, p.settings.Subscription) {
		labels[v1.LabelTopologyZone] = found.Zone
	}
	return labels, nil
}
