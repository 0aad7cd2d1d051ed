package gce

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/batch"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

// listAll pages through the project, and returns its disks by ID.
func listAll(t *testing.T, p *Provider) (map[string]pluginsdk.Disk, error) {
	disks := map[string]pluginsdk.Disk{}
	project := h.Must(p.ListScopes(t.Context()))(t)[0]
	for token, more := "", true; more; more = token != "" {
		page, err := p.ListVolumes(t.Context(), project, token)
		if err != nil {
			return nil, err
		}
		for _, d := range page.Disks {
			d.Created, d.LastDetached = d.Created.UTC(), d.LastDetached.UTC()
			disks[d.ID] = d
		}
		token = page.NextPageToken
	}
	return disks, nil
}

func TestListingDescribesEveryDisk(t *testing.T) {
	const zone = "europe-west1-b"
	created := time.Date(2025, 3, 4, 5, 6, 7, 0, time.UTC)
	gke := map[string]string{"goog-k8s-cluster-name": "prod"}
	marked := pluginsdk.Disk{Unused: true, CreatedByKubernetes: true}
	tests := map[string]struct {
		disk sim.Disk
		want pluginsdk.Disk
	}{
		"tagged": {
			disk: sim.Disk{
				SizeGiB:      500,
				Created:      created,
				LastDetached: created.Add(time.Hour),
				Labels:       gke,
				Description: `{"kubernetes.io/created-for/pv/name": "pvc-1", "count": 1,
					"kubernetes.io/created-for/pvc/name": "data", "kubernetes.io/created-for/pvc/namespace": "shop"}`,
			},
			want: pluginsdk.Disk{
				SizeBytes:           500 << 30,
				Created:             created,
				LastDetached:        created.Add(time.Hour),
				Unused:              true,
				CreatedByKubernetes: true,
				PV:                  "pvc-1",
				Namespace:           "shop",
				PVC:                 "data",
				Cluster:             "prod",
			},
		},
		"created-by":  {sim.Disk{Description: `{"storage.gke.io/created-by": "pd.csi.storage.gke.io"}`}, marked},
		"plain":       {sim.Disk{Description: "Disk created by GCE-PD CSI Driver"}, marked},
		"plain-two":   {sim.Disk{Description: "Regional disk created by GCE-PD CSI Driver"}, marked},
		"other-json":  {sim.Disk{Description: `{"owner": "finance"}`}, pluginsdk.Disk{Unused: true}},
		"boot":        {sim.Disk{Labels: gke}, pluginsdk.Disk{Unused: true, Cluster: "prod"}},
		"attached":    {disk: sim.Disk{AttachedTo: "node"}},
		"restoring":   {disk: sim.Disk{Status: "RESTORING"}},
		"replicating": {disk: sim.Disk{ReplicaOf: "projects/shop-beta/zones/us-east1-b/disks/solo"}},
	}
	p, cloud := newProvider(t)
	cloud.SetPageSize(2)
	for name, test := range tests {
		test.disk.Name, test.disk.Zones = name, []string{zone}
		cloud.Add(h.GCEProject, test.disk)
	}
	disks := h.Must(listAll(t, p))(t)
	for name, test := range tests {
		test.want.ID, test.want.Zone = h.PDHandle(zone, name), zone
		if got := disks[test.want.ID]; !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
	regional := disks["projects/shop-beta/regions/europe-west1/disks/mirror"]
	if regional.Zone != "europe-west1-b__europe-west1-d" {
		t.Errorf("got the regional disk %+v", regional)
	}
}

func TestZoneOutageFailsTheListing(t *testing.T) {
	for _, asWarning := range []bool{false, true} {
		p, cloud := newProvider(t)
		cloud.ZoneDown("europe-west1-c", asWarning)
		_, listErr := listAll(t, p)
		_, identifyErr := p.IdentifyVolume(t.Context(), volume("dupe"))
		for _, err := range []error{listErr, identifyErr} {
			if pluginsdk.KindOf(err) != pluginsdk.Unavailable || !strings.Contains(err.Error(), "europe-west1-c") {
				t.Errorf("got %v, want an unavailable error that names the zone", err)
			}
		}
	}
}

func TestProjectNumberCannotBeListed(t *testing.T) {
	p, _ := newProvider(t)
	p.project = batch.NewLazy("123456", nil)
	if _, err := p.ListScopes(t.Context()); !strings.Contains(fmt.Sprint(err), "project number") {
		t.Errorf("got %v", err)
	}
}

func TestADiskThatIsNamedByItsNumberCannotBeIdentified(t *testing.T) {
	p, _ := newProvider(t)
	pv := h.NewVolume("pv", h.CSI(driver, "projects/shop/zones/europe-west1-b/disks/1234567890123"))
	if identity, err := p.IdentifyVolume(t.Context(), pv); !strings.Contains(fmt.Sprint(err), "by its number") {
		t.Errorf("got %+v, %v", identity, err)
	}
}

func TestEverySpellingIdentifiesTheDisk(t *testing.T) {
	p, cloud := newProvider(t)
	const (
		b, c    = "zones/europe-west1-b", "zones/europe-west1-c"
		region  = "regions/europe-west1"
		unclear = " ambiguous"
	)
	// Each value has the locations of the disks that the volume could refer to.
	for text, want := range map[string]string{
		"projects/shop-beta/zones/europe-west1-b/disks/dupe":    b,
		"projects/shop-beta/regions/europe-west1/disks/both":    region,
		"projects/UNSPECIFIED/zones/europe-west1-c/disks/both":  c,
		"projects/UNSPECIFIED/regions/europe-west1/disks/both":  region,
		"projects/UNSPECIFIED/regions/UNSPECIFIED/disks/mirror": region,
		"projects/shop-beta/zones/UNSPECIFIED/disks/far":        "zones/europe-west10-a",
		"projects/UNSPECIFIED/zones/UNSPECIFIED/disks/dupe":     b + " " + c + unclear,
		"projects/123456/zones/europe-west1-b/disks/dupe":       b,
		"projects/shop-beta/zones/multi-zone/disks/dupe":        b + " " + c,

		"mirror":                              region,
		"mirror,europe-west1-b":               region,
		"far":                                 "zones/europe-west10-a",
		"far,europe-west1-b":                  "zones/europe-west10-a",
		"dupe,europe-west1-c":                 c,
		"dupe,,europe-west1-c":                c,
		"both,europe-west1-b__europe-west1-c": region,
		"absent":                              "",
		"solo":                                b + " zones/us-east1-b" + unclear,
		"both":                                region + " " + c + unclear,
		"dupe,europe-west1-d":                 b + " " + c + unclear,
		"dupe,europe-west1-b,europe-west1-c":  b + " " + c + unclear,

		"Mirror ": region + unclear, //nolint:gocritic // The space is the typing error under test.
		".*":      "ambiguous",
		"projects/shop-beta/regions/europe-west1/disks/mirror/":                                   region + unclear,
		"https://compute.example/compute/v1/projects/shop-beta/regions/europe-west1/disks/mirror": region + unclear,
	} {
		identity := h.Must(p.IdentifyVolume(t.Context(), volume(text)))(t)
		var got []string
		for _, id := range slices.Sorted(slices.Values(identity.IDs)) {
			location, _, _ := strings.Cut(strings.TrimPrefix(id, "projects/shop-beta/"), "/disks/")
			got = append(got, location)
		}
		if identity.Ambiguity != "" {
			got = append(got, "ambiguous")
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %+v, want %q", text, identity, want)
		}
	}

	before := len(cloud.Requests())
	const elsewhere = "projects/other/zones/europe-west1-b/disks/solo"
	identity := h.Must(p.IdentifyVolume(t.Context(), volume(elsewhere)))(t)
	if !slices.Equal(identity.IDs, []string{elsewhere}) || len(cloud.Requests()) != before {
		t.Errorf("a complete handle gave %+v after %d requests", identity, len(cloud.Requests())-before)
	}
}
