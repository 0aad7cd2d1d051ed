package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

func leaseHolder(w *h.World) string {
	leases := w.Kube.CoordinationV1().Leases(h.ManagerNamespace)
	lease, err := leases.Get(w.T.Context(), "volume-controller-manager", metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

func TestServingAndOrderedShutdown(t *testing.T) {
	w := start(t)
	sockets := h.Must(os.MkdirTemp("/tmp", "s"))(t)
	t.Cleanup(func() { _ = os.RemoveAll(sockets) })
	w.Environment = append(w.Environment, "TMPDIR="+sockets)
	m := w.StartManager("--logging-format=json")
	m.WaitForLog("Controller started")

	w.Grant("scraper", "", rbacv1.PolicyRule{NonResourceURLs: []string{"/metrics"}, Verbs: []string{"get"}})
	for _, c := range []struct {
		path, token string
		want        int
	}{
		{"/healthz", "", http.StatusOK},
		{"/livez", "", http.StatusOK},
		{"/readyz", "", http.StatusOK},
		{"/metrics", "", http.StatusForbidden},
		{"/metrics", "forged", http.StatusUnauthorized},
		{"/metrics", w.Token("nobody"), http.StatusForbidden},
		{"/metrics", w.Token("scraper"), http.StatusOK},
	} {
		if status, _ := m.Get(c.path, c.token); status != c.want {
			t.Errorf("%s with the token %.8q: %d, want %d", c.path, c.token, status, c.want)
		}
	}

	provider := m.Child("volume-provider-gce")
	h.Check(t, syscall.Kill(provider, syscall.SIGSTOP)) // A frozen provider must not block the shutdown.
	m.Shutdown()
	if holder := leaseHolder(w); holder != "" || h.Alive(provider) {
		t.Errorf("left behind: Lease holder %q, provider alive %t", holder, h.Alive(provider))
	}
	if left := h.Must(os.ReadDir(sockets))(t); len(left) > 0 {
		t.Errorf("left behind in TMPDIR: %v", left)
	}
	log := m.Log()
	released := strings.Index(log, "Released the Lease")
	if released < 0 || released > strings.Index(log, "Stopping the providers") {
		t.Errorf("the Lease must be released before the providers stop:\n%s", log)
	}
	for line := range strings.Lines(log) {
		if !json.Valid([]byte(line)) {
			t.Errorf("this log line is not valid JSON: %s", line)
		}
	}

	t.Log("providers exit when the manager is killed, and the next manager removes their sockets")
	m = w.StartManager()
	provider = m.Child("volume-provider-aws")
	h.Check(t, syscall.Kill(provider, syscall.SIGSTOP))
	m.Kill()
	h.Eventually(t, func() error { return h.Want(!h.Alive(provider), "the provider is still running") })
	w.Run("plan", "--controllers=pv-label").OK(t)
	if left := h.Must(os.ReadDir(sockets))(t); len(left) > 0 {
		t.Errorf("left behind in TMPDIR: %v", left)
	}
}

func TestBadInputGivesOneClearMessage(t *testing.T) {
	w := start(t)
	config := func(body string) string { return "--config=" + h.WriteFile(t, "config.yaml", h.ConfigHeader+body) }
	kubeconfig := func(content string) string { return "--kubeconfig=" + h.WriteFile(t, "kubeconfig", content) }
	closed := fmt.Sprintf("https://127.0.0.1:%d", h.FreePort())
	aws := h.Binary(t, "volume-provider-aws")
	for _, c := range []struct{ arg, want string }{
		{"--controllers=*,-pv-labels", `"pv-labels" is not a known controller`},
		{"--providers=absent", "volume-provider-absent does not exist"},
		{"--providers=../aws", "not a valid provider name"},
		{"--plugin-dir=" + t.TempDir(), "does not exist"},
		{"--pv-selector=a in b", "--pv-selector"},
		{"--pv-node-affinity=sometimes", "must be one of always, unbound, never"},
		{"--labels-exclusion-pattern=a)(b", "`a)(b` does not compile"},
		{"--schedule-configmap=settings", "NAMESPACE/NAME"},
		{"--gc-allow-kinds=Endpoints", "not a protected kind"},
		{"--webhook-port=70000", "--webhook-port"},
		{"--leader-elect-lease-duration=1s", "--leader-elect"},
		{"--no-such-flag", "unknown flag"},
		{"paln", "unknown command"},
		{"--kubeconfig=", "pass --kubeconfig"},
		{"--kubeconfig=/nonexistent/kubeconfig", "/nonexistent/kubeconfig"},
		{kubeconfig("clusters: ["), "reading the kubeconfig"},
		{kubeconfig(""), "missing or empty"},
		{"--kubeconfig=" + w.KubeconfigFor(closed, "token"), "cannot reach the API server at " + closed},
		{"--kubeconfig=" + w.KubeconfigFor(w.Config.Host, "forged"), "refuses the kubeconfig's credentials"},
		{"--config=/nonexistent/config.yaml", "/nonexistent/config.yaml"},
		{config("providers:\n- name: aws\n  pth: x\n"), `line 5: unknown key "pth"`},
		{config("providers:\n- name: aws\n  config: {region: us-east-1}\n"), `unknown field "region"`},
		{config("providers:\n- name: aws\n"), "no region"},
		{config("providers:\n- name: gce\n  config: {endpoint: 'localhost:80'}\n"), "http://HOST"},
		{
			config(fmt.Sprintf(`providers:
- {name: aws, config: &c {regions: [us-east-1]}}
- {name: duplicate, path: %s, config: *c}
`, aws)),
			"both support",
		},
	} {
		result := w.Run(c.arg, "--secure-port=0")
		oneError := strings.Count(result.Stderr, "Error: ") == 1
		stackTrace := strings.Contains(result.Stderr, "goroutine ")
		if result.Status != 1 || !strings.Contains(result.Stderr, c.want) || !oneError || stackTrace {
			t.Errorf("%s: exit status %d, want 1 and one error with %q:\n%s",
				c.arg, result.Status, c.want, result.Stderr)
		}
	}
}

func TestBinariesRunByHand(t *testing.T) {
	t.Parallel()
	manager := h.Binary(t, "volume-controller-manager")
	wantText(t, h.Run(t, nil, manager, "--help").OK(t),
		"Manager flags:", "Leader election flags:", "--providers", "\n  explain  ")
	wantText(t, h.Run(t, nil, manager, "plan", "--help").OK(t), "--detailed-exit-code", "--pv-selector")
	wantText(t, h.Run(t, nil, manager, "--version").OK(t), "volume-controller-manager ", "go1.")

	aws := h.Binary(t, "volume-provider-aws")
	dir := filepath.Join(t.TempDir(), "plugins")
	if result := h.Run(t, nil, aws); result.Status != 2 || !strings.Contains(result.Stderr, "--providers=aws") {
		t.Errorf("running a provider directly gave %+v, want exit status 2 and a hint", result)
	}
	h.Run(t, nil, aws, "install", dir).OK(t)
	installed := filepath.Join(dir, "volume-provider-aws")
	h.Run(t, nil, installed, "install", dir).OK(t) // The running binary replaces itself.
	wantText(t, h.Run(t, nil, installed, "--version").OK(t), "volume-provider-aws ")
	if files := h.Must(os.ReadDir(dir))(t); len(files) != 1 {
		t.Errorf("install left the files %v, want only the binary", files)
	}
	result := h.Run(t, nil, aws, "install", installed)
	if result.Status != 1 || !strings.Contains(result.Stderr, "not a directory") {
		t.Errorf("installing into a regular file gave %+v, want exit status 1 and the cause", result)
	}
}
