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
	w.StartControllerManager("endpoints-controller,endpointslice-controller," +
		"statefulset-controller,deployment-controller,replicaset-controller")
	var kept []h.Ref
	keep := func(refs ...h.Ref) { kept = append(kept, refs...) }

	t.Log("Kubernetes copies the gc labels of three old-generation children onto the objects that it creates for them")
	app := w.Owner("shop/app")
	podTemplate := fmt.Sprintf(`
spec:
  selector: {matchLabels: %[1]s}
  template:
    metadata: {labels: %[1]s}
    spec: {containers: [{name: c, image: c}]}`, app.Marks(1))
	parents := []h.Ref{
		app.Child(core("Service", "shop/web"), 1, "spec: {selector: {app: web}, ports: [{port: 80}]}"),
		app.Child(h.Ref{APIVersion: "apps/v1", Kind: "Deployment", Key: "shop/web"}, 1, podTemplate),
		app.Child(h.Ref{APIVersion: "apps/v1", Kind: "StatefulSet", Key: "shop/db"}, 1, podTemplate+`
  serviceName: web
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`),
	}
	for _, parent := range parents {
		w.Annotate(parent, "gc.volume-manager.io/keep", "")
	}
	for _, derived := range []struct{ apiVersion, kind string }{
		{"v1", "Endpoints"},
		{"discovery.k8s.io/v1", "EndpointSlice"},
		{"v1", "PersistentVolumeClaim"},
		{"apps/v1", "ReplicaSet"},
		{"apps/v1", "ControllerRevision"},
		{"v1", "Pod"},
	} {
		h.Eventually(t, func() error {
			before := len(kept)
			for _, obj := range w.List(derived.apiVersion, derived.kind) {
				if obj.GetLabels()["gc.volume-manager.io/generation"] == "1" {
					keep(h.RefOf(&obj))
				}
			}
			return h.Want(len(kept) > before, "no %s has inherited the gc labels", derived.kind)
		})
	}
	keep(parents...)
	keep(
		app.Simple("ConfigMap", "current", 2),
		app.Simple("ConfigMap", "newer", 3),
		app.Simple("ConfigMap", "malformed", "1.0"),
		app.Simple("Secret", "protected", 1),
	)
	var stale []h.Ref
	for i := range 20 {
		stale = append(stale, app.Simple([]string{"ConfigMap", "ServiceAccount"}[i%2], fmt.Sprint("stale-", i), 1))
	}
	app.Commit(2)

	// This owner has applied only part of generation 2.
	halfway := w.Owner("shop/halfway")
	notYet := halfway.Simple("ConfigMap", "not-yet-applied", 1)
	keep(halfway.Simple("ConfigMap", "applied", 2))
	halfway.Commit(1)

	// This owner was restored from a backup, so its annotation has an earlier UID.
	restored := w.Owner("shop/restored")
	w.Annotate(h.RefOf(restored.Unstructured), "gc.volume-manager.io/committed", "the-old-uid/5")
	keep(restored.Simple("ConfigMap", "restored-new", 1), restored.Simple("ConfigMap", "restored-old", 5))

	// This owner is deleted, and another object takes its name.
	replaced := w.Owner("shop/recreated")
	keep(replaced.Simple("ConfigMap", "first-old", 1), replaced.Simple("ConfigMap", "first-new", 2))
	w.Delete(h.RefOf(replaced.Unstructured))
	w.Owner("shop/recreated").Commit(2)

	flags := []string{"--controllers=gc", "--gc-namespaces=shop", "--gc-allow-kinds=pvc,Pod,replicasets,StatefulSet"}
	reader := "--kubeconfig=" + w.Account("reader", h.Rule("*", "*", "get,list"))
	wantText(t, w.Run(append(flags, "plan", "-o", "wide", reader)...).OK(t),
		"Plan: 20 changes (20 irreversible)",
		"assumes the permission to delete",
		`ConfigMap/shop/malformed is kept, as its label gc.volume-manager.io/generation is "1.0"`,
		"Secret/shop/protected is kept, as its kind is collected only when --gc-allow-kinds names Secret",
		"Endpoints/shop/web is kept",
		"not below the committed 1",
		"as after a restore",
		"another object has that name",
	)

	collector := "--kubeconfig=" + w.Account("collector", h.Rule("*", "*", "*"))
	m := w.StartManager(append(flags, collector)...)
	w.WaitForEvent("app", "StaleChildrenDeleted", "Deleted 20 of")
	h.Check(t, w.Gone(stale...))
	// All four owners wait. That includes app, because of its child of generation 3.
	m.WaitForState("gc", "waiting", 4)
	w.WantKept(append(kept, notYet)...)

	t.Log("an owner commits its new generation without one of the old children")
	halfway.Commit(2)
	w.WaitForEvent("halfway", "StaleChildrenDeleted")
	m.WaitForMetric(21, "volume_manager_gc_deletions_total")
	m.Shutdown()
	w.WantKept(kept...)
	if writes := w.Requests("collector", 0).Writes().Except("leases"); len(writes) != 21+2 {
		t.Errorf("got %d writes, want 21 deletions and 2 Events: %v", len(writes), writes)
	}
	if logged := strings.Count(m.Log(), "Deleted a stale child"); logged != 21 {
		t.Errorf("%d deletions were logged, want 21", logged)
	}
}

func TestAPlanThatCannotCheckAChildFails(t *testing.T) {
	w := start(t)
	app := w.Owner("shop/app")
	app.Simple("ConfigMap", "old", 1)
	app.Simple("ConfigMap", "new", 2)
	app.Commit(2)
	wantIncomplete := func(kubeconfig string, texts ...string) {
		t.Helper()
		result := w.Run("plan", "--controllers=gc", "--gc-namespaces=shop", "--kubeconfig="+kubeconfig)
		h.Check(t, h.Want(result.Status == 1, "got %+v, want the status 1", result))
		wantText(t, result.Stdout, texts...)
	}
	wantIncomplete(w.Account("lister", h.Rule("*", "*", "list")), "you may not get configmaps")

	t.Log("a type cannot be listed, as its conversion webhook is down")
	const crd = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: widgets.example.com},
  spec: {group: example.com, scope: Namespaced, names: {kind: Widget, plural: widgets},
    conversion: {strategy: Webhook,
      webhook: {conversionReviewVersions: [v1], clientConfig: {url: "https://127.0.0.1:1"}}},
    versions: [
      {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}},
      {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}]}}`
	w.Apply(crd)
	h.Eventually(t, func() error {
		return w.Kube.Discovery().RESTClient().Post().AbsPath("/apis/example.com/v1/namespaces/shop/widgets").
			Body([]byte(`{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "one"}}`)).
			Do(t.Context()).Error()
	})
	wantIncomplete(w.Account("reader", h.Rule("*", "*", "get,list")), "listing widgets.example.com", "1 change")
}

func TestTheExampleOperator(t *testing.T) {
	w := start(t)
	w.Namespace("shop")
	kubeconfig := w.Account("operator")
	w.Grant("operator", "shop", h.Rule("", "configmaps", "get,list,create,update,patch,delete"))
	env := []string{"KUBECONFIG=" + kubeconfig, "NAMESPACE=shop"}
	operator := h.StartProcess(t, env, h.Build(t, "./test/examples/operator"))
	site := func(revision int, pages string) {
		w.Apply(`
apiVersion: v1
kind: ConfigMap
metadata: {namespace: shop, name: site, labels: {example.com/site: ''}}
data: {revision: '%d', pages: %q}
`, revision, pages)
	}
	page := func(name string) h.Ref { return core("ConfigMap", "shop/site-"+name) }
	site(1, "home prices contact")
	operator.Eventually(func() error { return h.Want(w.Get(page("index")) != nil, "the index page does not exist") })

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
			t.Errorf("two SelfSubjectRulesReviews were sent %s apart, want at least 50s", gap)
		}
	}
}
