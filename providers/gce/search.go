package gce

import (
	"context"
	"net/http"
	"path"
	"slices"
	"strings"

	"cloud.google.com/go/compute/apiv1/computepb"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/batch"
)

const (
	// pageSize is the most disks that Compute Engine returns at once, so a larger batch would save no request.
	pageSize = 500

	filterPrefix = `name eq "(`
	filterSuffix = `)"`
	// maxNamesLength is the room for names in a filter, which Compute Engine limits to 4,096 characters.
	maxNamesLength = 4096 - len(filterPrefix) - len(filterSuffix)
)

// unknownLocation stands in for an unreachable zone or region that the response does not name. It may be any of them.
const unknownLocation = "some zones"

type disk struct {
	project, name string
	// zone is empty for a regional disk.
	zone, region string
	// zones has the zone of a zonal disk, or the sorted replica zones of a regional disk.
	zones []string
	// customerKey is true if the disk is encrypted with a customer-managed key.
	customerKey bool
	labels      map[string]string
	// fingerprint changes with the labels.
	fingerprint string
}

// newDisk reads an item of an aggregated list. scope is "zones/ZONE" or "regions/REGION".
func newDisk(project, likelyRegion, scope string, item *computepb.Disk) disk {
	d := disk{
		project:     project,
		name:        item.GetName(),
		customerKey: item.GetDiskEncryptionKey().GetKmsKeyName() != "",
		labels:      item.GetLabels(),
		fingerprint: item.GetLabelFingerprint(),
	}
	if strings.HasPrefix(scope, "regions/") {
		d.region = path.Base(scope)
		for _, zone := range item.GetReplicaZones() {
			d.zones = append(d.zones, path.Base(zone))
		}
		slices.Sort(d.zones)
	} else {
		d.zone = path.Base(scope)
		d.zones = []string{d.zone}
		d.region = regionOf(d.zone, likelyRegion)
	}
	return d
}

// id returns the disk's canonical ID, which is its complete volume handle.
func (d disk) id() string { return "projects/" + d.project + "/" + d.String() }

func (d disk) String() string {
	if d.zone == "" {
		return "regions/" + d.region + "/disks/" + d.name
	}
	return "zones/" + d.zone + "/disks/" + d.name
}

// searchResult holds the disks of one project that have one of the requested names.
type searchResult struct {
	disks map[string][]disk
	// unreachable lists the zones and regions that did not respond. During an outage there, the list request still
	// succeeds and simply leaves out their disks.
	unreachable []string
}

func (p *Provider) searchDisks(ctx context.Context, project string, names []string) (*searchResult, error) {
	c, err := p.clients.Get(ctx)
	if err != nil {
		return nil, err
	}
	pages := c.disks.AggregatedList(ctx, &computepb.AggregatedListDisksRequest{
		Project: project,
		Filter:  new(filterPrefix + strings.Join(names, "|") + filterSuffix),
	})
	result := &searchResult{disks: map[string][]disk{}}
	// Fetch the pages directly. The iterator's Next skips a page with no items, and would lose the unreachable
	// locations that such a page reports.
	for token := ""; ; {
		_, token, err = pages.InternalFetch(pageSize, token)
		if err != nil {
			classified := classifyError("compute.disks.list in project "+project, err)
			if hasStatus(err, http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong,
				http.StatusRequestHeaderFieldsTooLarge) {
				return nil, batch.Split(classified)
			}
			return nil, classified
		}
		result.addPage(project, p.region.Peek(), pages.Response.(*computepb.DiskAggregatedList))
		if token == "" {
			return result, nil
		}
	}
}

func (s *searchResult) addPage(project, likelyRegion string, page *computepb.DiskAggregatedList) {
	s.unreachable = append(s.unreachable, unreachableLocations(page)...)
	for scope, list := range page.GetItems() {
		for _, item := range list.GetDisks() {
			d := newDisk(project, likelyRegion, scope, item)
			s.disks[d.name] = append(s.disks[d.name], d)
		}
	}
}

// unreachableLocations returns the zones and regions whose disks a page says are missing from the list.
func unreachableLocations(page *computepb.DiskAggregatedList) (locations []string) {
	for _, resource := range page.GetUnreachables() {
		locations = append(locations, locationOf(resource))
	}
	for scope, list := range page.GetItems() {
		if meansUnreachable(list.GetWarning()) {
			locations = append(locations, locationOf(scope))
		}
	}
	if meansUnreachable(page.GetWarning()) && len(locations) == 0 {
		return []string{unknownLocation}
	}
	return locations
}

// meansUnreachable reports whether a warning means that disks may be missing from the response.
func meansUnreachable(warning *computepb.Warning) bool {
	return warning != nil && warning.GetCode() != computepb.Warning_NO_RESULTS_ON_PAGE.String()
}

// locationOf returns the zone or region in the name or URL of an aggregated list's scope.
func locationOf(resource string) string {
	segments := strings.Split(resource, "/")
	location := segments[0]
	i := slices.IndexFunc(segments, func(s string) bool { return s == "zones" || s == "regions" })
	if i >= 0 && i+1 < len(segments) {
		location = segments[i+1]
	}
	if !locationPattern.MatchString(location) {
		return unknownLocation
	}
	return location
}

// pick returns the disk that ref identifies. It fails if there are several or none, and if the answer could depend on
// an unreachable location.
func (s *searchResult) pick(ref diskRef) (disk, error) {
	var matches, elsewhere []disk
	for _, d := range s.disks[ref.name] {
		if ref.matches(d) {
			matches = append(matches, d)
		} else {
			elsewhere = append(elsewhere, d)
		}
	}
	location := "region " + ref.region
	if ref.zone != "" {
		location = "zone " + ref.zone
	}
	// A name is unique among the disks of one zone, and among the regional disks of one region.
	nameIsUnique := ref.zone != "" || !ref.zonal
	unreachable := slices.IndexFunc(s.unreachable, ref.mayBeIn)
	switch {
	case len(matches) > 1:
		return disk{}, invalidVolumef("the disk name %s is ambiguous: it matches %s; "+
			"add a zone label to an in-tree volume, or use a complete volume handle", ref.name, listDisks(matches))
	case len(matches) == 1 && (nameIsUnique || unreachable < 0):
		return matches[0], nil
	case unreachable >= 0:
		return disk{}, pluginsdk.Errorf(pluginsdk.Unavailable,
			"the search for disk %s in %s is incomplete: %s did not respond",
			ref.name, location, s.unreachable[unreachable])
	case len(elsewhere) > 0:
		return disk{}, pluginsdk.Errorf(pluginsdk.NotFound,
			"project %s has no disk %s that the driver would attach in %s, but it does have %s",
			ref.project, ref.name, location, listDisks(elsewhere))
	}
	return disk{}, pluginsdk.Errorf(pluginsdk.NotFound,
		"project %s has no disk %s in %s", ref.project, ref.name, location)
}

// matches reports whether a disk has the location and the kind that ref asks for.
func (ref diskRef) matches(d disk) bool {
	switch {
	case ref.zone != "":
		return d.zone == ref.zone
	case d.region != ref.region:
		return false
	case d.zone != "":
		return ref.zonal
	}
	return ref.regional
}

// mayBeIn reports whether a zone or region could hold a disk that matches ref.
func (ref diskRef) mayBeIn(location string) bool {
	switch {
	case location == unknownLocation:
		return true
	case ref.zone != "":
		return location == ref.zone || strings.HasPrefix(ref.zone, location+"-")
	}
	return location == ref.region || ref.zonal && strings.HasPrefix(location, ref.region+"-")
}

func listDisks(disks []disk) string {
	names := make([]string, len(disks))
	for i, d := range disks {
		names[i] = d.String()
	}
	slices.Sort(names)
	return strings.Join(names, " and ")
}
