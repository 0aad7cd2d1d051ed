package gce

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

// newProvider configures neither a project nor a region, so both come from the simulated instance metadata.
func newProvider(t *testing.T) (*Provider, *sim.GCE) {
	clouds := h.StartClouds(t)
	for _, variable := range clouds.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	disk := func(name string, zones ...string) sim.Disk { return sim.Disk{Name: name, Zones: zones} }
	clouds.GCE.Add(h.GCEProject,
		disk("solo", "europe-west1-b"), disk("solo", "us-east1-b"), disk("far", "europe-west10-a"),
		disk("dupe", "europe-west1-b"), disk("dupe", "europe-west1-c"),
		disk("mirror", "europe-west1-d", "europe-west1-b"),
		disk("both", "europe-west1-c"), disk("both", "europe-west1-b", "europe-west1-c"))
	clouds.GCE.Add("example.com:shop", disk("solo", "u-germany-northeast1-a"))
	p := &Provider{}
	config := fmt.Appendf(nil, `{"endpoint": %q}`, clouds.GCE.URL)
	h.Check(t, p.Configure(t.Context(), pluginsdk.Config{JSON: config}))
	return p, clouds.GCE
}

// volume builds a CSI PV from a volume handle, or an in-tree PV from "NAME[,ZONE_LABEL[,BETA_ZONE_LABEL]]".
func volume(text string) *v1.PersistentVolume {
	if strings.Contains(text, "/") {
		return h.NewVolume("pv", h.CSI(driver, text))
	}
	parts := append(strings.Split(text, ","), "", "")
	pv := h.NewVolume("pv", v1.PersistentVolumeSource{
		GCEPersistentDisk: &v1.GCEPersistentDiskVolumeSource{PDName: parts[0]},
	})
	pv.Labels = map[string]string{v1.LabelTopologyZone: parts[1], v1.LabelFailureDomainBetaZone: parts[2]}
	return pv
}

// expectLookups looks up all volumes concurrently. Each expected result is "ZONE REGION", or an error kind.
func expectLookups(t *testing.T, p *Provider, lookups map[string]string) {
	t.Helper()
	var calls sync.WaitGroup
	for text, want := range lookups {
		calls.Go(func() {
			labels, err := p.GetLabelsForVolume(t.Context(), volume(text))
			location := labels[v1.LabelTopologyZone] + " " + labels[v1.LabelTopologyRegion]
			got := strings.TrimSpace(location + string(pluginsdk.KindOf(err)))
			if got != want {
				t.Errorf("%s: got %q (%v), want %q", text, got, err, want)
			}
		})
	}
	calls.Wait()
}

func TestFindsTheDiskThatTheDriverWouldAttach(t *testing.T) {
	p, cloud := newProvider(t)
	cloud.SetPageSize(2)
	const mirror = "europe-west1-b__europe-west1-d europe-west1"
	const longZone = "u-germany-northeast1-a u-germany-northeast1"
	expectLookups(t, p, map[string]string{
		"solo":                               "europe-west1-b europe-west1",
		"solo,us-east1-b":                    "us-east1-b us-east1",
		"solo,europe-west1-c":                "not_found",
		"far":                                "not_found",
		"dupe":                               "invalid_volume",
		"dupe,,europe-west1-c":               "europe-west1-c europe-west1",
		"dupe,europe-west1-b,europe-west1-c": "invalid_volume",
		"dupe,europe-west1-b__us-east1-b":    "invalid_volume",
		"mirror":                             mirror,
		"mirror,europe-west1-b":              "not_found",
		"mirror,europe-west1-d__europe-west1-b,europe-west1-b__europe-west1-d": mirror,
		"both":                   "invalid_volume",
		".*":                     "invalid_volume",
		`solo" OR name eq "dupe`: "invalid_volume",
		"projects/UNSPECIFIED/zones/UNSPECIFIED/disks/both":                 "europe-west1-c europe-west1",
		"projects/UNSPECIFIED/zones/UNSPECIFIED/disks/mirror":               "not_found",
		"projects/UNSPECIFIED/regions/UNSPECIFIED/disks/mirror":             mirror,
		"projects/example.com:shop/zones/u-germany-northeast1-a/disks/solo": longZone,
		"projects/unknown/zones/europe-west1-b/disks/solo":                  "not_found",
		"projects/shop-beta/zones/multi-zone/disks/solo":                    "",
		"projects/../zones/europe-west1-b/disks/solo":                       "invalid_volume",
		"projects/shop-beta/zones/europe-west1-b/disks/solo/":               "invalid_volume",
		"projects/shop-beta/global/europe-west1-b/disks/solo":               "invalid_volume",
	})
}

func TestZoneOutageFailsTheLookupsThatItCouldAffect(t *testing.T) {
	for _, asWarning := range []bool{false, true} {
		p, cloud := newProvider(t)
		cloud.ZoneDown("europe-west1-c", asWarning)
		expectLookups(t, p, map[string]string{
			"dupe":                "unavailable",
			"absent":              "unavailable",
			"dupe,europe-west1-c": "unavailable",
			"dupe,europe-west1-b": "europe-west1-b europe-west1",
			"absent,us-east1-b":   "not_found",
		})
	}
}

func TestFailuresKeepTheirKindAndAreNotRetried(t *testing.T) {
	for fault, want := range map[sim.Fault]string{
		sim.Throttling: "throttled",
		sim.Outage:     "unavailable",
		sim.Denied:     "permission_denied",
	} {
		p, cloud := newProvider(t)
		cloud.Fail(fault)
		expectLookups(t, p, map[string]string{"solo": want})
		if requests := len(cloud.Requests()); requests != 1 {
			t.Errorf("%s: got %d requests, want 1", want, requests)
		}
	}
}

func TestFiltersAreAsFullAsTheLimitAllows(t *testing.T) {
	for format, wantPerRequest := range map[string]int{
		"pd-%d":                                500,
		"pvc-%08x-0000-4000-8000-0123456789ab": 99,
		"d%062d":                               63,
	} {
		// On a busy machine, batches can be sent before they are full.
		h.Eventually(t, func() error {
			p, cloud := newProvider(t)
			lookups := map[string]string{}
			for i := range 1000 {
				name := fmt.Sprintf(format, i)
				cloud.Add(h.GCEProject, sim.Disk{Name: name, Zones: []string{"europe-west1-b"}})
				lookups[name] = "europe-west1-b europe-west1"
			}
			expectLookups(t, p, lookups)
			var largest int
			for _, request := range cloud.Requests() {
				largest = max(largest, len(request.Keys))
			}
			t.Logf("%s: %d requests", format, len(cloud.Requests()))
			if largest > wantPerRequest || t.Failed() {
				t.Fatalf("%s: a request had %d names, and %d fit", format, largest, wantPerRequest)
			}
			if largest < wantPerRequest {
				return fmt.Errorf("%s: no request had more than %d names, want %d", format, largest, wantPerRequest)
			}
			return nil
		})
	}
}

func TestOneRefusedNameDoesNotFailItsBatch(t *testing.T) {
	p, cloud := newProvider(t)
	lookups := map[string]string{"solo": "europe-west1-b europe-west1"}
	for i := range 100 {
		lookups[fmt.Sprint("pd-", i)] = "not_found"
	}
	cloud.Refuse("pd-42")
	lookups["pd-42"] = ""
	expectLookups(t, p, lookups)
}

func TestRegionalDiskIsNeverReportedWithOneZone(t *testing.T) {
	p, cloud := newProvider(t)
	zones := []string{"europe-west1-b", "europe-west1-c"}
	cloud.Add(h.GCEProject,
		sim.Disk{Name: "one", Zones: zones, UnlistedZones: 1}, sim.Disk{Name: "none", Zones: zones, UnlistedZones: 2})
	expectLookups(t, p, map[string]string{"one": "unavailable", "none": "unavailable"})
}

func FuzzDiskRef(f *testing.F) {
	for _, seed := range []string{
		"solo",
		"a,b-c__b-d,",
		"a,__",
		"projects/a.b:c/zones/x-y/disks/n",
		"projects/UNSPECIFIED/regions/UNSPECIFIED/disks/n",
		"projects/%2e/zones/x-y/disks/n",
		"/////",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref, _ := parseVolume(volume(text))
		if ref == nil {
			return
		}
		if ref.name == "" || regexp.QuoteMeta(ref.name) != ref.name || strings.Contains(ref.name, `"`) {
			t.Errorf("%q was parsed to a name that is unsafe in a filter: %q", text, ref.name)
		}
		for _, segment := range []string{ref.project, ref.zone, ref.region, ref.replicaZone, ref.name} {
			if url.PathEscape(segment) != segment || strings.HasPrefix(segment, ".") {
				t.Errorf("%q was parsed to a segment that is unsafe in a URL: %q", text, segment)
			}
		}
	})
}

func TestKeyRotation(t *testing.T) {
	p, cloud := newProvider(t)
	cloud.Add(h.GCEProject,
		sim.Disk{Name: "zonal", Zones: []string{"europe-west1-b"}, KMSKey: "key"},
		sim.Disk{Name: "regional", Zones: []string{"europe-west1-b", "europe-west1-c"}, KMSKey: "key"})
	rotate := func(text, job string, attempt int) error {
		return p.RotateKey(t.Context(), pluginsdk.Operation{Volume: volume(text), RequestID: job, Attempt: attempt})
	}
	expectRotations := func(name string, want int) {
		t.Helper()
		if got := cloud.Rotations(h.GCEProject, name); got != want {
			t.Errorf("%s was rotated %d times, want %d", name, got, want)
		}
	}
	h.Check(t, rotate("projects/shop-beta/regions/europe-west1/disks/regional", "first", 0))
	expectRotations("regional", 1)

	t.Log("a retry after a lost response does not rotate the key again")
	h.Check(t, rotate("zonal", "second", 0))
	h.Check(t, rotate("zonal", "second", 1))
	expectRotations("zonal", 1)

	t.Log("an operation that finishes with an error fails the attempt, and the retry starts a new operation")
	cloud.FailOperations(1)
	if err := rotate("zonal", "third", 0); !strings.Contains(fmt.Sprint(err), "KMS_KEY_DISABLED") {
		t.Errorf("got %v, want the error of the operation", err)
	}
	expectRotations("zonal", 1)
	h.Check(t, rotate("zonal", "third", 1))
	expectRotations("zonal", 2)

	if err := rotate("solo", "fourth", 0); pluginsdk.KindOf(err) != pluginsdk.Unsupported {
		t.Errorf("got %v for a disk without a customer-managed key, want %s", err, pluginsdk.Unsupported)
	}
}

func TestRefusedKeyUpdateIsRetriedOnlyIfTheCauseIsTransient(t *testing.T) {
	p, cloud := newProvider(t)
	cloud.Add(h.GCEProject,
		sim.Disk{Name: "zonal", Zones: []string{"europe-west1-b"}, KMSKey: "key"},
		sim.Disk{Name: "regional", Zones: []string{"europe-west1-b", "europe-west1-c"}, KMSKey: "key"})
	for reason, want := range map[string]pluginsdk.ErrorKind{
		"invalid":                        pluginsdk.Unsupported,
		"badRequest":                     pluginsdk.Unsupported,
		"resourceNotReady":               pluginsdk.Unavailable,
		"resourceInUseByAnotherResource": pluginsdk.Unavailable,
		"rateLimitExceeded":              pluginsdk.Throttled,
	} {
		cloud.RefuseKeyUpdates(reason)
		for _, name := range []string{"zonal", "regional"} {
			err := p.RotateKey(t.Context(), pluginsdk.Operation{Volume: volume(name), RequestID: reason})
			if pluginsdk.KindOf(err) != want {
				t.Errorf("%s, %s: got %v of kind %q, want %s", name, reason, err, pluginsdk.KindOf(err), want)
			}
		}
	}
}
