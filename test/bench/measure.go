package main

import (
	"encoding/json"
	"os"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

const (
	floorAccount = "floor"
	longEnough   = 30 * time.Minute
)

// result is what the audit log and the kernel say of some work.
type result struct {
	// took runs from the meter's start to the end of the last write.
	took              time.Duration
	writes, forbidden int
	// server is the CPU time of etcd and the API server, and client that of whoever wrote.
	server, client float64
}

// meter is the state of a quiet cluster before some work.
type meter struct {
	w      *h.World
	mark   int64
	start  time.Time
	before result
	client []int
}

// startMeter takes the processes that are about to write, as far as they run already.
func startMeter(w *h.World, client ...int) *meter {
	settle(w)
	before := result{server: cpuSeconds(w.T, w.ControlPlanePIDs()...), client: cpuSeconds(w.T, client...)}
	return &meter{w: w, mark: w.Mark(), start: time.Now(), before: before, client: client}
}

// awaitWrites looks only at the new part of the audit log, and seldom, so that waiting takes no CPU time from the work.
func (m *meter) awaitWrites(n int) {
	for mark, deadline := m.mark, time.Now().Add(longEnough); n > 0; time.Sleep(250 * time.Millisecond) {
		var entries int
		entries, mark = m.w.CountRequests(mark)
		n -= entries
		h.Check(m.w.T, h.Want(time.Now().Before(deadline) && m.w.T.Context().Err() == nil, "%d writes are missing", n))
	}
	settle(m.w)
}

func (m *meter) read(account string) result {
	r := result{server: cpuSeconds(m.w.T, m.w.ControlPlanePIDs()...) - m.before.server, client: cpuSeconds(m.w.T, m.client...) - m.before.client}
	requests := m.w.Requests(account, m.mark)
	writes := requests.Writes().Except("leases", "events")
	if r.writes, r.forbidden = len(writes), len(requests.Forbidden()); len(writes) > 0 {
		r.took = slices.MaxFunc(writes, func(a, b h.Request) int { return a.At.Compare(b.At) }).At.Sub(m.start)
	}
	return r
}

// compare files some work against its floor.
func (b *bench) compare(work string, n int, r, floor result) {
	b.record(work+": time over the floor", n, "%.2f (%.1fs, floor %.1fs)", r.took.Seconds()/floor.took.Seconds(), r.took.Seconds(), floor.took.Seconds())
	b.record(work+": CPU of control plane", n, "%.1fs, floor %.1fs", r.server, floor.server)
	b.record(work+": CPU of manager", n, "%.2fs, floor %.2fs", r.client, floor.client)
	// The machine's speed cancels out of this one.
	b.record(work+": manager's CPU over the control plane's", n, "%.3f, floor %.3f", r.client/r.server, floor.client/floor.server)
	b.record(work+": writes each", n, "%.2f", float64(r.writes)/float64(n))
}

// floor makes n objects' writes with as many in flight as the manager has. Like the manager it is a ServiceAccount, so
// that it too is authenticated, queued and audited, and it too asks only for metadata back.
func floor(w *h.World, n int, write func(send func(*rest.Request, string) error, client rest.Interface, i int) error) result {
	w.Grant(floorAccount, "", h.Rule("*", "*", "*"))
	config := rest.CopyConfig(w.Config)
	config.BearerToken = w.Token(floorAccount)
	client := h.Must(kubernetes.NewForConfig(config))(w.T).Discovery().RESTClient()
	send := func(request *rest.Request, body string) error {
		const metadata = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
		return request.SetHeader("Accept", metadata).Param("fieldManager", floorAccount).Body([]byte(body)).Do(w.T.Context()).Error()
	}
	meter := startMeter(w, os.Getpid())
	h.Parallel(w.T, n, func(i int) error { return write(send, client, i) })
	settle(w)
	return meter.read(floorAccount)
}

// await polls seldom, as a scrape costs the manager CPU time. The times come from the audit log, not from here.
func await(t h.T, m *h.Manager, want int, name string, labels ...string) {
	h.EventuallyWithin(t, longEnough, func() error {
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

// dress gives an object the labels and annotations of one that a deploy tool applied. The API server adds managedFields.
func dress(obj metav1.Object) {
	obj.SetLabels(map[string]string{
		"team": "shop", "app.kubernetes.io/name": "postgresql", "app.kubernetes.io/instance": obj.GetName(),
		"app.kubernetes.io/managed-by": "Helm", "helm.sh/chart": "postgresql-15.5.38",
	})
	annotations := map[string]string{"meta.helm.sh/release-name": obj.GetName(), "meta.helm.sh/release-namespace": "shop", "pv.kubernetes.io/bound-by-controller": "yes"}
	obj.SetAnnotations(annotations)
	applied, _ := json.Marshal(obj)
	annotations[v1.LastAppliedConfigAnnotation] = string(applied)
}
