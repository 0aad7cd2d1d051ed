package openstack

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

type tags = map[string]string

// clearEnvironment keeps the user's own OS_ variables out of a test.
func clearEnvironment(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OS_") {
			t.Setenv(name, "")
		}
	}
}

func configure(t *testing.T, format string, args ...any) (*Provider, error) {
	p := &Provider{}
	return p, p.Configure(t.Context(), pluginsdk.Config{JSON: fmt.Appendf(nil, format, args...)})
}

func newProvider(t *testing.T) (*Provider, *sim.Cinder) {
	clearEnvironment(t)
	cloud := sim.NewCinder(t)
	cloud.Add(sim.CinderVolume{ID: h.CinderVolumeID(0), Zone: "nova"})
	return h.Must(configure(t, `{"cloudsFile": %q}`, h.CloudsFile(t, cloud)))(t), cloud
}

func cinderVolume(handle string) *v1.PersistentVolume {
	return h.NewVolume("pv", h.CSI(driver, handle))
}

// lookUp returns "REGION ZONE", or the error's kind.
func lookUp(t *testing.T, p *Provider, handle string) (string, error) {
	labels, err := p.GetLabelsForVolume(t.Context(), cinderVolume(handle))
	text := labels[v1.LabelTopologyRegion] + " " + labels[v1.LabelTopologyZone] + string(pluginsdk.KindOf(err))
	return strings.TrimSpace(text), err
}

func wantLookup(t *testing.T, p *Provider, handle, want string) {
	t.Helper()
	if got, err := lookUp(t, p, handle); got != want {
		t.Errorf("%q: got %q (%v), want %q", handle, got, err, want)
	}
}

func TestZones(t *testing.T) {
	p, cloud := newProvider(t)
	for i, zone := range []string{"Rack 1 (fast)", "", "a__b"} {
		cloud.Add(sim.CinderVolume{ID: h.CinderVolumeID(10 + i), Zone: zone})
	}
	for handle, want := range map[string]string{
		h.CinderVolumeID(0):                   "RegionOne nova",
		strings.ToUpper(h.CinderVolumeID(10)): "RegionOne Rack-1-fast",
		h.CinderVolumeID(11):                  "RegionOne",
		h.CinderVolumeID(12):                  "RegionOne",
		h.CinderVolumeID(99):                  "not_found",
		h.CinderVolumeID(0) + "/../detail":    "invalid_volume",
		"detail":                              "invalid_volume",
		"":                                    "invalid_volume",
	} {
		wantLookup(t, p, handle, want)
	}
	p = h.Must(configure(t, `{"cloudsFile": %q, "ignoreVolumeAZ": true}`, h.CloudsFile(t, cloud)))(t)
	wantLookup(t, p, h.CinderVolumeID(0), "RegionOne")
}

func TestFaultsOfKeystoneAndCinder(t *testing.T) {
	for fault, want := range map[sim.Fault]string{
		sim.Outage:     "unavailable",
		sim.Denied:     "permission_denied",
		sim.Throttling: "throttled",
	} {
		for _, step := range []string{"the first sign-in", "a later sign-in", "Cinder"} {
			p, cloud := newProvider(t)
			fail := cloud.Keystone.Fail
			if step != "the first sign-in" {
				wantLookup(t, p, h.CinderVolumeID(0), "RegionOne nova")
				cloud.ExpireTokens()
			}
			if step == "Cinder" {
				fail = cloud.Fail
			}
			fail(fault)
			if got, err := lookUp(t, p, h.CinderVolumeID(0)); got != want || strings.Contains(err.Error(), "s3cret") {
				t.Errorf("%s: got %q (%v), want %s", step, got, err, want)
			}
			fail(sim.Healthy)
			if fault != sim.Throttling {
				wantLookup(t, p, h.CinderVolumeID(0), "RegionOne nova")
			}
		}
	}
}

func TestAWrongEndpointIsNotAMissingVolume(t *testing.T) {
	p, _ := newProvider(t)
	h.Must(p.cinder.client.Get(t.Context()))(t).Endpoint += "wrong/"
	wantLookup(t, p, h.CinderVolumeID(0), "unavailable")
}

func TestReservedAndInvalidKeysAreRefused(t *testing.T) {
	for _, key := range []string{
		"readonly", "Attached_Mode", "cinder.csi.openstack.org/cluster", "csi.storage.k8s.io/pvc/name", "Name",
		"openshiftClusterID", "größe", "a\n", strings.Repeat("k", 256),
	} {
		if _, err := new(Provider).ConvertTag(pluginsdk.Tag{Key: key}); err == nil {
			t.Errorf("%.50q is accepted", key)
		}
	}
}

// checkTags takes a volume whose only metadata is owner=theirs.
func checkTags(t *testing.T, p *Provider, id string) {
	update := func(remove, set tags) tags {
		t.Helper()
		h.Check(t, p.UpdateTags(t.Context(), cinderVolume(id), pluginsdk.TagUpdate{Remove: remove, Set: set}))
		return h.Must(p.cinder.Get(t.Context(), "", id))(t).metadata
	}
	ours := tags{"team": "a", "example.com/tier": "", "owner.json": "x", "a b:c": "y", "a/../owner": "z"}
	if got := update(nil, ours); len(got) != len(ours)+1 {
		t.Errorf("got %v", got)
	}
	got := update(tags{"team": "other", "example.com/tier": "other", "absent": ""}, nil)
	if len(got) != len(ours)+1 {
		t.Errorf("a tag with another value was removed: %v", got)
	}
	if got := update(ours, nil); !maps.Equal(got, tags{"owner": "theirs"}) {
		t.Errorf("got %v, want only someone else's tag", got)
	}
}

func TestTags(t *testing.T) {
	p, cloud := newProvider(t)
	id := h.CinderVolumeID(1)
	cloud.Add(sim.CinderVolume{ID: id, Metadata: tags{"owner": "theirs"}})
	checkTags(t, p, id)

	t.Log("a removal that has to replace all the metadata loses no concurrent write")
	cloud.EditMetadata(id, func(metadata tags) { metadata["a/b"] = "ours" })
	var once sync.Once
	cloud.Intercept(func(r sim.Request) {
		if r.Write == http.MethodPut {
			once.Do(func() { cloud.EditMetadata(id, func(metadata tags) { metadata["backup"] = "daily" }) })
		}
	})
	removal := pluginsdk.TagUpdate{Remove: tags{"a/b": "ours"}}
	if err := p.UpdateTags(t.Context(), cinderVolume(id), removal); pluginsdk.KindOf(err) != pluginsdk.Unavailable {
		t.Errorf("got %v", err)
	}
	h.Check(t, p.UpdateTags(t.Context(), cinderVolume(id), removal))
	if got := cloud.Metadata(id); !maps.Equal(got, tags{"owner": "theirs", "backup": "daily"}) {
		t.Errorf("got %v", got)
	}
}

// Many reads at once are answered from a listing, which must not serve the reads that come after it.
func TestTagsAreNeverFromAnEarlierListing(t *testing.T) {
	p, cloud := newProvider(t)
	const volumes = 100
	for _, owner := range []string{"us", "them"} {
		for i := range volumes {
			cloud.Add(sim.CinderVolume{ID: h.CinderVolumeID(i), Metadata: tags{"owner": owner}})
		}
		h.Parallel(t, volumes, func(i int) error {
			read, err := p.GetTags(t.Context(), cinderVolume(h.CinderVolumeID(i)))
			return h.Want(err == nil && read.Tags["owner"] == owner, "got %v (%v), want %s", read, err, owner)
		})
	}
}

// An ID goes into a URL, so nothing but a UUID may pass.
func FuzzCinderVolumeID(f *testing.F) {
	for _, seed := range []string{h.CinderVolumeID(1), h.CinderVolumeID(1) + "/../x", "", "detail?all_tenants=1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, handle string) {
		source := v1.PersistentVolumeSource{Cinder: &v1.CinderPersistentVolumeSource{VolumeID: handle}}
		id, err := volumeID(h.NewVolume("pv", source))
		if err == nil && (len(id) != 36 || strings.Trim(id, "0123456789abcdef-") != "") {
			t.Errorf("%q was accepted as %q", handle, id)
		}
	})
}
