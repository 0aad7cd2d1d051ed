package e2e

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

const azureZoneKey = "topology.disk.csi.azure.com/zone"

func startFourClouds(t *testing.T) *h.World {
	w := start(t)
	w.AddAzureAndOpenStack()
	w.Args = append(w.Args, "--controllers=pv-label")
	return w
}

func addZonalNode(w *h.World, region, zone string) {
	w.CreateNode(zone, map[string]string{v1.LabelTopologyRegion: region, v1.LabelTopologyZone: zone})
}

func inTreeAzureDisk(name string) v1.PersistentVolumeSource {
	source := &v1.AzureDiskVolumeSource{DiskName: name, DataDiskURI: h.AzureHandle(name)}
	source.Kind = new(v1.AzureManagedDisk)
	return v1.PersistentVolumeSource{AzureDisk: source}
}

// placePod returns the Node that the scheduler gives a pod of a PVC, which would rather be in any zone but one.
func placePod(w *h.World, pvc, avoid string) (node string) {
	w.Annotate(h.PVCRef("shop/"+pvc), "pv.kubernetes.io/bind-completed", "yes")
	w.Apply(`
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: %[1]s}
spec:
  containers: [{name: database, image: database}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: %[1]s}}]
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions: [{key: topology.kubernetes.io/zone, operator: NotIn, values: [%[2]q]}]
`, pvc, avoid)
	h.Eventually(w.T, func() error {
		pod := h.Must(w.Kube.CoreV1().Pods("shop").Get(w.T.Context(), pvc, metav1.GetOptions{}))(w.T)
		node = pod.Spec.NodeName
		return h.Want(node != "", "the pod is not scheduled: %v", pod.Status.Conditions)
	})
	return node
}

func TestFourCloudsAtOnceWithTheScheduler(t *testing.T) {
	w := startFourClouds(t)
	w.ConfigFile += "pvTag: {fromPVCLabels: [example.com/team]}\n"
	w.StartScheduler()
	for region, zones := range map[string][]string{
		h.AWSRegion:      {"us-west-2a"},
		h.GCERegion:      {"europe-west1-b"},
		"eastus":         {"eastus-1", "eastus-2"},
		sim.CinderRegion: {"az1", "az2"},
	} {
		for _, zone := range zones {
			addZonalNode(w, region, zone)
		}
	}
	for i, name := range []string{"csi", "in-tree", "orphan"} {
		w.Azure.Add(sim.ManagedDisk{
			ID: h.AzureHandle(name), Location: "eastus", Zone: "2", Created: longAgo(),
			Tags: tags{"k8s-azure-created-by": "kubernetes-azure-dd"},
		})
		w.Cinder.Add(sim.CinderVolume{
			ID: h.CinderVolumeID(i), Zone: "az2", Created: longAgo(),
			Metadata: tags{"cinder.csi.openstack.org/cluster": "kubernetes"},
		})
	}
	cinder := &v1.CinderPersistentVolumeSource{VolumeID: h.CinderVolumeID(1)}
	volumes := map[string]struct {
		source v1.PersistentVolumeSource
		zone   string
	}{
		"aws":            {ebsDisk(w, 0, nil).source, "us-west-2a"},
		"gce":            {gceDisk(w, "disk", nil, "europe-west1-b").source, "europe-west1-b"},
		"azure":          {h.CSI(h.AzureDriver, h.AzureHandle("csi")), "eastus-2"},
		"azure-in-tree":  {inTreeAzureDisk("IN-TREE"), "eastus-2"},
		"cinder":         {h.CSI(h.CinderDriver, h.CinderVolumeID(0)), "az2"},
		"cinder-in-tree": {v1.PersistentVolumeSource{Cinder: cinder}, "az2"},
	}
	for name, volume := range volumes {
		taggedDisk{source: volume.source}.bind(w, "shop/"+name, tags{"example.com/team": "shop"})
	}
	m := w.StartManager("--controllers=pv-label,pv-tag")
	m.WaitForState("pv-label", "labelled", len(volumes))
	m.WaitForState("pv-tag", "tagged", len(volumes))
	for name, volume := range volumes {
		w.WaitForZone("pv-shop-"+name, volume.zone)
		if node := placePod(w, name, volume.zone); node != volume.zone {
			t.Errorf("the pod of %s is in %s, and its disk in %s", name, node, volume.zone)
		}
	}
	onAzure, onCinder := w.Azure.Tags(h.AzureHandle("in-tree")), w.Cinder.Metadata(h.CinderVolumeID(1))
	if onAzure["example.com_team"] != "shop" || onCinder["example.com/team"] != "shop" {
		t.Errorf("got the tags %v and %v", onAzure, onCinder)
	}
	wantOrphans(t, w, []string{"--kubeconfig=" + w.Kubeconfig}, 0,
		strings.ToLower(h.AzureHandle("orphan")), h.CinderVolumeID(2))
	if strings.Contains(m.Log(), "s3cret") {
		t.Error("the manager's log has a secret")
	}
}

func requireLabel(key string, values ...string) *v1.VolumeNodeAffinity {
	requirement := v1.NodeSelectorRequirement{Key: key, Operator: v1.NodeSelectorOpIn, Values: values}
	term := v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{requirement}}
	return &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{term}}}
}

func TestAzureDisksThatAreInNoZone(t *testing.T) {
	w := startFourClouds(t)
	w.ConfigFile += "pvLabel: {renameBetaAffinity: true}\n"
	w.CreateNode("node", tags{v1.LabelTopologyRegion: "eastus", v1.LabelTopologyZone: "0", azureZoneKey: ""})
	const betaZone = v1.LabelFailureDomainBetaZone
	// The affinity of each volume before and after.
	volumes := map[string][2]*v1.VolumeNodeAffinity{
		"static":        {},
		"by-the-driver": {requireLabel(azureZoneKey, ""), requireLabel(azureZoneKey, "")},
		"fault-domain":  {requireLabel(v1.LabelTopologyZone, "0"), requireLabel(v1.LabelTopologyZone, "0")},
		"beta":          {requireLabel(betaZone, "0"), requireLabel(v1.LabelTopologyZone, "0")},
		"beta-gone":     {requireLabel(betaZone, "1"), requireLabel(betaZone, "1")},
	}
	for name, affinity := range volumes {
		w.Azure.Add(sim.ManagedDisk{ID: h.AzureHandle(name), Location: "eastus"})
		pv := h.NewVolume(name, inTreeAzureDisk(name))
		pv.Spec.NodeAffinity = affinity[0]
		w.CreateVolume(pv)
	}
	m := w.StartManager()
	w.WaitForEvent("beta-gone", "TopologyUnmatched", "No Node would match the standard keys either")
	m.WaitForState("pv-label", "labelled", len(volumes)-1)
	for name, affinity := range volumes {
		h.Eventually(t, func() error {
			pv := w.Volume(name)
			return h.Want(maps.Equal(pv.Labels, tags{v1.LabelTopologyRegion: "eastus"}) &&
				pv.Spec.NodeAffinity.String() == affinity[1].String(),
				"%s has %v and %v", name, pv.Labels, pv.Spec.NodeAffinity)
		})
	}
	if events := warnings(w, "TopologyMismatch"); len(events) > 0 {
		t.Errorf("got %v", events)
	}
}

func TestACinderZoneThatNoNodeHasNeverBecomesAffinity(t *testing.T) {
	w := startFourClouds(t)
	zones := []string{"nova", sim.CinderRegion + "-ssd"}
	for i, zone := range zones {
		w.Cinder.Add(sim.CinderVolume{ID: h.CinderVolumeID(i), Zone: zone})
		w.CreateVolume(h.NewVolume(fmt.Sprint("pv-", i), h.CSI(h.CinderDriver, h.CinderVolumeID(i))))
	}
	wantText(t, w.Run("plan").OK(t), "no changes, 2 warnings") // There is no Node at all yet.
	addZonalNode(w, sim.CinderRegion, "az1")
	w.StartManager().WaitForState("pv-label", "unmatched", 2)
	wantNone(t, "writes", w.Requests(h.ManagerAccount, 0).Writes().To("persistentvolumes"))

	addZonalNode(w, sim.CinderRegion, "nova")
	w.WaitForZone("pv-0", "nova")
	if pv := w.Volume("pv-1"); pv.Spec.NodeAffinity != nil || len(pv.Labels) > 0 {
		t.Errorf("got %v and %v", pv.Labels, pv.Spec.NodeAffinity)
	}
}

func TestTheCallsOfABacklogAndOfOneVolumeOnAzureAndOpenStack(t *testing.T) {
	const backlog, disks = 1000, 50000
	w := startFourClouds(t)
	addZonalNode(w, "eastus", "eastus-1")
	addZonalNode(w, sim.CinderRegion, "nova")
	w.Azure.SetLatency(50 * time.Millisecond)
	w.Cinder.SetLatency(50 * time.Millisecond)
	addDisks := func(from, to int) {
		for i := from; i < to; i++ {
			w.Azure.Add(sim.ManagedDisk{ID: h.AzureHandle(fmt.Sprint(i)), Location: "eastus", Zone: "1"})
			w.Cinder.Add(sim.CinderVolume{ID: h.CinderVolumeID(i), Zone: "nova"})
		}
	}
	createVolumes := func(i int) error {
		pvs := w.Kube.CoreV1().PersistentVolumes()
		azure := h.NewVolume(fmt.Sprint("azure-", i), h.CSI(h.AzureDriver, h.AzureHandle(fmt.Sprint(i))))
		cinder := h.NewVolume(fmt.Sprint("cinder-", i), h.CSI(h.CinderDriver, h.CinderVolumeID(i)))
		_, azureErr := pvs.Create(t.Context(), azure, metav1.CreateOptions{})
		_, cinderErr := pvs.Create(t.Context(), cinder, metav1.CreateOptions{})
		return errors.Join(azureErr, cinderErr)
	}
	addDisks(0, backlog)
	h.Parallel(t, backlog, createVolumes)
	m := w.StartManager()
	m.WaitForMetric(2*backlog, "volume_manager_writes_total", `result="ok"`)
	onAzure, onCinder := len(w.Azure.Requests()), len(w.Cinder.Requests())
	t.Logf("the backlog took %d calls on Azure, and %d on Cinder", onAzure, onCinder)
	if onAzure > 30 || onCinder > 30 {
		t.Error("want at most 30 on each")
	}

	addDisks(backlog, disks)
	h.Check(t, createVolumes(disks-1))
	m.WaitForMetric(2*backlog+2, "volume_manager_writes_total", `result="ok"`)
	for _, requests := range [][]sim.Request{w.Azure.Requests()[onAzure:], w.Cinder.Requests()[onCinder:]} {
		if len(requests) != 1 || len(requests[0].Keys) != 1 {
			t.Errorf("one new volume took the requests %v", requests)
		}
	}
}
