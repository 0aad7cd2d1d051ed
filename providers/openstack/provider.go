// Package openstack lists and tags Cinder volumes, and looks up their zone and region. It depends on the APIs of
// Keystone and Cinder and on the plugin SDK, and must not know about the manager.
package openstack

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/batch"
)

const driver = "cinder.csi.openstack.org"

var (
	uuidAnywhere = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	notInLabels  = regexp.MustCompile(`[^-\w.]+`)
)

// Info describes the provider.
func Info() pluginsdk.Info {
	return pluginsdk.Info{
		Name:   "openstack",
		Claims: pluginsdk.Claims{CSIDrivers: []string{driver}, InTreeSources: []string{"cinder"}},
		// Nodes have the zones of Nova, and volumes those of Cinder.
		SeparateZones: true,
	}
}

// Provider is a PVLabeler, a VolumeLister and a VolumeTagger. Its zero value is ready to be configured.
type Provider struct {
	account account
	cinder  *cinder
	// Tags are read apart from zones, so that their backlog or their backoff delays no zone.
	zoneReads, tagReads *batch.Finder[volume]
	tagWrites           *batch.Limiter
}

var (
	_ pluginsdk.PVLabeler    = (*Provider)(nil)
	_ pluginsdk.VolumeLister = (*Provider)(nil)
	_ pluginsdk.VolumeTagger = (*Provider)(nil)
)

// Configure implements [pluginsdk.Configurer].
func (p *Provider) Configure(_ context.Context, config pluginsdk.Config) (err error) {
	if p.account, err = loadAccount(config); err != nil {
		return err
	}
	p.cinder = newCinder(p.account)
	p.zoneReads = batch.NewFinder(batch.Options{Timeout: requestTimeout}, p.cinder)
	p.tagReads = batch.NewFinder(batch.Options{RequestsPerSecond: 4, Timeout: requestTimeout}, p.cinder)
	p.tagWrites = batch.NewLimiter(4, 40)
	return nil
}

// handleOf returns a PV's volume ID as it was written.
func handleOf(pv *v1.PersistentVolume) (handle string, onCinder bool) {
	switch source := pv.Spec.PersistentVolumeSource; {
	case source.Cinder != nil:
		return source.Cinder.VolumeID, true
	case source.CSI != nil && source.CSI.Driver == driver:
		return source.CSI.VolumeHandle, true
	}
	return "", false
}

// volumeID returns a PV's volume ID, which is safe to use in a URL. It returns "" for a PV that is not on Cinder.
func volumeID(pv *v1.PersistentVolume) (string, error) {
	handle, onCinder := handleOf(pv)
	if !onCinder {
		return "", nil
	}
	if id := strings.ToLower(handle); id != "" && uuidAnywhere.FindString(id) == id {
		return id, nil
	}
	return "", pluginsdk.Errorf(pluginsdk.InvalidVolume,
		"%.100q is not a valid Cinder volume ID: it must be a UUID", handle)
}

// GetLabelsForVolume implements [pluginsdk.PVLabeler].
func (p *Provider) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	id, err := volumeID(pv)
	if id == "" {
		return nil, err
	}
	found, err := p.zoneReads.Find(ctx, "", id, pv.CreationTimestamp.Time)
	if err != nil {
		return nil, err
	}
	labels := map[string]string{}
	if region := asLabel(p.account.endpoint.Region); region != "" {
		labels[v1.LabelTopologyRegion] = region
	}
	// Kubernetes would take a name with __ for a list of zones.
	if zone := asLabel(found.Zone); zone != "" && !strings.Contains(zone, "__") && !p.account.ignoreVolumeAZ {
		labels[v1.LabelTopologyZone] = zone
	}
	return labels, nil
}

// asLabel spells a name as OpenStack's cloud-controller-manager does on a Node.
func asLabel(name string) string {
	label := strings.Trim(notInLabels.ReplaceAllString(name, "-"), "-_.")
	return strings.TrimRight(fmt.Sprintf("%.63s", label), "-_.")
}
