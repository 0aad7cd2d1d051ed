package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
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

// result is what the audit log says of some work.
type result struct {
	// took runs from a given start to the end of the last write.
	took      time.Duration
	writes    int
	forbidden int
}

func measure(w *h.World, account string, mark int64, start time.Time) result {
	requests := w.Requests(account, mark)
	writes := requests.Writes().Except("leases", "events")
	r := result{writes: len(writes), forbidden: len(requests.Forbidden())}
	if len(writes) > 0 {
		r.took = slices.MaxFunc(writes, func(a, b h.Request) int { return a.At.Compare(b.At) }).At.Sub(start)
	}
	return r
}

func (r result) against(floor result) string {
	return fmt.Sprintf("%.1fs, floor %.1fs: %.2fx", r.took.Seconds(), floor.took.Seconds(), r.took.Seconds()/floor.took.Seconds())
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
	mark, start := w.Mark(), time.Now()
	h.Parallel(w.T, n, func(i int) error { return write(send, client, i) })
	return measure(w, floorAccount, mark, start)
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

// peakMiB is a process's largest resident set so far, which includes the pages of its binary.
func peakMiB(t h.T, pid int) string {
	status := h.Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))(t)
	mib := func(field string) int {
		return h.Must(strconv.Atoi(string(regexp.MustCompile(field + `:\s+(\d+)`).FindSubmatch(status)[1])))(t) / 1024
	}
	return fmt.Sprintf("%d MiB (%d of it the binary)", mib("VmHWM"), mib("RssFile"))
}

// profile saves one of the manager's profiles, if that was asked for.
func (b *bench) profile(w *h.World, m *h.Manager, name, path string) {
	if b.profiles != "" {
		_, body := m.Get("/debug/pprof/"+path, w.Config.BearerToken)
		_ = os.WriteFile(filepath.Join(b.profiles, name+".pprof"), []byte(body), 0o644)
	}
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
