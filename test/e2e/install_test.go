package e2e

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

const release = "volume-controller-manager"

func helm(t *testing.T, w *h.World, args ...string) h.Result {
	t.Helper()
	home := t.TempDir()
	env := []string{"KUBECONFIG=" + w.Kubeconfig, "HELM_CACHE_HOME=" + home, "HELM_CONFIG_HOME=" + home}
	return h.Run(t, env, h.Tool(t, "helm"), append(args, "--namespace="+h.ManagerNamespace)...)
}

// install installs the chart, and configures later managers as the release does. It also checks that the API server
// would admit the release's Pods.
func install(t *testing.T, w *h.World, args ...string) h.Rendered {
	t.Helper()
	upgrade := []string{"upgrade", "--install", "--reset-values", release, h.Path(t, "deploy/chart")}
	helm(t, w, append(upgrade, args...)...).OK(t)
	rendered := h.Rendered(h.Decode(t, helm(t, w, "get", "manifest", release).OK(t)))
	spec := rendered.Deployment(t).Spec.Template.Spec
	w.Args = append(rendered.Args(t), "--kubeconfig="+w.Account(spec.ServiceAccountName))
	w.ConfigFile = rendered.ConfigFile(t, w.Clouds)

	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "admitted"}, Spec: spec}
	dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	h.Must(w.Kube.CoreV1().Pods(h.ManagerNamespace).Create(t.Context(), pod, dryRun))(t)
	w.WaitForAuthorizer()
	return rendered
}

func TestTheChart(t *testing.T) {
	h.Tool(t, "helm")
	w := start(t)
	// This Namespace enforces the restricted Pod Security Standard.
	w.Apply("%s", h.Must(os.ReadFile(h.Path(t, "deploy/namespace.yaml")))(t))
	w.Namespace(h.DriverNamespace)
	w.Namespace("shop")

	t.Log("the chart installs with its default values, and grants no dangerous permission")
	install(t, w)
	for _, permission := range []struct{ verb, resource string }{
		{"get", "secrets"},
		{"list", "secrets"},
		{"create", "secrets"},
		{"delete", "persistentvolumes"},
		{"delete", "persistentvolumeclaims"},
	} {
		if w.May(permission.verb, permission.resource, h.ManagerNamespace) {
			t.Errorf("the manager may %s %s", permission.verb, permission.resource)
		}
	}

	t.Log("with every provider enabled, the webhook labels a new volume, using the chart's Service and Secret")
	install(t, w,
		"--values="+h.Path(t, "test/harness/chart/values.yaml"),
		"--set=providers.csi-addons.networkPolicy.enabled=true",
		`--set-json=gc={"namespaces": ["shop"], "rules": [`+
			`{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch", "delete"]}]}`,
	)
	// The test cluster has no Service network, so the Service is replaced by an ExternalName for localhost.
	port := h.FreePort()
	service := core("Service", h.ManagerNamespace+"/"+release)
	w.Delete(service)
	w.Apply(`
apiVersion: v1
kind: Service
metadata: {namespace: %s, name: %s}
spec: {type: ExternalName, externalName: localhost}
`, h.ManagerNamespace, release)
	patch := fmt.Appendf(nil, `[{"op": "replace", "path": "/webhooks/0/clientConfig/service/port", "value": %d}]`, port)
	webhooks := w.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations()
	h.Must(webhooks.Patch(t.Context(), release, types.JSONPatchType, patch, metav1.PatchOptions{}))(t)
	m := w.StartManager(webhookPort(port))
	h.Eventually(t, func() error { return bornLabelled(w) })
	w.Class("fast", h.Reclaim.Key("schedule"), "@yearly")
	pvc := w.PVC("shop/data", "fast")
	w.Annotate(pvc, h.Reclaim.Key("schedule"), "@yearly")
	w.WaitForSchedule(h.Reclaim, pvc.Key, "@yearly")
	owner := w.Owner("shop/app")
	owner.Simple("ConfigMap", "new", 2)
	owner.Simple("ConfigMap", "old", 1)
	owner.Commit(2)
	w.WaitForEvent("app", "StaleChildrenDeleted")
	m.Shutdown()
	w.Delete(service)

	t.Log("each controller starts with only the permissions that the chart grants for it")
	all := []string{"pv-label", "pv-tag", "schedule", "cronjob", "job", "snapshot", "gc"}
	w.InstallSnapshotCRDs()
	for _, name := range all {
		args := []string{"--set=webhook.enabled=false"}
		for _, other := range all {
			args = append(args, fmt.Sprintf("--set=controllers.%s=%t", other, other == name))
		}
		install(t, w, args...)
		m := w.StartManager()
		m.WaitForLog(`"Controller started" controller="` + name + `"`)
		m.Shutdown()
	}

	checkUserRoles(t, w)
	checkColumns(t, w)

	t.Log("the manager runs under other names and an existing account, with the chart's settings")
	rendered := install(t, w,
		"--set=fullnameOverride=volumes,nameOverride=volumes,commonLabels.team=storage,logLevel=2,webhook.port=443",
		"--set=serviceAccount.create=false,serviceAccount.name=existing",
		"--set=settings.schedule-precedence=sc-first,settings.cronjob-stagger-window=0",
		"--set=monitoring.tokenSecret.create=true",
	)
	wantText(t, fmt.Sprint(rendered.Deployment(t).Spec.Template.Spec.SecurityContext.Sysctls), "port_start 443")
	m = w.StartManager(webhookPort(h.FreePort()))
	m.WaitForLog(`precedence="sc-first" from="ConfigMap volume-manager/volumes-settings" staggerWindow="0s"`)
	if status, body := m.Get("/metrics", w.Token("volumes-metrics")); status != http.StatusOK {
		t.Errorf("the account of monitoring.tokenSecret gets %d for /metrics: %s", status, body)
	}
	t.Log("a replica that has never led exposes the series that the availability alerts select")
	m.WaitForMetric(1, "leader_election_master_status", `name="volume-controller-manager"`)
	standby := w.StartManager(webhookPort(h.FreePort()))
	_, series := standby.Get("/metrics", w.Token("volumes-metrics"))
	wantText(t, series,
		`leader_election_master_status{name="volume-controller-manager"} 0`,
		"volume_manager_reclaimed_bytes_total 0",
	)
	standby.Shutdown()
	m.Shutdown()
	wantNone(t, "forbidden requests", w.Requests("existing", 0).Forbidden())

	t.Log("with hostNetwork, the API server admits the Pods where the Namespace allows it")
	const unrestricted = `{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": null}}}`
	w.Patch(h.NamespaceRef(h.ManagerNamespace), unrestricted)
	install(t, w, "--set=hostNetwork=true,webhook.port=10260,securePort=10261")

	helm(t, w, "uninstall", release).OK(t)
	w.WaitForSchedule(h.Reclaim, pvc.Key, "@yearly")
}

func TestThePlainManifests(t *testing.T) {
	kustomize := h.Tool(t, "kustomize")
	w := start(t)
	w.Apply("%s", h.Run(t, nil, kustomize, "build", h.Path(t, "deploy")).OK(t))
	w.WantKept(h.Ref{APIVersion: "apps/v1", Kind: "Deployment", Key: h.ManagerNamespace + "/" + release})
	installed := w.List(crdVersion, crdKind)
	if want := len(h.Must(os.ReadDir(h.Path(t, "deploy/crds")))(t)); len(installed) != want {
		t.Errorf("%d CRDs were installed, want the %d in deploy/crds", len(installed), want)
	}
	for _, crd := range installed {
		wantProtected(t, &crd)
	}

	defaultNamespace := regexp.MustCompile(`(?m)(namespace[:=] ?|=)"?volume-manager\b.*$`)
	for namespace, base := range map[string]string{"whole": "deploy", "without-crds": "deploy/manifests"} {
		t.Logf("with an overlay that moves %s to another namespace, the manager leads and works", base)
		overlay := t.TempDir()
		resource := h.Must(filepath.Rel(overlay, h.Path(t, base)))(t)
		content := fmt.Appendf(nil, "namespace: %s\nresources: [%q]\n", namespace, resource)
		h.Check(t, os.WriteFile(filepath.Join(overlay, "kustomization.yaml"), content, 0o600))
		manifest := h.Run(t, nil, kustomize, "build", overlay).OK(t)
		if stale := defaultNamespace.FindString(manifest); stale != "" {
			t.Errorf("the overlay still has %s", stale)
		}
		w.Namespace(namespace)
		w.Apply("%s", manifest)
		w.WaitForAuthorizer()

		rendered := h.Rendered(h.Decode(t, manifest))
		w.Args = append(rendered.Args(t), "--kubeconfig="+w.KubeconfigOf(namespace, release))
		w.ConfigFile = rendered.ConfigFile(t, w.Clouds)
		m := w.StartManager(webhookPort(h.FreePort()))
		m.WaitForMetric(1, "leader_election_master_status", `name="volume-controller-manager"`)
		w.WantKept(h.Ref{APIVersion: "coordination.k8s.io/v1", Kind: "Lease", Key: namespace + "/" + release})
		pvc := w.PVC(namespace+"/data", "")
		w.Annotate(pvc, h.Reclaim.Key("schedule"), "@yearly")
		w.WaitForSchedule(h.Reclaim, pvc.Key, "@yearly")
		m.Eventually(func() error { return webhookCertificateIsFor(w, namespace) })
		m.Shutdown()
	}
}

// webhookCertificateIsFor checks that the webhook calls the Service in a namespace, and trusts a certificate for it.
func webhookCertificateIsFor(w *h.World, namespace string) error {
	t := w.T
	webhooks := w.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations()
	client := h.Must(webhooks.Get(t.Context(), release, metav1.GetOptions{}))(t).Webhooks[0].ClientConfig
	if client.Service.Namespace != namespace {
		return fmt.Errorf("the webhook calls a Service in %s, want %s", client.Service.Namespace, namespace)
	}
	secret := h.Must(w.Kube.CoreV1().Secrets(namespace).Get(t.Context(), release+"-webhook", metav1.GetOptions{}))(t)
	certificates, err := cert.ParseCertsPEM(secret.Data[v1.TLSCertKey])
	if err != nil {
		return err
	}
	roots, err := cert.NewPoolFromBytes(client.CABundle)
	if err != nil {
		return err
	}
	_, err = certificates[0].Verify(x509.VerifyOptions{DNSName: release + "." + namespace + ".svc", Roots: roots})
	return err
}
