package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

func TestGettingStarted(t *testing.T) {
	h.Tool(t, "helm")
	h.Tool(t, "kubectl")
	w := start(t)
	w.InstallSnapshotCRDs()
	w.SnapshotClass("ebs", h.EBSDriver, true)
	w.Class("gp3")
	w.PVC("shop/data", "gp3", onSource(ebsVolume(w, 0).Spec.PersistentVolumeSource))

	// The commands run in a stand-in for the clone, as one of them writes a file.
	clone := t.TempDir()
	h.Check(t, os.Symlink(h.Path(t, "deploy"), filepath.Join(clone, "deploy")))
	h.Check(t, os.Symlink(filepath.Dir(h.Binary(t, "volume-controller-manager")), filepath.Join(clone, "bin")))
	w.Environment = append(w.Environment, "AWS_ENDPOINT_URL="+w.EC2.URL)
	env := slices.Concat(w.Environment, []string{"KUBECONFIG=" + w.Kubeconfig, "HOME=" + t.TempDir()})
	exports := strings.TrimPrefix(commandsUnder(t, "getting-started.md", "1. Build it"), "make build\n")
	follow := func(heading string) string {
		script := "cd " + clone + "\n" + exports + commandsUnder(t, "getting-started.md", heading)
		return h.Run(t, env, "bash", "-euc", script).OK(t)
	}

	wantText(t, follow("2. Preview the zones"), "pv-shop-data", zoneA, "1 irreversible")
	follow("3. Install it")
	// The cluster has no kubelet, so the test starts what the Deployment would.
	rendered := h.Rendered(h.Decode(t, helm(t, w, "get", "manifest", release).OK(t)))
	w.Args = append(rendered.Args(t), "--kubeconfig="+w.Account(h.ManagerAccount), "--webhook-port=0")
	w.ConfigFile = rendered.ConfigFile(t, w.Clouds)
	w.WaitForAuthorizer()
	m := w.StartManager()
	w.WaitForZone("pv-shop-data", zoneA)

	wantText(t, follow("4. Add a policy"), "snapshot: 1 matched", "daily-snapshots created")
	m.WaitForState("snapshot", "scheduled", 1)
	w.WaitForPolicy("daily-snapshots", "1 matched")
	wantText(t, follow("5. Check it"), "1 matched", "shop/data", zoneA, "never, in", "0 with problems")
}
