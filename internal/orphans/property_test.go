package orphans

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/providers/aws"
	"github.com/volumecontrollermanager/volume-controller-manager/providers/gce"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/seeded"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

// modelDisk is a disk in a simulated cloud, with what the test knows about it.
type modelDisk struct {
	id string
	// name is what it has in common with other disks that an incomplete handle could mean.
	name string
	// abandoned is true if it is an orphan unless a volume refers to it.
	abandoned bool
	// spellings each add a volume that refers to it. Only the first is certain to protect no other disk.
	spellings []func(*testCluster)
}

func csiPV(driver, handle string) func(*testCluster) {
	return func(c *testCluster) { c.addPV(h.CSI(driver, handle)) }
}

func ebsSpellings(id string) (spellings []func(*testCluster)) {
	for _, handle := range []string{
		id,
		"aws://us-west-2a/" + id,
		"aws:///" + id + "/",
		strings.ToUpper(id),
		"arn:aws:ec2:us-west-2:111122223333:volume/" + id,
	} {
		inTree := &v1.AWSElasticBlockStoreVolumeSource{VolumeID: handle}
		spellings = append(spellings,
			csiPV(h.EBSDriver, handle),
			csiPV("ebs.csi.eks.amazonaws.com", handle),
			csiPV("renamed.example", handle),
			func(c *testCluster) { c.addPV(v1.PersistentVolumeSource{AWSElasticBlockStore: inTree}) },
			func(c *testCluster) { c.addPod(v1.VolumeSource{AWSElasticBlockStore: inTree}) },
		)
	}
	return spellings
}

func pdSpellings(kind, location, name string, zones []string) (spellings []func(*testCluster)) {
	locations := []string{location, "UNSPECIFIED"}
	if kind == "zones" {
		locations = append(locations, "multi-zone")
	}
	for _, project := range []string{h.GCEProject, "UNSPECIFIED", "123456"} {
		for _, location := range locations {
			handle := fmt.Sprintf("projects/%s/%s/%s/disks/%s", project, kind, location, name)
			spellings = append(spellings,
				csiPV(h.PDDriver, handle), csiPV(h.PDDriver, "/"+handle), csiPV("renamed.example", handle))
		}
	}
	exact := fmt.Sprintf("projects/%s/%s/%s/disks/%s", h.GCEProject, kind, location, name)
	spellings = append(spellings,
		csiPV(h.PDDriver, exact+"?alt=json"), csiPV(h.PDDriver, h.PDHandle("asia-south1-a", name)))
	inTree := &v1.GCEPersistentDiskVolumeSource{PDName: name}
	for _, labels := range []map[string]string{
		nil,
		{v1.LabelTopologyZone: strings.Join(zones, "__")},
		{v1.LabelFailureDomainBetaZone: strings.Join(zones, "__")},
		{v1.LabelTopologyZone: "asia-south1-a"},
		{v1.LabelTopologyZone: "europe-west1-b", v1.LabelFailureDomainBetaZone: "europe-west1-c"},
	} {
		spellings = append(spellings, func(c *testCluster) {
			c.addPV(v1.PersistentVolumeSource{GCEPersistentDisk: inTree}).Labels = labels
		})
	}
	return append(spellings, func(c *testCluster) { c.addPod(v1.VolumeSource{GCEPersistentDisk: inTree}) })
}

// drawDisks fills the clouds. Compute Engine gets disks of the same name in several zones and regions.
func drawDisks(t *rapid.T, clouds *h.Clouds) (disks []modelDisk) {
	// Each state but the first three keeps a disk off the report.
	draw := func() (created time.Time, attached, marked, abandoned bool) {
		state := rapid.SampledFrom([]string{"", "", "", "young", "attached", "unmarked"}).Draw(t, "state")
		created = time.Now().Add(-2 * day)
		if state == "young" {
			created = time.Now().Add(-time.Hour)
		}
		return created, state == "attached", state != "unmarked", state == ""
	}
	for i := range rapid.IntRange(0, 6).Draw(t, "volumes") {
		created, attached, marked, abandoned := draw()
		volume := sim.Volume{ID: h.EBSVolumeID(0xabc0 + i), Zone: "us-west-2a", Created: created}
		if attached {
			volume.AttachedIn = volume.Zone
		}
		if marked {
			volume.Tags = map[string]string{"CSIVolumeName": "pv-0"}
		}
		clouds.EC2.Add(h.AWSRegion, volume)
		disks = append(disks, modelDisk{volume.ID, volume.ID, abandoned, ebsSpellings(volume.ID)})
	}
	for _, name := range []string{"data", "logs", "cache"} {
		for _, place := range []struct {
			kind, location string
			zones          []string
		}{
			{"zones", "europe-west1-b", []string{"europe-west1-b"}},
			{"zones", "us-east1-b", []string{"us-east1-b"}},
			{"regions", "europe-west1", []string{"europe-west1-b", "europe-west1-c"}},
			{"regions", "europe-west10", []string{"europe-west10-a", "europe-west10-b"}},
		} {
			if !rapid.Bool().Draw(t, "exists") {
				continue
			}
			created, attached, marked, abandoned := draw()
			disk := sim.Disk{Name: name, Zones: place.zones, Created: created}
			if attached {
				disk.AttachedTo = "node"
			}
			if marked {
				disk.Description = `{"kubernetes.io/created-for/pv/name": "pv-0"}`
			}
			clouds.GCE.Add(h.GCEProject, disk)
			id := fmt.Sprintf("projects/%s/%s/%s/disks/%s", h.GCEProject, place.kind, place.location, name)
			spellings := pdSpellings(place.kind, place.location, name, place.zones)
			disks = append(disks, modelDisk{id, name, abandoned, spellings})
		}
	}
	return disks
}

// cloudHost runs the two real providers in this process.
func cloudHost(t *testing.T, clouds *h.Clouds) testHost {
	for _, variable := range clouds.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	ebs, pd := &aws.Provider{}, &gce.Provider{}
	config := fmt.Appendf(nil, `{"regions": [%q], "endpoint": %q}`, h.AWSRegion, clouds.EC2.URL)
	h.Check(t, ebs.Configure(t.Context(), pluginsdk.Config{JSON: config}))
	config = fmt.Appendf(nil, `{"project": %q, "endpoint": %q}`, h.GCEProject, clouds.GCE.URL)
	h.Check(t, pd.Configure(t.Context(), pluginsdk.Config{JSON: config}))

	host := testHost{
		listers: map[string]pluginsdk.VolumeLister{"aws": ebs, "gce": pd},
		routes:  map[pluginsdk.Source]string{},
	}
	for _, info := range []pluginsdk.Info{aws.Info(), gce.Info()} {
		for _, driver := range info.Claims.CSIDrivers {
			host.routes[pluginsdk.Source{CSIDriver: driver}] = info.Name
		}
		for _, source := range info.Claims.InTreeSources {
			host.routes[pluginsdk.Source{InTree: source}] = info.Name
		}
	}
	return host
}

func TestNoSpellingOfAHandleLetsItsDiskBeReported(t *testing.T) {
	seeded.Check(t, 200, func(rt *rapid.T) {
		clouds := &h.Clouds{
			EC2:   sim.NewEC2(rt),
			GCE:   sim.NewGCE(rt, h.GCEProject, "europe-west1-b"),
			Azure: sim.NewAzure(rt),
		}
		pageSize := rapid.IntRange(1, 5).Draw(rt, "page size")
		clouds.EC2.SetPageSize(pageSize)
		clouds.GCE.SetPageSize(pageSize)
		s := &scene{host: cloudHost(t, clouds), providers: []string{"aws", "gce"}, minAge: day}
		disks := drawDisks(rt, clouds)

		referenced, uncertainNames := map[string]bool{}, map[string]bool{}
		for _, disk := range disks {
			if referenced[disk.id] = rapid.Bool().Draw(rt, "referenced"); referenced[disk.id] {
				spelling := rapid.IntRange(0, len(disk.spellings)-1).Draw(rt, "spelling")
				disk.spellings[spelling](rapid.SampledFrom([]*testCluster{&s.main, &s.other}).Draw(rt, "cluster"))
				uncertainNames[disk.name] = uncertainNames[disk.name] || spelling > 0
			}
		}
		report, err := s.find(t.Context())
		if err != nil {
			rt.Fatal(err)
		}
		for _, disk := range disks {
			reported := slices.ContainsFunc(report.Orphans, func(o Orphan) bool { return o.ID == disk.id })
			isOrphan := disk.abandoned && !referenced[disk.id]
			if reported && !isOrphan || !reported && isOrphan && !uncertainNames[disk.name] {
				rt.Errorf("%s: reported is %t, want %t; the errors are %q", disk.id, reported, isOrphan, report.Errors)
			}
		}
	})
}
