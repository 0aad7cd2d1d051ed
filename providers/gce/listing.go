package gce

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// ListScopes implements [pluginsdk.VolumeLister]. The only scope is the configured project, with all its regions.
func (p *Provider) ListScopes(ctx context.Context) ([]string, error) {
	project, err := p.project.Get(ctx)
	if err != nil {
		return nil, err
	}
	if isNumber(project) {
		// Volume handles have the ID, so none of them would match a listed disk.
		return nil, fmt.Errorf("config: project: %s is a project number, but listing disks needs the ID", project)
	}
	return []string{project}, nil
}

// ListVolumes implements [pluginsdk.VolumeLister].
func (p *Provider) ListVolumes(ctx context.Context, project, pageToken string) (pluginsdk.DiskPage, error) {
	c, err := p.clients.Get(ctx)
	if err != nil {
		return pluginsdk.DiskPage{}, err
	}
	call := "compute.disks.list in project " + project
	pages := c.disks.AggregatedList(ctx, &computepb.AggregatedListDisksRequest{Project: project})
	// The Google SDK ignores the context here. An abandoned request ends at requestTimeout.
	fetched := make(chan error, 1)
	go func() {
		_, _, err := pages.InternalFetch(pageSize, pageToken)
		fetched <- err
	}()
	select {
	case <-ctx.Done():
		return pluginsdk.DiskPage{}, ctx.Err()
	case err := <-fetched:
		if err != nil {
			return pluginsdk.DiskPage{}, classifyError(call, err)
		}
	}
	response := pages.Response.(*computepb.DiskAggregatedList)
	if unreachable := unreachableLocations(response); len(unreachable) > 0 {
		slices.Sort(unreachable)
		return pluginsdk.DiskPage{}, pluginsdk.Errorf(pluginsdk.Unavailable,
			"%s: %s did not respond", call, strings.Join(slices.Compact(unreachable), ", "))
	}
	page := pluginsdk.DiskPage{NextPageToken: response.GetNextPageToken()}
	for scope, list := range response.GetItems() {
		for _, item := range list.GetDisks() {
			page.Disks = append(page.Disks, describeDisk(newDisk(project, "", scope, item), item))
		}
	}
	return page, nil
}

func describeDisk(d disk, item *computepb.Disk) pluginsdk.Disk {
	// The driver writes its tags into the description as JSON, and a sentence if it has none.
	var tags map[string]string
	description := item.GetDescription()
	_ = json.Unmarshal([]byte(description), &tags)
	// A time that is absent is left unknown.
	created, _ := time.Parse(time.RFC3339, item.GetCreationTimestamp())
	detached, _ := time.Parse(time.RFC3339, item.GetLastDetachTimestamp())
	// The target of an asynchronous replication is in use, although it cannot be attached.
	inUse := len(item.GetUsers()) > 0 || item.GetAsyncPrimaryDisk() != nil
	described := pluginsdk.Disk{
		ID:           d.id(),
		Zone:         strings.Join(d.zones, "__"),
		SizeBytes:    item.GetSizeGb() << 30,
		Created:      created,
		LastDetached: detached,
		Unused:       item.GetStatus() == computepb.Disk_READY.String() && !inUse,
		PV:           tags["kubernetes.io/created-for/pv/name"],
		Namespace:    tags["kubernetes.io/created-for/pvc/namespace"],
		PVC:          tags["kubernetes.io/created-for/pvc/name"],
		Cluster:      item.GetLabels()["goog-k8s-cluster-name"],
	}
	// The cluster's label is not enough: GKE puts it on the boot disks of nodes too.
	tagged := cmp.Or(described.PV, described.Namespace, described.PVC, tags["storage.gke.io/created-by"]) != ""
	described.CreatedByKubernetes = tagged || strings.HasSuffix(description, " created by GCE-PD CSI Driver")
	return described
}
