package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

// applyDeployment applies that of the chart, with a configuration file and further arguments. It starts no process.
func applyDeployment(w *h.World, configFile string, firstArgs ...string) {
	w.Namespace(h.ManagerNamespace)
	chart := h.RenderedForTests(w.T)
	deployment, configMap := chart.Deployment(w.T), chart.First(w.T, "ConfigMap")
	container := &deployment.Spec.Template.Spec.Containers[0]
	container.Args = slices.Concat(firstArgs, container.Args)
	h.Check(w.T, unstructured.SetNestedField(configMap.Object, h.ConfigHeader+configFile, "data", "config.yaml"))
	w.ApplyObjects(&deployment, configMap)
}

// runBare runs the manager's binary as a cluster's admin, with no flags but those given. The simulator's endpoint is in
// the environment, which is the caller's own.
func runBare(w *h.World, args ...string) h.Result {
	env := append(w.Env(),
		"KUBECONFIG="+w.KubeconfigFor(w.Config.Host, w.Config.BearerToken),
		"AWS_ENDPOINT_URL="+w.EC2.URL,
		"AWS_REGION="+h.AWSRegion,
	)
	return h.Run(w.T, env, h.Binary(w.T, "volume-controller-manager"), args...)
}

const fromCluster = "--from-cluster=" + h.ManagerNamespace

func TestFromClusterUsesTheInstalledConfiguration(t *testing.T) {
	w := start(t)
	w.InstallCRDs()
	w.Class("fast", h.Reclaim.Key("schedule"), "@weekly")
	w.PVC("shop/data", "fast", pinnedToWrongZone(w))
	w.CreateVolume(ebsVolume(w, 0))
	w.Settings("{schedule-precedence: storageclass}")
	if got := runBare(w, "plan", fromCluster); got.Status != 1 || !strings.Contains(got.Stderr, "no Deployment") {
		t.Errorf("without a manager: %+v", got)
	}

	trap, marker := sim.NewEC2(t), filepath.Join(t.TempDir(), "was-run")
	script := h.WriteFile(t, "volume-provider-aws", "#!/bin/sh\ntouch "+marker+"\n")
	h.Check(t, os.Chmod(script, 0o700))
	applyDeployment(w, fmt.Sprintf(`
pluginDir: %[1]s
pvLabel: {nodeAffinity: never}
providers:
- name: aws
  path: %[2]s
  sha256: %[3]s
  env: {AWS_ENDPOINT_URL: %[4]q}
  config: {regions: [%[5]s], endpoint: %[4]q}
- {name: acme, attach: /run/acme.sock, config: {token: secret}}
`, filepath.Dir(script), script, strings.Repeat("a", 64), trap.URL, h.AWSRegion), "--plugin-dir", filepath.Dir(script))

	plan := runBare(w, "plan", fromCluster).OK(t)
	wantText(t, plan,
		"TopologyMismatch", "pv-shop-data (PVC shop/data)", "(0 irreversible)", "precedence is sc-first",
		"provider aws were left out", "config.endpoint, env, path, sha256", "--config",
		"provider acme is not loaded", "The manager is not running",
	)
	// The provider that is not loaded may be the one that supports the volume.
	wantNoText(t, plan, "ScheduleUnsupported")
	if _, err := os.Stat(marker); err == nil || len(trap.Requests()) > 0 {
		t.Errorf("the cluster chose a binary or an endpoint: %v, %d requests", err, len(trap.Requests()))
	}

	t.Log("explicit flags win, and the caller's file adds to the installed one")
	wantText(t, runBare(w, "plan", fromCluster, "--pv-node-affinity=always").OK(t), "(1 irreversible)")
	own := fmt.Sprintf("%sproviders: [{name: aws, config: {endpoint: %q}}]", h.ConfigHeader, w.EC2.URL)
	plan = runBare(w, "plan", fromCluster, "--config", h.WriteFile(t, "own.yaml", own)).OK(t)
	wantText(t, plan, "TopologyMismatch", "(0 irreversible)")
	wantNoText(t, plan, "config.endpoint")
	broken := h.WriteFile(t, "broken.yaml", h.ConfigHeader+"providers: [{name: aws, config: {noSuchKey: 1}}]")
	if got := runBare(w, "plan", fromCluster, "--config", broken); strings.Count(got.Stderr, "To go on without") != 1 {
		t.Errorf("with a provider that fails: %+v", got)
	}
	wantText(t, runBare(w, "status", fromCluster, "--providers=").OK(t), "aws is not loaded", "2 PVs were not checked")

	t.Log("a script gets no all-clear while a binary is missing")
	got := runBare(w, "status", fromCluster, "-l", "no=such", "--detailed-exit-code")
	if got.Status != 1 || !strings.Contains(got.Stderr, "the binary of provider acme is missing") {
		t.Errorf("got %+v", got)
	}

	t.Log("a manager without providers supports no volume, but a command without them cannot tell")
	w.CreateJob(h.Reclaim, "by-hand", "shop/data", "")
	applyDeployment(w, "")
	wantText(t, runBare(w, "status", fromCluster).OK(t), "ScheduleUnsupported", "The manager has no provider")
	wantNoText(t, runBare(w, "plan", "-o", "json").OK(t), "no provider supports")

	t.Log("a region that the manager takes from its node is pointed out")
	applyDeployment(w, "providers: [{name: aws}]")
	wantText(t, runBare(w, "status", fromCluster).OK(t), "aws takes its regions from the node")
}

func TestTheCommandsInAlertsWorkAsWritten(t *testing.T) {
	w := start(t)
	w.InstallCRDs()
	w.PVC("shop/data", "", pinnedToWrongZone(w))
	applyDeployment(w, "providers: [{name: aws, config: {regions: ["+h.AWSRegion+"]}}]")
	alerts := string(h.Must(os.ReadFile(h.Path(t, "deploy/chart/monitoring/alerts.yaml")))(t))
	labels := strings.NewReplacer("{{ $labels.namespace }}", "shop", "{{ $labels.persistentvolumeclaim }}", "data")
	commands := regexp.MustCompile("`volume-controller-manager ([^`]*)`").FindAllStringSubmatch(alerts, -1)
	if len(commands) < 5 {
		t.Fatalf("found only the commands %q", commands)
	}
	for _, command := range commands {
		wantText(t, runBare(w, strings.Fields(labels.Replace(command[1]))...).OK(t), "TopologyMismatch")
	}
}
