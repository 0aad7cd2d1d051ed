package e2e

import (
	"fmt"
	"strings"
	"testing"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

func core(kind, key string) h.Ref { return h.Ref{APIVersion: "v1", Kind: kind, Key: key} }

func TestTheCollectorDeletesOnlyWhatIsProvablyStale(t *testing.T) {
	w := start(t)
	w.StartControllerManager("endpoints-controller,endpointslice-controller,statefulset-controller,deployment-controller,replicaset-controller")
	var kept []h.Ref
	keep := func(refs ...h.Ref) { kept = append(kept, refs...) }

	t.Log("the controllers of Kubernetes copy the marks of these three, which are of the old generation but kept")
	app := w.Owner("shop/app")
	template := fmt.Sprintf("selector: {matchLabels: %[1]s}, template: {metadata: {labels: %[1]s}, spec: {containers: [{name: c, image: c}]}}", app.Marks(1))
	parents := []h.Ref{
		app.Child(core("Service", "shop/web"), 1, "spec: {selector: {app: web}, ports: [{port: 80}]}"),
		app.Child(h.Ref{APIVersion: "apps/v1", Kind: "Deployment", Key: "shop/web"}, 1, "spec: {"+template+"}"),
		app.Child(h.Ref{APIVersion: "apps/v1", Kind: "StatefulSet", Key: "shop/db"}, 1,
			"spec: {serviceName: web, "+template+", volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}"),
	}
	for _, parent := range parents {
		w.Annotate(parent, "gc.volume-manager.io/keep", "")
	}
	for _, kind := range [][2]string{{"v1", "Endpoints"}, {"discovery.k8s.io/v1", "EndpointSlice"}, {"v1", "PersistentVolumeClaim"}, {"apps/v1", "ReplicaSet"}, {"apps/v1", "ControllerRevision"}, {"v1", "Pod"}} {
		h.Eventually(t, func() error {
			before := len(kept)
			for _, obj := range w.List(kind[0], kind[1]) {
				if obj.GetLabels()["gc.volume-manager.io/generation"] == "1" {
					keep(h.RefOf(&obj))
				}
			}
			return h.Want(len(kept) > before, "no %s has inherited the marks", kind[1])
		})
	}
	keep(parents...)
	keep(app.Simple("ConfigMap", "current", 2), app.Simple("ConfigMap", "newer", 3), app.Simple("ConfigMap", "malformed", "1.0"), app.Simple("Secret", "guarded", 1))
	var stale []h.Ref
	for i := range 20 {
		stale = append(stale, app.Simple([]string{"ConfigMap", "ServiceAccount"}[i%2], fmt.Sprint("stale-", i), 1))
	}
	app.Commit(2)

	halfway := w.Owner("shop/halfway")
	notYet := halfway.Simple("ConfigMap", "not-yet-applied", 1)
	keep(halfway.Simple("ConfigMap", "applied", 2))
	halfway.Commit(1)

	restored := w.Owner("shop/restored")
	w.Annotate(h.RefOf(restored.Unstructured), "gc.volume-manager.io/committed", "the-old-uid/5")
	keep(restored.Simple("ConfigMap", "restored-new", 1), restored.Simple("ConfigMap", "restored-old", 5))

	first := w.Owner("shop/reborn")
	keep(first.Simple("ConfigMap", "first-old", 1), first.Simple("ConfigMap", "first-new", 2))
	w.Delete(h.RefOf(first.Unstructured))
	w.Owner("shop/reborn").Commit(2)

	flags := []string{"--controllers=gc", "--gc-namespaces=shop", "--gc-allow-kinds=pvc,Pod,replicasets,StatefulSet"}
	plan := w.Run(append(flags, "plan", "--kubeconfig="+w.Account("reader", h.Rule("*", "*", "get,list")))...).OK(t)
	wantText(t, plan, "Plan: 20 changes (20 irreversible)", "assumes the right to delete",
		`ConfigMap/shop/malformed is kept, as its label gc.volume-manager.io/generation is "1.0"`,
		"Secret/shop/guarded is kept, as its kind is collected only when --gc-allow-kinds names Secret",
		"Endpoints/shop/web is kept", "not below the committed 1", "as after a restore", "another object has that name")

	collector := "--kubeconfig=" + w.Account("collector", h.Rule("*", "*", "*"))
	m := w.StartManager(append(flags, collector)...)
	w.WaitForEvent("app", "StaleChildrenDeleted", "Deleted 20 of")
	h.Check(t, w.Gone(stale...))
	m.WaitForState("gc", "waiting", 4) // The first too, for its child of generation 3.
	w.WantKept(append(kept, notYet)...)

	t.Log("the apply is finished without the one child")
	halfway.Commit(2)
	w.WaitForEvent("halfway", "StaleChildrenDeleted")
	m.WaitForMetric(21, "volume_manager_gc_deletions_total")
	m.Shutdown()
	w.WantKept(kept...)
	if writes := w.Requests("collector", 0).Writes().Except("leases"); len(writes) != 21+2 || strings.Count(m.Log(), "Deleted a stale child") != 21 {
		t.Errorf("want 21 deletions, each logged, and 2 Events: %v", writes)
	}
}

func TestTheExampleOperator(t *testing.T) {
	w := start(t)
	w.Namespace("shop")
	kubeconfig := w.Account("operator")
	w.Grant("operator", "shop", h.Rule("", "configmaps", "get,list,create,update,patch,delete"))
	operator := h.StartProcess(t, []string{"KUBECONFIG=" + kubeconfig, "NAMESPACE=shop"}, h.Build(t, "./test/examples/operator"))
	site := func(revision int, pages string) {
		w.Apply("apiVersion: v1\nkind: ConfigMap\nmetadata: {namespace: shop, name: site, labels: {example.com/site: ''}}\ndata: {revision: '%d', pages: %q}", revision, pages)
	}
	page := func(name string) h.Ref { return core("ConfigMap", "shop/site-"+name) }
	site(1, "home prices contact")
	operator.Eventually(func() error { return h.Want(w.Get(page("index")) != nil, "no pages") })

	site(2, "home NOT_A_NAME prices")
	operator.WaitForLog("NOT_A_NAME")
	w.WantKept(page("prices"), page("contact"))
	site(3, "home")
	operator.WaitForLog("deleted 2 stale pages")
	w.WantKept(page("home"), page("index"))
	site(1, "home")
	operator.WaitForLog("must never go down")

	requests := w.Requests("operator", 0)
	wantNone(t, "forbidden requests", requests.Forbidden())
	reviews := requests.To("selfsubjectrulesreviews")
	for i := 1; i < len(reviews); i++ {
		if gap := reviews[i].At.Sub(reviews[i-1].At); gap.Seconds() < 50 {
			t.Errorf("two reviews %s apart", gap)
		}
	}
}
