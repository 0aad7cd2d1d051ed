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

// start leaves the project and the region to the instance's metadata.
func start(t *testing.T) (*Provider, *sim.GCE) {
	clouds := h.StartClouds(t)
	for _, variable := range clouds.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	disk := func(name string, zones ...string) sim.Disk { return sim.Disk{Name: name, Zones: zones} }
	clouds.GCE.Add(h.GCEProject,
		disk("solo", "europe-west1-b"), disk("solo", "us-east1-b"), disk("far", "europe-west10-a"),
		disk("twin", "europe-west1-b"), disk("twin", "europe-west1-c"),
		disk("mirror", "europe-west1-d", "europe-west1-b"),
		disk("both", "europe-west1-c"), disk("both", "europe-west1-b", "europe-west1-c"))
	clouds.GCE.Add("example.com:shop", disk("solo", "u-germany-northeast1-a"))
	p := &Provider{}
	h.Check(t, p.Configure(t.Context(), pluginsdk.Config{JSON: fmt.Appendf(nil, `{"endpoint": %q}`, clouds.GCE.URL)}))
	return p, clouds.GCE
}

// volume takes a handle, or a bare name with an optional standard and beta hint after commas.
func volume(text string) *v1.PersistentVolume {
	if strings.Contains(text, "/") {
		return h.NewVolume("pv", h.CSI(driver, text))
	}
	parts := append(strings.Split(text, ","), "", "")
	pv := h.NewVolume("pv", v1.PersistentVolumeSource{GCEPersistentDisk: &v1.GCEPersistentDiskVolumeSource{PDName: parts[0]}})
	pv.Labels = map[string]string{v1.LabelTopologyZone: parts[1], v1.LabelFailureDomainBetaZone: parts[2]}
	return pv
}

// expect asks all at once. An answer is "ZONE REGION", or the error's kind.
func expect(t *testing.T, p *Provider, answers map[string]string) {
	t.Helper()
	var calls sync.WaitGroup
	for text, want := range answers {
		calls.Go(func() {
			labels, err := p.GetLabelsForVolume(t.Context(), volume(text))
			got := strings.TrimSpace(labels[v1.LabelTopologyZone] + " " + labels[v1.LabelTopologyRegion] + string(pluginsdk.KindOf(err)))
			if got != want {
				t.Errorf("%s: got %q (%v), want %q", text, got, err, want)
			}
		})
	}
	calls.Wait()
}

func TestFindsTheDiskThatTheDriverWouldAttach(t *testing.T) {
	p, cloud := start(t)
	cloud.SetPageSize(2)
	const mirror = "europe-west1-b__europe-west1-d europe-west1"
	expect(t, p, map[string]string{
		"solo":                               "europe-west1-b europe-west1",
		"solo,us-east1-b":                    "us-east1-b us-east1",
		"solo,europe-west1-c":                "not_found",
		"far":                                "not_found",
		"twin":                               "invalid_volume",
		"twin,,europe-west1-c":               "europe-west1-c europe-west1",
		"twin,europe-west1-b,europe-west1-c": "invalid_volume",
		"twin,europe-west1-b__us-east1-b":    "invalid_volume",
		"mirror":                             mirror,
		"mirror,europe-west1-b":              "not_found",
		"mirror,europe-west1-d__europe-west1-b,europe-west1-b__europe-west1-d": mirror,
		"both":                   "invalid_volume",
		".*":                     "invalid_volume",
		`solo" OR name eq "twin`: "invalid_volume",
		"projects/UNSPECIFIED/zones/UNSPECIFIED/disks/both":                 "europe-west1-c europe-west1",
		"projects/UNSPECIFIED/zones/UNSPECIFIED/disks/mirror":               "not_found",
		"projects/UNSPECIFIED/regions/UNSPECIFIED/disks/mirror":             mirror,
		"projects/example.com:shop/zones/u-germany-northeast1-a/disks/solo": "u-germany-northeast1-a u-germany-northeast1",
		"projects/unknown/zones/europe-west1-b/disks/solo":                  "not_found",
		"projects/shop-beta/zones/multi-zone/disks/solo":                    "",
		"projects/../zones/europe-west1-b/disks/solo":                       "invalid_volume",
		"projects/shop-beta/zones/europe-west1-b/disks/solo/":               "invalid_volume",
		"projects/shop-beta/global/europe-west1-b/disks/solo":               "invalid_volume",
	})
}

func TestAZoneOutageIsNeitherUniqueNorNotFound(t *testing.T) {
	for _, asWarning := range []bool{false, true} {
		p, cloud := start(t)
		cloud.ZoneDown("europe-west1-c", asWarning)
		expect(t, p, map[string]string{
			"twin":                "unavailable",
			"absent":              "unavailable",
			"twin,europe-west1-c": "unavailable",
			"twin,europe-west1-b": "europe-west1-b europe-west1",
			"absent,us-east1-b":   "not_found",
		})
	}
}

func TestFailuresKeepTheirKindAndAreNotRetried(t *testing.T) {
	for fault, want := range map[sim.Fault]string{sim.Throttling: "throttled", sim.Outage: "unavailable", sim.Denied: "permission_denied"} {
		p, cloud := start(t)
		cloud.Fail(fault)
		if expect(t, p, map[string]string{"solo": want}); len(cloud.Requests()) != 1 {
			t.Errorf("%s: %d requests", want, len(cloud.Requests()))
		}
	}
}

func TestAFullBatchOfTheLongestNamesFitsInAURL(t *testing.T) {
	p, _ := start(t)
	answers := map[string]string{}
	for i := range 400 {
		answers[fmt.Sprintf("d%062d", i)] = "not_found"
	}
	expect(t, p, answers)
}

func FuzzDiskRef(f *testing.F) {
	for _, seed := range []string{"solo", "a,b-c__b-d,", "a,__", "projects/a.b:c/zones/x-y/disks/n", "projects/UNSPECIFIED/regions/UNSPECIFIED/disks/n", "projects/%2e/zones/x-y/disks/n", "/////"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref, _ := parseVolume(volume(text))
		if ref == nil {
			return
		}
		if ref.name == "" || regexp.QuoteMeta(ref.name) != ref.name || strings.Contains(ref.name, `"`) {
			t.Errorf("%q gave a name that is unsafe in a filter: %q", text, ref.name)
		}
		for _, segment := range []string{ref.project, ref.zone, ref.region, ref.replicaZone, ref.name} {
			if url.PathEscape(segment) != segment || strings.HasPrefix(segment, ".") {
				t.Errorf("%q gave a segment that is unsafe in a URL: %q", text, segment)
			}
		}
	})
}

func TestKeyRotation(t *testing.T) {
	p, cloud := start(t)
	cloud.Add(h.GCEProject, sim.Disk{Name: "zonal", Zones: []string{"europe-west1-b"}, KMSKey: "key"}, sim.Disk{Name: "regional", Zones: []string{"europe-west1-b", "europe-west1-c"}, KMSKey: "key"})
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

	t.Log("a retry after a lost answer rotates nothing again")
	h.Check(t, rotate("zonal", "second", 0))
	h.Check(t, rotate("zonal", "second", 1))
	expectRotations("zonal", 1)

	t.Log("an operation that ends with an error is a failure, and its retry is a new one")
	cloud.FailOperations(1)
	if err := rotate("zonal", "third", 0); !strings.Contains(fmt.Sprint(err), "KMS_KEY_DISABLED") {
		t.Errorf("got %v", err)
	}
	expectRotations("zonal", 1)
	h.Check(t, rotate("zonal", "third", 1))
	expectRotations("zonal", 2)

	if err := rotate("solo", "fourth", 0); pluginsdk.KindOf(err) != pluginsdk.Unsupported {
		t.Errorf("a disk without a customer key gave %v", err)
	}
}
