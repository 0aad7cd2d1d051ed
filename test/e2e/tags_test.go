package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

const tagRecord = "volume-manager.io/tags"

type tags = map[string]string

// startTags returns a cluster whose managers run only pv-tag, with some settings in YAML's flow style.
func startTags(t *testing.T, settings string) *h.World {
	w := start(t)
	w.ConfigFile += "pvTag: {" + settings + "}\n"
	w.Args = append(w.Args, "--controllers=pv-tag")
	return w
}

// taggedDisk is a disk in either cloud.
type taggedDisk struct {
	source v1.PersistentVolumeSource
	tags   func() tags
	edit   func(func(tags))
}

func ebsDisk(w *h.World, n int, initial tags) taggedDisk {
	id := h.EBSVolumeID(n)
	w.EC2.Add(h.AWSRegion, sim.Volume{ID: id, Zone: "us-west-2a", Tags: initial})
	return taggedDisk{
		source: h.CSI(h.EBSDriver, id),
		tags:   func() tags { return w.EC2.Tags(h.AWSRegion, id) },
		edit:   func(edit func(tags)) { w.EC2.EditTags(h.AWSRegion, id, edit) },
	}
}

// gceDisk is regional, and in-tree, if it has two zones.
func gceDisk(w *h.World, name string, initial tags, zones ...string) taggedDisk {
	w.GCE.Add(h.GCEProject, sim.Disk{Name: name, Zones: zones, Labels: initial})
	d := taggedDisk{
		source: h.CSI(h.PDDriver, h.PDHandle(zones[0], name)),
		tags:   func() tags { return w.GCE.Labels(h.GCEProject, name) },
		edit:   func(edit func(tags)) { w.GCE.EditLabels(h.GCEProject, name, edit) },
	}
	if len(zones) > 1 {
		d.source = v1.PersistentVolumeSource{GCEPersistentDisk: &v1.GCEPersistentDiskVolumeSource{PDName: name}}
	}
	return d
}

// bind gives the disk a PV and a PVC.
func (d taggedDisk) bind(w *h.World, key string, labels tags) h.Ref {
	return w.PVC(key, "fast", func(pvc *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) {
		pvc.Labels, pv.Spec.PersistentVolumeSource = labels, d.source
	})
}

func (d taggedDisk) waitFor(t *testing.T, want tags) {
	t.Helper()
	h.Eventually(t, func() error {
		return h.Want(maps.Equal(d.tags(), want), "got the tags %v, want %v", d.tags(), want)
	})
}

func warnings(w *h.World, reason string) []v1.Event {
	options := metav1.ListOptions{FieldSelector: "reason=" + reason}
	return h.Must(w.Kube.CoreV1().Events("").List(w.T.Context(), options))(w.T).Items
}

func TestTagsFollowLabelsOnEachKindOfDisk(t *testing.T) {
	w := start(t)
	w.ConfigFile += strings.Replace(example(t, "tags.md", "pvTag:"), "1h", "2s", 1)
	w.Args = append(w.Args, "--controllers=pv-tag")
	inTree := ebsDisk(w, 2, nil)
	inTree.source = v1.PersistentVolumeSource{
		AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://us-west-2a/" + h.EBSVolumeID(2)},
	}
	disks := map[string]taggedDisk{
		"ebs":         ebsDisk(w, 1, nil),
		"ebs-in-tree": inTree,
		"pd":          gceDisk(w, "zonal", nil, "europe-west1-b"),
		"pd-regional": gceDisk(w, "regional", nil, "europe-west1-b", "europe-west1-c"),
	}
	for name, disk := range disks {
		disk.bind(w, "shop/"+name, tags{"app": "db", "example.com/tier": "Gold", "team": "bank", "other": "x"})
	}
	label(w, h.NamespaceRef("shop"), "team", "shop")
	waitForAll := func(want tags) {
		t.Helper()
		for name, disk := range disks {
			want := maps.Clone(want)
			if _, ok := want["example.com/tier"]; ok && strings.HasPrefix(name, "pd") {
				delete(want, "example.com/tier")
				want["example-com_tier"] = "gold"
			}
			disk.waitFor(t, want)
		}
	}

	t.Log("plan, explain and --dry-run show the converted tags, and write nothing")
	wantText(t, w.Run("plan").OK(t), "set the tags app=db, cluster=prod-eu, example-com_tier=gold, team=shop")
	wantText(t, w.Run("explain", "pv", "pv-shop-ebs").OK(t),
		"example.com/tier=Gold (from the PVC)", "team=shop (from the Namespace)")
	m := w.StartManager("--dry-run")
	m.WaitForState("pv-tag", "pending", len(disks))
	m.WaitForLog("set the tags")
	m.Shutdown()
	wantNone(t, "writes", w.Requests(h.ManagerAccount, 0).Writes().Except("selfsubjectaccessreviews"))
	if writes := slices.Concat(w.EC2.Writes(), w.GCE.Writes()); len(writes) > 0 {
		t.Fatalf("got the writes %v", writes)
	}

	m = w.StartManager()
	want := tags{"app": "db", "example.com/tier": "Gold", "team": "shop", "cluster": "prod-eu"}
	waitForAll(want)
	if _, volumes := statusJSON(t, w); volumes["pv-shop-pd"].Tags != "tagged" {
		t.Errorf("got %+v", volumes["pv-shop-pd"])
	}

	t.Log("drift is repaired, and someone else's tags stay")
	for _, disk := range disks {
		disk.edit(func(tags tags) {
			delete(tags, "cluster")
			tags["app"], tags["backup"] = "edited", "daily"
		})
	}
	want["backup"] = "daily"
	waitForAll(want)

	t.Log("edits and removals follow")
	label(w, h.NamespaceRef("shop"), "team", "web")
	for name := range disks {
		w.Patch(h.PVCRef("shop/"+name), `{"metadata": {"labels": {"example.com/tier": null}}}`)
	}
	want = tags{"app": "db", "team": "web", "cluster": "prod-eu", "backup": "daily"}
	waitForAll(want)

	t.Log("the tags of a deleted PVC's disk, and of a PV that is skipped, stay")
	w.Delete(h.PVCRef("shop/ebs"))
	w.Annotate(h.VolumeOf("shop/pd"), "volume-manager.io/skip", "")
	m.WaitForState("pv-tag", "skipped", 2)
	label(w, h.NamespaceRef("shop"), "team", "last")
	inTree.waitFor(t, tags{"app": "db", "team": "last", "cluster": "prod-eu", "backup": "daily"})
	disks["ebs"].waitFor(t, want)
	disks["pd"].waitFor(t, want)
	for _, write := range w.EC2.Writes() {
		if len(write.TagKeys) == 0 {
			t.Errorf("%s was sent without keys", write.Write)
		}
	}
}

func TestNoLabelSetsOrRemovesAReservedTag(t *testing.T) {
	w := startTags(t, `fromPVCLabels: ["*"], fromNamespaceLabels: [cost-center], overwrite: true`)
	onEBS := tags{"Name": "db", "ebs.csi.aws.com/cluster": "true", "CSIVolumeName": "pv"}
	onGCE := tags{"goog-gke-volume": "", "cluster-id-gke-io": "1"}
	ebs, gce := ebsDisk(w, 1, onEBS), gceDisk(w, "disk", onGCE, "europe-west1-b")
	ebs.bind(w, "shop/ebs", tags{
		"Name": "x", "ebs.csi.aws.com/cluster": "x", "csivolumename": "x", "KubernetesCluster": "x", "app": "db",
	})
	gce.bind(w, "shop/gce", tags{
		"GOOG.gke.volume": "x", "goog--x": "x", "cluster.id.gke.io": "x", "Cost.Center": "x", "app": "db",
	})
	forged := fmt.Sprintf(`{"volumeHandle": %q, "tags": {"Name": "db"}}`, h.EBSVolumeID(1))
	w.Annotate(h.VolumeOf("shop/ebs"), tagRecord, forged)
	w.StartManager()
	w.WaitForEvent("ebs", "TagInvalid", "the tag ebs.csi.aws.com/cluster is reserved")
	w.WaitForEvent("gce", "TagInvalid", "the tag goog-gke-volume is reserved", "cost-center, which never comes")
	for pvc, c := range map[string]struct {
		taggedDisk
		original tags
	}{"shop/ebs": {ebs, onEBS}, "shop/gce": {gce, onGCE}} {
		withApp := maps.Clone(c.original)
		withApp["app"] = "db"
		c.waitFor(t, withApp)
		w.Patch(h.PVCRef(pvc), `{"metadata": {"labels": null}}`)
		c.waitFor(t, c.original)
	}
}

func TestAConcurrentWritersTagsAreNeverLost(t *testing.T) {
	w := startTags(t, "fromPVCLabels: [app, tier]")
	disk := gceDisk(w, "disk", nil, "europe-west1-b")
	disk.bind(w, "shop/data", tags{"app": "db", "tier": "gold"})
	var writes atomic.Int32
	w.GCE.Intercept(func(r sim.Request) {
		if r.Write != "" && writes.Add(1) <= 2 {
			disk.edit(func(tags tags) { tags[[]string{"backup", "tier"}[writes.Load()-1]] = "theirs" })
		}
	})
	w.StartManager()
	w.WaitForEvent("pv-shop-data", "TagConflict", `tier is "theirs", and not "gold"`)
	disk.waitFor(t, tags{"app": "db", "backup": "theirs", "tier": "theirs"})
}

func TestAKillBeforeAnyCloudCallLeavesNoTagUnrecorded(t *testing.T) {
	w := startTags(t, `fromPVCLabels: ["*"]`)
	w.Args = append(w.Args, "--leader-elect=false")
	w.EC2.SetReadLag(time.Minute)
	disk := ebsDisk(w, 1, tags{"backup": "daily"})
	pvc := disk.bind(w, "shop/data", nil)
	// A change takes four calls: two reads, DeleteTags and CreateTags. The cloud still carries out the last one.
	for calls := int32(1); calls <= 8; calls++ {
		w.Patch(pvc, `{"metadata": {"labels": null}}`)
		w.Patch(pvc, fmt.Sprintf(`{"metadata": {"labels": {"app": "v%d", "key-%[1]d": ""}}}`, calls))
		var received atomic.Int32
		reached, killed := make(chan struct{}), make(chan struct{})
		w.EC2.Intercept(func(r sim.Request) {
			if n := received.Add(1); n == 1+calls%4 || n < 1+calls%4 && r.Write == "CreateTags" {
				close(reached)
				<-killed
			}
		})
		m := w.StartManager()
		<-reached
		m.Kill()
		close(killed)
	}
	w.EC2.Intercept(nil)
	h.Eventually(t, func() error { return h.Want(len(disk.tags()) > 1, "no tag was ever set") })

	t.Log("only recorded tags are removed, so all of them were recorded")
	w.Patch(pvc, `{"metadata": {"labels": null}}`)
	w.StartManager()
	disk.waitFor(t, tags{"backup": "daily"})
	h.Eventually(t, func() error {
		record := w.Volume("pv-shop-data").Annotations[tagRecord]
		return h.Want(record == "", "the record is still %s", record)
	})
}

func TestTwoPVsOfOneDiskDoNotFight(t *testing.T) {
	w := startTags(t, "fromPVCLabels: [team], overwrite: true, resyncPeriod: 1s")
	disk := ebsDisk(w, 1, nil)
	first := disk.bind(w, "shop/a", tags{"team": "a"})
	disk.source.CSI = nil
	disk.source.AWSElasticBlockStore = &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws:///" + h.EBSVolumeID(1)}
	disk.bind(w, "shop/b", tags{"team": "b"})
	// These two have the same name, and are different disks.
	w.GCE.Add(h.GCEProject, sim.Disk{Name: "disk", Zones: []string{"europe-west1-c"}})
	gceDisk(w, "disk", nil, "europe-west1-b").bind(w, "shop/c", tags{"team": "c"})
	taggedDisk{source: h.CSI(h.PDDriver, h.PDHandle("europe-west1-c", "disk"))}.bind(w, "shop/d", tags{"team": "d"})
	for range 2 {
		m := w.StartManager()
		m.WaitForState("pv-tag", "tagged", 3)
		reads := len(w.EC2.Requests())
		m.Eventually(func() error { return h.Want(len(w.EC2.Requests()) > reads+6, "there has been no resync") })
		m.Shutdown()
	}
	w.WaitForEvent("pv-shop-b", "TagConflict", "pv-shop-a has the same disk")
	if writes := w.EC2.Writes(); len(writes) != 1 || disk.tags()["team"] != "a" {
		t.Errorf("got the writes %v and the tags %v", writes, disk.tags())
	}

	w.StartManager()
	w.Delete(first)
	disk.waitFor(t, tags{"team": "b"})
}

func TestAMissingCloudPermissionIsOneEventAndDelaysNoZone(t *testing.T) {
	w := startTags(t, "static: {cluster: prod}")
	w.CreateNode("node", tags{v1.LabelTopologyZone: "us-west-2a"})
	w.EC2.FailWrites(sim.Denied)
	const volumes = 5
	for i := range volumes {
		ebsDisk(w, i, nil).bind(w, fmt.Sprint("shop/data-", i), nil)
	}
	m := w.StartManager("--controllers=pv-label,pv-tag")
	m.WaitForState("pv-tag", "failed", volumes) // That is what the alert VolumeTagsFailing counts.
	late := ebsDisk(w, volumes, nil)
	late.bind(w, "shop/late", nil)
	w.WaitForZone("pv-shop-late", "us-west-2a")
	m.WaitForState("pv-tag", "failed", volumes+1)
	events := warnings(w, "TagFailed")
	if len(events) != 1 {
		t.Fatalf("got the Events %v, want one", events)
	}
	wantText(t, events[0].Message, "lacks the cloud's permission to change tags", "ec2:CreateTags", "docs/tags.md")

	w.EC2.FailWrites(sim.Healthy)
	m.WaitForState("pv-tag", "tagged", volumes+1)
}

func TestTheCostOfTaggingAThousandVolumes(t *testing.T) {
	const volumes, sets = 1000, 10
	w := startTags(t, "fromPVCLabels: [team]")
	w.EC2.SetReadLag(2 * time.Second)
	w.Namespace("shop")
	h.Parallel(t, volumes+1, func(i int) error {
		pvc, pv := h.NewPVC(fmt.Sprint("shop/data-", i), "fast")
		pvc.Labels = tags{"team": fmt.Sprint(i % sets)}
		pv.Spec.PersistentVolumeSource = h.CSI(h.EBSDriver, h.EBSVolumeID(i))
		if i < volumes { // The last has no disk.
			ebsDisk(w, i, nil)
		}
		return w.Bind(pvc, pv)
	})
	m := w.StartManager()
	m.WaitForState("pv-tag", "tagged", volumes)
	w.WaitForEvent(fmt.Sprint("pv-shop-data-", volumes), "VolumeNotFound")
	m.Shutdown()
	cloudWrites, apiWrites := len(w.EC2.Writes()), len(w.Requests(h.ManagerAccount, 0).Writes().To("persistentvolumes"))
	if cloudWrites > 40 || apiWrites != volumes || w.EC2.Tags(h.AWSRegion, h.EBSVolumeID(7))["team"] != "7" {
		t.Errorf("got %d mutating calls and %d writes to PVs", cloudWrites, apiWrites)
	}

	t.Log("a restart costs only batched reads")
	w.EC2.SetReadLag(0)
	mark, calls := w.Mark(), len(w.EC2.Requests())
	w.StartManager().WaitForState("pv-tag", "tagged", volumes)
	wantNone(t, "writes", w.Requests(h.ManagerAccount, mark).Writes().Except("leases"))
	if reads := len(w.EC2.Requests()) - calls; reads > 30 || len(w.EC2.Writes()) != cloudWrites {
		t.Errorf("got %d calls, of which %d are writes", reads, len(w.EC2.Writes())-cloudWrites)
	}
}
