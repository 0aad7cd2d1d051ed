package azure

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

type tags = map[string]string

func startAzure(t *testing.T) *sim.Azure {
	clouds := h.StartClouds(t)
	for _, variable := range clouds.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	return clouds.Azure
}

func configure(t *testing.T, p *Provider, settings map[string]any) error {
	return p.Configure(t.Context(), pluginsdk.Config{JSON: h.Must(json.Marshal(settings))(t)})
}

func newProvider(t *testing.T, cloud *sim.Azure, groups ...string) *Provider {
	p := &Provider{}
	settings := map[string]any{"endpoint": cloud.URL, "subscription": h.AzureSubscription, "resourceGroups": groups}
	h.Check(t, configure(t, p, settings))
	return p
}

func volume(handle string) *v1.PersistentVolume { return h.NewVolume("pv", h.CSI(driver, handle)) }

func TestZones(t *testing.T) {
	cloud := startAzure(t)
	foreign := strings.Replace(h.AzureHandle("foreign"), h.AzureSubscription, "another-subscription", 1)
	cloud.Add(
		sim.ManagedDisk{ID: h.AzureHandle("zonal"), Location: "EastUS", Zone: "2"},
		sim.ManagedDisk{ID: h.AzureHandle("redundant"), Location: "westus3", SKU: "Premium_ZRS", Zone: "1"},
		sim.ManagedDisk{ID: h.AzureHandle("plain"), Location: "eastus"},
		sim.ManagedDisk{ID: foreign, Location: "eastus", Zone: "1"},
	)
	p := newProvider(t, cloud)
	// Each result is "REGION ZONE", or an error kind.
	for handle, want := range map[string]string{
		h.AzureHandle("zonal"):                  "eastus eastus-2",
		strings.ToUpper(h.AzureHandle("zonal")): "eastus eastus-2",
		h.AzureHandle("redundant"):              "westus3",
		h.AzureHandle("plain"):                  "eastus",
		foreign:                                 "eastus",
		"https://account.blob.core.windows.net/vhds/disk.vhd": "",
		h.AzureHandle("missing"):                              "not_found",
		h.AzureHandle("zonal?x=y"):                            "invalid_volume",
		h.AzureHandle("../zonal"):                             "invalid_volume",
		h.AzureHandle("zonal\n"):                              "invalid_volume",
		"zonal":                                               "invalid_volume",
	} {
		inTree := v1.PersistentVolumeSource{AzureDisk: &v1.AzureDiskVolumeSource{DataDiskURI: handle}}
		for _, pv := range []*v1.PersistentVolume{volume(handle), h.NewVolume("pv", inTree)} {
			labels, err := p.GetLabelsForVolume(t.Context(), pv)
			got := labels[v1.LabelTopologyRegion] + " " + labels[v1.LabelTopologyZone] + string(pluginsdk.KindOf(err))
			if strings.TrimSpace(got) != want {
				t.Errorf("%q: got %v, %v; want %q", handle, labels, err, want)
			}
		}
	}
}

func TestFailuresKeepTheirKindAndRetryAfterIsObeyed(t *testing.T) {
	for fault, want := range map[sim.Fault]pluginsdk.ErrorKind{
		sim.Throttling: pluginsdk.Throttled,
		sim.Outage:     pluginsdk.Unavailable,
		sim.Denied:     pluginsdk.PermissionDenied,
	} {
		cloud := startAzure(t)
		cloud.Fail(fault)
		p := newProvider(t, cloud)
		_, err := p.GetLabelsForVolume(t.Context(), volume(h.AzureHandle("disk")))
		if pluginsdk.KindOf(err) != want || len(cloud.Requests()) != 1 {
			t.Errorf("got %v after %d requests, want %s after one", err, len(cloud.Requests()), want)
		}
		cloud.Fail(sim.Healthy)
		_, err = p.GetLabelsForVolume(t.Context(), volume(h.AzureHandle("disk")))
		if waits := pluginsdk.RetryAfter(err) > 19*time.Minute; waits != (fault == sim.Throttling) ||
			waits && len(cloud.Requests()) > 1 {
			t.Errorf("after %s, got %v and %d requests", want, err, len(cloud.Requests()))
		}
	}
}

func TestListing(t *testing.T) {
	cloud := startAzure(t)
	cloud.SetPageSize(2)
	ours := tags{"K8s-Azure-Created-By": "kubernetes-azure-dd", "kubernetes.io-created-for-pvc-name": "data"}
	elsewhere := strings.Replace(h.AzureHandle("elsewhere"), h.AzureGroup, "other", 1)
	cloud.Add(
		sim.ManagedDisk{ID: h.AzureHandle("Free"), Location: "eastus", Zone: "1", SizeGiB: 2, Tags: ours},
		sim.ManagedDisk{ID: h.AzureHandle("attached"), State: "Attached", Tags: ours},
		sim.ManagedDisk{ID: h.AzureHandle("of-a-stopped-vm"), State: "Reserved", Tags: ours},
		sim.ManagedDisk{ID: h.AzureHandle("by-hand")},
		sim.ManagedDisk{ID: elsewhere, State: "ActiveSAS", Tags: ours},
	)
	for total, p := range map[int]*Provider{4: newProvider(t, cloud, h.AzureGroup), 5: newProvider(t, cloud)} {
		var disks, orphans []pluginsdk.Disk
		scope := h.Must(p.ListScopes(t.Context()))(t)[0]
		for token, more := "", true; more; more = token != "" {
			page := h.Must(p.ListVolumes(t.Context(), scope, token))(t)
			disks, token = append(disks, page.Disks...), page.NextPageToken
		}
		for _, disk := range disks {
			if disk.Unused && disk.CreatedByKubernetes {
				orphans = append(orphans, disk)
			}
		}
		id := h.Must(p.IdentifyVolume(t.Context(), volume(h.AzureHandle("fREE"))))(t).IDs[0]
		want := pluginsdk.Disk{
			ID: id, Zone: "eastus-1", SizeBytes: 2 << 30, Unused: true, CreatedByKubernetes: true, PVC: "data",
		}
		if len(disks) != total || fmt.Sprint(orphans) != fmt.Sprint([]pluginsdk.Disk{want}) {
			t.Errorf("%s: got %d disks, and the orphans %+v", scope, len(disks), orphans)
		}
	}

	// The driver accepts this handle, so its disk must not be reported.
	odd := volume("https://management.azure.com" + h.AzureHandle("free"))
	identity, _ := new(Provider).IdentifyVolume(t.Context(), odd)
	if len(identity.IDs) != 1 || identity.Ambiguity == "" {
		t.Errorf("got %+v", identity)
	}
}

func TestConversion(t *testing.T) {
	for key, want := range map[string]string{
		"example.com/Team":                  "example.com_Team",
		`a<b>c%d&e\f?g`:                     "a_b_c_d_e_f_g",
		"NAME":                              "",
		"K8S-azure-created-by":              "",
		"kubernetes.io/cluster.prod":        "",
		"kubernetes.io-created-for-pv-name": "",
		"writeacceleratorenabled":           "",
		"source/volume_id":                  "",
		strings.Repeat("k", 513):            "",
	} {
		tag, err := new(Provider).ConvertTag(pluginsdk.Tag{Key: key})
		if (err != nil) != (want == "") || err == nil && tag.Key != want {
			t.Errorf("%.50q: got %.50q, %v", key, tag.Key, err)
		}
	}
}

func TestTagsAreMergedAndDeletedByValue(t *testing.T) {
	cloud := startAzure(t)
	handle := h.AzureHandle("disk")
	cloud.Add(sim.ManagedDisk{ID: handle, Tags: tags{"Team": "a", "emptied": "theirs", "changed": "theirs"}})
	cloud.SetReadLag(time.Minute)
	p := newProvider(t, cloud)
	for _, update := range []pluginsdk.TagUpdate{
		{Set: tags{"team": "b", "brief": "x"}},
		{Remove: tags{"brief": "x", "emptied": "", "changed": "ours"}}, // The read does not show the first yet.
	} {
		update.Disk = h.Must(p.GetTags(t.Context(), volume(handle)))(t)
		h.Check(t, p.UpdateTags(t.Context(), volume(handle), update))
	}
	if got := cloud.Tags(handle); !maps.Equal(got, tags{"Team": "b", "emptied": "theirs", "changed": "theirs"}) {
		t.Errorf("got %v", got)
	}
}

// Many reads at once are answered from a listing, which must not serve the reads that come after it.
func TestTagsAreNeverFromAnEarlierListing(t *testing.T) {
	cloud := startAzure(t)
	p := newProvider(t, cloud)
	const disks = 100
	for _, owner := range []string{"us", "them"} {
		for i := range disks {
			cloud.Add(sim.ManagedDisk{ID: h.AzureHandle(fmt.Sprint("disk-", i)), Tags: tags{"owner": owner}})
		}
		h.Parallel(t, disks, func(i int) error {
			read, err := p.GetTags(t.Context(), volume(h.AzureHandle(fmt.Sprint("disk-", i))))
			return h.Want(err == nil && read.Tags["owner"] == owner, "got %v (%v), want %s", read, err, owner)
		})
	}
}

func FuzzHandle(f *testing.F) {
	for _, seed := range []string{h.AzureHandle("disk"), h.AzureHandle(".."), "/subscriptions/a/resourceGroups/../x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, handle string) {
		ref, _ := parseVolume(volume(handle))
		if ref != nil && (strings.ContainsAny(ref.path(), "?#% \n") || strings.Contains(ref.path()+"/", "/../") ||
			matchHandle(handlePattern, ref.id()) == nil) {
			t.Errorf("%q became %q", handle, ref.path())
		}
	})
}
