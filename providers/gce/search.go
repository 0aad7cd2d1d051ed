package gce

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"
	"google.golang.org/api/googleapi"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// everywhere stands for a gap whose place the answer does not name.
const everywhere = "some zones"

type disk struct {
	project, name string
	// zone is empty for a regional disk.
	zone, region string
	zones        []string
	customerKey  bool
}

func (d disk) String() string {
	if d.zone == "" {
		return "regions/" + d.region + "/disks/" + d.name
	}
	return "zones/" + d.zone + "/disks/" + d.name
}

// search is one project's answer about some names.
type search struct {
	disks map[string][]disk
	// gaps are the zones and regions that did not answer. An outage there looks like success with no disks.
	gaps []string
}

func (p *Provider) search(ctx context.Context, project string, names []string) (*search, error) {
	c, err := p.clients.get(ctx)
	if err != nil {
		return nil, err
	}
	const pageSize = 500
	pages := c.disks.AggregatedList(ctx, &computepb.AggregatedListDisksRequest{
		Project: project,
		Filter:  new(`name eq "(` + strings.Join(names, "|") + `)"`),
	})
	result := &search{disks: map[string][]disk{}}
	// The iterator's Next would pass over a page with no items, and with it that page's unreachables.
	for token := ""; ; {
		if _, token, err = pages.InternalFetch(pageSize, token); err != nil {
			return nil, classify("compute.disks.list in project "+project, err)
		}
		result.add(project, p.region.peek(), pages.Response.(*computepb.DiskAggregatedList))
		if token == "" {
			return result, nil
		}
	}
}

func (s *search) add(project, likelyRegion string, page *computepb.DiskAggregatedList) {
	gapsBefore := len(s.gaps)
	for _, place := range page.GetUnreachables() {
		s.gaps = append(s.gaps, placeIn(place))
	}
	for scope, list := range page.GetItems() {
		if isGap(list.GetWarning()) {
			s.gaps = append(s.gaps, placeIn(scope))
		}
		for _, item := range list.GetDisks() {
			d := disk{project: project, name: item.GetName(), customerKey: item.GetDiskEncryptionKey().GetKmsKeyName() != ""}
			if strings.HasPrefix(scope, "regions/") {
				d.region = path.Base(scope)
				for _, zone := range item.GetReplicaZones() {
					d.zones = append(d.zones, path.Base(zone))
				}
				slices.Sort(d.zones)
			} else {
				d.zone = path.Base(scope)
				d.region, d.zones = regionOf(d.zone, likelyRegion), []string{d.zone}
			}
			s.disks[d.name] = append(s.disks[d.name], d)
		}
	}
	if isGap(page.GetWarning()) && len(s.gaps) == gapsBefore {
		s.gaps = append(s.gaps, everywhere)
	}
}

func isGap(warning *computepb.Warning) bool {
	return warning != nil && warning.GetCode() != computepb.Warning_NO_RESULTS_ON_PAGE.String()
}

// placeIn returns the zone or region in a scope's name or URL.
func placeIn(resource string) string {
	segments := strings.Split(resource, "/")
	place := segments[0]
	if i := slices.IndexFunc(segments, func(s string) bool { return s == "zones" || s == "regions" }); i >= 0 && i+1 < len(segments) {
		place = segments[i+1]
	}
	if !locationName.MatchString(place) {
		return everywhere
	}
	return place
}

// pick returns the one disk that a reference can mean.
func (s *search) pick(ref diskRef) (disk, error) {
	var matches, elsewhere []disk
	for _, d := range s.disks[ref.name] {
		if ref.zone != "" && d.zone == ref.zone ||
			ref.zone == "" && d.region == ref.region && (ref.zonal && d.zone != "" || ref.regional && d.zone == "") {
			matches = append(matches, d)
		} else {
			elsewhere = append(elsewhere, d)
		}
	}
	place := "region " + ref.region
	if ref.zone != "" {
		place = "zone " + ref.zone
	}
	onePlace := ref.zone != "" || !ref.zonal
	gap := slices.IndexFunc(s.gaps, func(gap string) bool {
		if ref.zone != "" {
			return gap == everywhere || gap == ref.zone || strings.HasPrefix(ref.zone, gap+"-")
		}
		return gap == everywhere || gap == ref.region || ref.zonal && strings.HasPrefix(gap, ref.region+"-")
	})
	switch {
	case len(matches) > 1:
		return disk{}, invalid("the name %s is ambiguous: it is %s; a zone label on an in-tree volume, or a full handle, says which", ref.name, listDisks(matches))
	case len(matches) == 1 && (onePlace || gap < 0):
		return matches[0], nil
	case gap >= 0:
		return disk{}, pluginsdk.Errorf(pluginsdk.Unavailable, "the search for disk %s in %s has a gap: %s did not answer", ref.name, place, s.gaps[gap])
	case len(elsewhere) > 0:
		return disk{}, pluginsdk.Errorf(pluginsdk.NotFound, "project %s has no disk %s that the driver would attach in %s, though it has %s", ref.project, ref.name, place, listDisks(elsewhere))
	}
	return disk{}, pluginsdk.Errorf(pluginsdk.NotFound, "project %s has no disk %s in %s", ref.project, ref.name, place)
}

func listDisks(disks []disk) string {
	names := make([]string, len(disks))
	for i, d := range disks {
		names[i] = d.String()
	}
	slices.Sort(names)
	return strings.Join(names, " and ")
}

func classify(call string, err error) error {
	refusal, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		// The request's URL would fill the message with the other disks of the batch.
		if failed, ok := errors.AsType[*url.Error](err); ok {
			err = failed.Err
		}
		return pluginsdk.Errorf(pluginsdk.Unavailable, "%s: %w", call, err)
	}
	message := fmt.Sprintf("%s: %d %s", call, refusal.Code, refusal.Message)
	rateLimited := slices.ContainsFunc(refusal.Errors, func(item googleapi.ErrorItem) bool {
		return item.Reason == "rateLimitExceeded" || item.Reason == "userRateLimitExceeded"
	})
	switch {
	case refusal.Code == http.StatusTooManyRequests, rateLimited:
		seconds, _ := strconv.Atoi(refusal.Header.Get("Retry-After"))
		return pluginsdk.Throttledf(time.Duration(seconds)*time.Second, "%s", message)
	case refusal.Code == http.StatusUnauthorized, refusal.Code == http.StatusForbidden:
		return pluginsdk.Errorf(pluginsdk.PermissionDenied, "%s", message)
	case refusal.Code == http.StatusNotFound:
		return pluginsdk.Errorf(pluginsdk.NotFound, "%s", message)
	}
	return pluginsdk.Errorf(pluginsdk.Unavailable, "%s", message)
}
