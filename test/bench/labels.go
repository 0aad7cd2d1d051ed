package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

const cloudLatency = 100 * time.Millisecond

// newDisk creates the ith disk, on AWS and GCE in turn, and returns a volume for it.
func newDisk(w *h.World, i int) *v1.PersistentVolume {
	name := fmt.Sprintf("pvc-%036d", i)
	pv := h.NewVolume(name, h.CSI(h.EBSDriver, h.EBSVolumeID(i)))
	if i%2 == 0 {
		w.EC2.Add(h.AWSRegion, sim.Volume{ID: h.EBSVolumeID(i), Zone: "us-west-2a"})
	} else {
		w.GCE.Add(h.GCEProject, sim.Disk{Name: name, Zones: []string{"europe-west1-b"}})
		pv.Spec.PersistentVolumeSource = h.CSI(h.PDDriver, h.PDHandle("europe-west1-b", name))
	}
	addDeployMetadata(pv)
	return pv
}

// backlog starts a cluster with n unlabelled PVs.
func (b *bench) backlog(t h.T, n int) *h.World {
	w := b.startWorld(t)
	w.EC2.SetLatency(cloudLatency)
	w.GCE.SetLatency(cloudLatency)
	h.Parallel(t, n, func(i int) error {
		_, err := w.Kube.CoreV1().PersistentVolumes().Create(t.Context(), newDisk(w, i), metav1.CreateOptions{})
		return err
	})
	return w
}

func (b *bench) labelsFloor(t h.T, n int) result {
	const patch = `{
		"metadata": {
			"labels": {"topology.kubernetes.io/zone": "us-west-2a", "topology.kubernetes.io/region": "us-west-2"},
			"annotations": {"volume-manager.io/node-affinity-added": "true"}
		},
		"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [
			{"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["us-west-2a"]}
		]}]}}}
	}`
	return floor(b.backlog(t, n), n, func(send sendFunc, client rest.Interface, i int) error {
		name := fmt.Sprintf("pvc-%036d", i)
		return send(client.Patch(types.MergePatchType).AbsPath("/api/v1/persistentvolumes", name), patch)
	})
}

func (b *bench) labels(t h.T, n int, floor result) {
	w := b.backlog(t, n)
	w.ManagerKubeconfig()
	meter := startMeter(w)
	m := w.StartManager("--controllers=pv-label")
	aws, gce := m.Child("volume-provider-aws"), m.Child("volume-provider-gce")
	// The manager has only just become ready, so counting its CPU time from here omits little more than its startup.
	meter.client = []int{m.PID()}
	meter.before.client = cpuSeconds(t, m.PID())
	providers, clouds := cpuSeconds(t, aws, gce), cpuSeconds(t, os.Getpid())
	profiled := b.profileCPU(w, m, "labels", n, n)
	meter.awaitWrites(n)
	providers = cpuSeconds(t, aws, gce) - providers
	clouds = cpuSeconds(t, os.Getpid()) - clouds
	// The clock starts when the controller first asks for the volumes, so its list and its lookups count.
	meter.start = w.Requests(h.ManagerAccount, 0).To("persistentvolumes")[0].Received
	awaitState(t, m, n, "pv-label", "labelled")
	b.compare("backlog of PVs", n, meter.read(h.ManagerAccount), floor)
	cloudCalls := len(w.EC2.Requests()) + len(w.GCE.Requests())
	b.record("backlog of PVs: PVs per cloud call", n, "%.0f", float64(n)/float64(cloudCalls))
	b.record("backlog of PVs: CPU of providers", n, "%.2fs, and of the simulated clouds %.2fs", providers, clouds)
	b.recordMemory(t, "backlog of PVs: memory of manager", n, m.PID())
	b.recordMemory(t, "backlog of PVs: memory of aws", n, aws)
	b.recordMemory(t, "backlog of PVs: memory of gce", n, gce)
	profiled()
	b.profileHeap(w, m, "labels", n)
}

// percentile99 returns the 99th percentile, in milliseconds.
func percentile99(samples []time.Duration) float64 {
	slices.Sort(samples)
	return samples[len(samples)*99/100-1].Seconds() * 1000
}

// latency measures times that do not depend on the number of objects. They are recorded under the first size.
func (b *bench) latency(t h.T) {
	const samples = 200
	n := b.sizes[0]
	w := b.backlog(t, 0)
	port := h.FreePort()
	url := fmt.Sprintf("https://127.0.0.1:%d/mutate-persistentvolume", port)
	leader := w.StartManager(fmt.Sprint("--webhook-port=", port))
	leader.WaitForLog(`"Controller started" controller="pv-label"`)

	client := h.InsecureClient()
	client.Transport.(*http.Transport).DisableKeepAlives = false
	var admitted, labelled []time.Duration
	hasZone := metav1.ListOptions{LabelSelector: v1.LabelTopologyZone, ResourceVersion: "0"}
	changes := h.Must(w.Kube.CoreV1().PersistentVolumes().Watch(t.Context(), hasZone))(t)
	defer changes.Stop()
	for i := range samples {
		pv := newDisk(w, i)
		review := fmt.Appendf(nil, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
			"uid": "1", "operation": "CREATE", "kind": {"version": "v1", "kind": "PersistentVolume"}, "object": %s
		}}`, h.Must(json.Marshal(pv))(t))
		start := time.Now()
		response, err := client.Post(url, "application/json", bytes.NewReader(review))
		h.Check(t, err)
		answer, _ := io.ReadAll(response.Body)
		admitted = append(admitted, time.Since(start)-cloudLatency)
		h.Check(t, response.Body.Close())
		h.Check(t, h.Want(bytes.Contains(answer, []byte(`"patch"`)), "not patched: %s", answer))

		w.CreateVolume(pv)
		start = time.Now()
		event := <-changes.ResultChan()
		labelled = append(labelled, time.Since(start)-cloudLatency)
		h.Check(t, h.Want(event.Type == watch.Added, "the watch of labelled PVs gave %v", event))
	}
	b.record("one new PV: p99 over the cloud, by webhook", n, "%.1fms", percentile99(admitted))
	b.record("one new PV: p99 over the cloud, by controller", n, "%.1fms", percentile99(labelled))

	var slowest time.Duration
	for range 5 {
		standby := w.StartManager()
		start := time.Now()
		leader.Shutdown()
		standby.WaitForLog(`"Controller started" controller="pv-label"`)
		slowest = max(slowest, time.Since(start))
		leader = standby
	}
	b.record("handover on SIGTERM: slowest of 5", n, "%.1fs", slowest.Seconds())

	frozen := leader.Child("volume-provider-aws")
	start := time.Now()
	h.Check(t, syscall.Kill(frozen, syscall.SIGSTOP))
	leader.WaitForMetric(1, "volume_manager_provider_restarts_total")
	b.record("a frozen provider is replaced in", n, "%.1fs", time.Since(start).Seconds())
}
