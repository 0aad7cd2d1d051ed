package main

import (
	"encoding/json"
	"os"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

const (
	floorAccount = "floor"
	waitTimeout  = 30 * time.Minute
)

// result is the cost of some work, according to the audit log and the kernel.
type result struct {
	// took runs from the meter's start to the end of the last write, and lastCreate to the end of the last create.
	took, lastCreate  time.Duration
	writes, forbidden int
	// server is the CPU time of etcd and the API server, and client is that of the process that made the writes.
	server, client float64
}

// then returns the cost of this work followed by other work.
func (r result) then(next result) result {
	r.took += next.took
	r.writes += next.writes
	r.forbidden += next.forbidden
	r.server += next.server
	r.client += next.client
	return r
}

// meter measures some work against a snapshot of the idle cluster, taken before the work starts.
type meter struct {
	w      *h.World
	mark   int64
	start  time.Time
	before result
	client []int
}

// startMeter waits for the cluster to be idle. client has the PIDs of the writers, if they are already running.
func startMeter(w *h.World, client ...int) *meter {
	settle(w)
	before := result{server: cpuSeconds(w.T, w.ControlPlanePIDs()...), client: cpuSeconds(w.T, client...)}
	return &meter{w: w, mark: w.Mark(), start: time.Now(), before: before, client: client}
}

// awaitWrites waits for n writes. It polls slowly and reads only the new part of the audit log, so that it takes no CPU
// time from the work being measured.
func (m *meter) awaitWrites(n int) {
	mark := m.mark
	deadline := time.Now().Add(waitTimeout)
	for ; n > 0; time.Sleep(250 * time.Millisecond) {
		var entries int
		entries, mark = m.w.CountRequests(mark)
		n -= entries
		h.Check(m.w.T, h.Want(time.Now().Before(deadline) && m.w.T.Context().Err() == nil, "%d writes are missing", n))
	}
	settle(m.w)
}

func (m *meter) read(account string) result {
	r := result{
		server: cpuSeconds(m.w.T, m.w.ControlPlanePIDs()...) - m.before.server,
		client: cpuSeconds(m.w.T, m.client...) - m.before.client,
	}
	requests := m.w.Requests(account, m.mark)
	writes := requests.Writes().Except("leases", "events")
	r.writes = len(writes)
	r.forbidden = len(requests.Forbidden())
	for _, write := range writes {
		r.took = max(r.took, write.At.Sub(m.start))
		if write.Verb == "create" {
			r.lastCreate = max(r.lastCreate, write.At.Sub(m.start))
		}
	}
	return r
}

// compare records a result next to its floor.
func (b *bench) compare(work string, n int, r, floor result) {
	b.record(work+": time over the floor", n, "%.2f (%.1fs, floor %.1fs)",
		r.took.Seconds()/floor.took.Seconds(), r.took.Seconds(), floor.took.Seconds())
	b.record(work+": CPU of control plane", n, "%.1fs, floor %.1fs", r.server, floor.server)
	b.record(work+": CPU of manager", n, "%.2fs, floor %.2fs", r.client, floor.client)
	// The machine's speed cancels out of this ratio.
	b.record(work+": manager's CPU over the control plane's", n, "%.3f, floor %.3f",
		r.client/r.server, floor.client/floor.server)
	b.record(work+": writes each", n, "%.2f", float64(r.writes)/float64(n))
}

// sendFunc sends a request with the given body.
type sendFunc func(request *rest.Request, body string) error

// floor measures the writes for n objects, with the same concurrency as the manager. Like the manager, it uses a
// ServiceAccount, so its requests are authenticated, queued and audited, and it asks for metadata-only responses.
func floor(w *h.World, n int, write func(send sendFunc, client rest.Interface, i int) error) result {
	w.Grant(floorAccount, "", h.Rule("*", "*", "*"))
	config := rest.CopyConfig(w.Config)
	config.BearerToken = w.Token(floorAccount)
	client := h.Must(kubernetes.NewForConfig(config))(w.T).Discovery().RESTClient()
	send := func(request *rest.Request, body string) error {
		const metadata = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
		return request.SetHeader("Accept", metadata).Param("fieldManager", floorAccount).
			Body([]byte(body)).Do(w.T.Context()).Error()
	}
	meter := startMeter(w, os.Getpid())
	h.Parallel(w.T, n, func(i int) error { return write(send, client, i) })
	settle(w)
	return meter.read(floorAccount)
}

// await waits for a metric to reach a value. It polls slowly, because each scrape costs the manager CPU time. That does
// not affect the measured times, which come from the audit log.
func await(t h.T, m *h.Manager, want int, name string, labels ...string) {
	h.EventuallyWithin(t, waitTimeout, func() error {
		got := m.Metric(name, labels...)
		if got < float64(want) {
			time.Sleep(time.Second)
		}
		return h.Want(got >= float64(want), "%s%v is %v, want %d", name, labels, got, want)
	})
}

func awaitState(t h.T, m *h.Manager, want int, controller, state string) {
	await(t, m, want, "volume_manager_objects", `controller="`+controller+`"`, `state="`+state+`"`)
}

// addDeployMetadata adds the labels and annotations that a deploy tool would. The API server adds managedFields.
func addDeployMetadata(obj metav1.Object) {
	obj.SetLabels(map[string]string{
		"team":                         "shop",
		"app.kubernetes.io/name":       "postgresql",
		"app.kubernetes.io/instance":   obj.GetName(),
		"app.kubernetes.io/managed-by": "Helm",
		"helm.sh/chart":                "postgresql-15.5.38",
	})
	annotations := map[string]string{
		"meta.helm.sh/release-name":            obj.GetName(),
		"meta.helm.sh/release-namespace":       "shop",
		"pv.kubernetes.io/bound-by-controller": "yes",
	}
	obj.SetAnnotations(annotations)
	applied, _ := json.Marshal(obj)
	annotations[v1.LastAppliedConfigAnnotation] = string(applied)
}

// recordIdle records the CPU time and the requests of a manager that has nothing to do.
func (b *bench) recordIdle(w *h.World, m *h.Manager, row string, n int) {
	const idle = 20 * time.Second
	mark, before := w.Mark(), cpuSeconds(w.T, m.PID())
	time.Sleep(idle)
	requests := w.Requests(h.ManagerAccount, mark).Except("leases", "tokenreviews", "selfsubjectrulesreviews", "")
	load := (cpuSeconds(w.T, m.PID()) - before) / idle.Seconds()
	b.record(row, n, "%.1f%% of a core, %d requests", 100*load, len(requests))
}

// removeStatusSubresource lets one write create a custom resource together with its status.
func removeStatusSubresource(w *h.World, crd string) {
	h.Check(w.T, w.Kube.Discovery().RESTClient().Patch(types.JSONPatchType).
		AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd).
		Body([]byte(`[{"op": "remove", "path": "/spec/versions/0/subresources"}]`)).
		Do(w.T.Context()).Error())
}
