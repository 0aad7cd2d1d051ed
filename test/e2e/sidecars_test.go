package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

// otherLoopback returns a loopback address other than 127.0.0.1. It prefers IPv6.
func otherLoopback() string {
	listener, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		return "127.0.0.2"
	}
	_ = listener.Close()
	return "::1"
}

func TestSidecarsComeAndGo(t *testing.T) {
	w := start(t)
	c := startCeph(w)
	w.Class("fast", h.Rotation.Key("schedule"), "@yearly")
	pvc := attachedPVC(w, "data", "node-1")
	// A tenant registers its own sidecar for the same driver and node. A CSIAddonsNode in a trusted namespace points at
	// that sidecar too.
	tenant := w.StartSidecar("shop/impostor", "node-1", "127.0.0.1", sim.NodeReclaim, sim.ControllerReclaim, sim.Rotate)
	w.Apply(`
apiVersion: %s
kind: CSIAddonsNode
metadata: {namespace: storage, name: pointer}
spec: {driver: {name: %s, nodeID: node-1, endpoint: 'pod://impostor.shop:%d'}}
`, h.AddonsVersion, h.CephDriver, tenant.Port)
	m := w.StartManager()
	cronJob := w.WaitForSchedule(h.Rotation, pvc, "@yearly")

	t.Log("a sidecar restarts on a new address")
	c.node.Stop()
	moved := w.CreateJob(h.Reclaim, "moved", pvc, "")
	w.WaitForJob(moved, retrying("rbd.nodeplugin-1"))
	c.node = w.StartSidecar("storage/rbd.nodeplugin-1", "node-1", otherLoopback(), sim.NodeReclaim, sim.Rotate)
	expectResult(t, w, moved, apis.Succeeded)

	t.Log("the driver's leader changes")
	w.Elect("rbd-ctrlplugin-b")
	elected := w.CreateJob(h.Reclaim, "elected", pvc, "")
	w.WaitForJob(elected, retrying("rbd-ctrlplugin-b"))
	successor := w.StartSidecar("storage/rbd.ctrlplugin-b", "node-2", "127.0.0.1", sim.ControllerReclaim)
	expectResult(t, w, elected, apis.Succeeded)
	if len(c.controller.Calls()) != 1 || len(successor.Calls()) != 1 {
		t.Errorf("the old leader got %v and the new one %v, want one call each",
			c.controller.Calls(), successor.Calls())
	}

	t.Log("the provider restarts while a sidecar is down: the Job is retried, and the CronJob is kept")
	c.node.Stop()
	h.Check(t, h.Must(os.FindProcess(m.Child("volume-provider-csi-addons")))(t).Kill())
	retried := w.CreateJob(h.Rotation, "retried", pvc, "")
	w.WaitForJob(retried, retrying("will be retried"))
	w.StartSidecar("storage/rbd.nodeplugin-1", "node-1", otherLoopback(), sim.NodeReclaim, sim.Rotate)
	expectResult(t, w, retried, apis.Succeeded)
	if w.WaitForSchedule(h.Rotation, pvc, "@yearly").UID != cronJob.UID {
		t.Error("the CronJob was re-created")
	}

	t.Log("only the csi-addons finalizer is removed from a deleted CSIAddonsNode")
	registration := h.Ref{APIVersion: h.AddonsVersion, Kind: "CSIAddonsNode", Key: "storage/rbd.ctrlplugin-a"}
	if finalizers := w.Get(registration).GetFinalizers(); len(finalizers) > 0 {
		t.Errorf("the manager added the finalizers %v", finalizers)
	}
	w.Patch(registration,
		`{"metadata": {"finalizers": ["csiaddons.openshift.io/csiaddonsnode", "example.com/theirs"]}}`)
	w.Delete(registration)
	h.Eventually(t, func() error {
		finalizers := w.Get(registration).GetFinalizers()
		return h.Want(slices.Equal(finalizers, []string{"example.com/theirs"}), "the finalizers are %v", finalizers)
	})
	if tenant.Probes()+len(tenant.Calls()) > 0 {
		t.Error("the tenant's sidecar was called")
	}
}

func TestJobsWaitForANodeSidecarThatIsDownAtTheStart(t *testing.T) {
	w := start(t)
	c := startCeph(w)
	pvc := attachedPVC(w, "data", "node-1")
	c.node.Stop()
	w.Patch(h.Ref{APIVersion: "v1", Kind: "Pod", Key: "storage/rbd.nodeplugin-1"},
		`{"status": {"podIP": null, "podIPs": null, "phase": "Pending"}}`, "status")
	w.StartManager()

	jobs := []h.Ref{w.CreateJob(h.Reclaim, "reclaim", pvc, ""), w.CreateJob(h.Rotation, "rotate", pvc, "")}
	for _, job := range jobs {
		w.WaitForJob(job, retrying("storage/rbd.nodeplugin-1 on node node-1 is not running"))
	}
	node := w.StartSidecar("storage/rbd.nodeplugin-1", "node-1", "127.0.0.1", sim.NodeReclaim, sim.Rotate)
	for _, job := range jobs {
		expectResult(t, w, job, apis.Succeeded)
	}
	if len(node.Calls()) != 2 {
		t.Errorf("the node sidecar got %v, want a reclaim and a rotation", node.Calls())
	}
}

func TestJobsWaitForTheFirstNodeSidecarToRegister(t *testing.T) {
	w := start(t)
	w.InstallCRDs()
	w.ConfigFile += w.AddonsProvider
	w.StartSidecar("storage/rbd.ctrlplugin-a", "node-1", "127.0.0.1", sim.ControllerReclaim)
	w.Elect("rbd-ctrlplugin-a")
	pvc := attachedPVC(w, "data", "node-1")
	w.StartManager()

	rotation, reclaim := w.CreateJob(h.Rotation, "rotate", pvc, ""), w.CreateJob(h.Reclaim, "reclaim", pvc, "")
	w.WaitForJob(reclaim, retrying("node node-1 has no csi-addons sidecar"))
	node := w.StartSidecar("storage/rbd.nodeplugin-1", "node-1", "127.0.0.1", sim.NodeReclaim, sim.Rotate)
	expectResult(t, w, reclaim, apis.Succeeded)
	expectResult(t, w, rotation, apis.Succeeded)
	if len(node.Calls()) != 2 {
		t.Errorf("the node sidecar got %v, want a reclaim and a rotation", node.Calls())
	}
}

func TestAProviderThatFindsNoSidecarSaysWhereItLooked(t *testing.T) {
	w := start(t)
	w.InstallCRDs()
	w.ConfigFile += w.AddonsProvider
	m := w.StartManager()
	m.WaitForLog("No sidecar was found")
	wantText(t, m.Log(), "namespaces", "["+h.DriverNamespace+"]")
	job := expectResult(t, w, w.CreateJob(h.Reclaim, "now", attachedPVC(w, "data", "node-1"), ""), apis.Failed,
		"no sidecar was found in ["+h.DriverNamespace+"]", "set namespaces")
	wantNoText(t, job.Status.Message, "--providers")
}

func TestTheTimeoutAppliesToEachCallOfAReclaim(t *testing.T) {
	const timeout = 4 * time.Second
	w := start(t)
	c := startCeph(w)
	w.Settings(fmt.Sprintf("{reclaim-space-timeout: %s}", timeout))
	// Each call takes most of the timeout, so the two together take more.
	slow := func(ctx context.Context, _ sim.Call) ([]int64, error) {
		if deadline, _ := ctx.Deadline(); time.Until(deadline) > timeout {
			t.Errorf("a call may take %s, want at most %s", time.Until(deadline), timeout)
		}
		select {
		case <-ctx.Done():
		case <-time.After(timeout * 11 / 20):
		}
		return nil, ctx.Err()
	}
	c.node.SetAnswer(slow)
	c.controller.SetAnswer(slow)
	w.StartManager()
	job := w.CreateJob(h.Reclaim, "slow", attachedPVC(w, "data", "node-1"), "backOffLimit: 2")
	expectResult(t, w, job, apis.Succeeded)
}

func TestASkippedCallIsVisible(t *testing.T) {
	w := start(t)
	c := startCeph(w)
	c.node.SetAnswer(func(_ context.Context, call sim.Call) ([]int64, error) {
		if call.Volume == "pv-shop-block" {
			return nil, status.Error(codes.Unimplemented, "block-mode space reclaim is not supported")
		}
		return nil, nil
	})
	m := w.StartManager()
	for name, want := range map[string]bool{"block": true, "files": false} {
		job := expectResult(t, w, w.CreateJob(h.Reclaim, name, attachedPVC(w, name, "node-1"), ""), apis.Succeeded)
		conditions := job.Status.Conditions
		if meta.IsStatusConditionTrue(conditions, "CallSkipped") != want ||
			!meta.IsStatusConditionTrue(conditions, "Complete") {
			t.Errorf("%s has the conditions %v", name, conditions)
		}
		if w.Get(h.VolumeOf("shop/" + name)).GetAnnotations()[h.Reclaim.RecordKey("last-success")] == "" {
			t.Errorf("the success on %s is not recorded", name)
		}
	}
	m.WaitForMetric(1, "volume_manager_skipped_calls_total", `call="NodeReclaimSpace"`)
}

func TestAPlaintextSidecarGetsATokenOnlyWhenThatIsSafe(t *testing.T) {
	w := start(t)
	w.InstallCRDs()
	old := h.Must(sim.NewSidecar(t, w.Kube, "127.0.0.1:0", true, sim.Rotate))(t)
	w.RegisterSidecar("storage/old", "node-1", "127.0.0.1", old.Port)
	pvc := attachedPVC(w, "data", "node-1")
	for i, c := range []struct{ setting, want string }{
		{"plaintext: false", "TLS handshake"},
		{"plaintext: true, serviceAccount: " + h.ManagerAccount, "the manager's own"},
		{"plaintext: true", ""},
	} {
		w.ConfigFile = h.ConfigHeader +
			"providers: [{name: csi-addons, config: {namespaces: [storage], " + c.setting + "}}]"
		m := w.StartManager()
		job := w.CreateJob(h.Rotation, fmt.Sprint("case-", i), pvc, "")
		if c.want == "" {
			expectResult(t, w, job, apis.Succeeded)
		} else {
			w.WaitForJob(job, retrying(c.want))
			if old.Probes() > 0 {
				t.Errorf("with %s, the sidecar was sent a token", c.setting)
			}
		}
		w.Delete(job)
		m.Shutdown()
	}
}

func TestAProviderWithAMissingPermissionIsNotSynced(t *testing.T) {
	t.Parallel()
	w := h.StartWorld(t)
	startCeph(w)
	w.ManagerKubeconfig()
	binding := h.Ref{
		APIVersion: "rbac.authorization.k8s.io/v1",
		Kind:       "RoleBinding",
		Key:        h.DriverNamespace + "/" + release + "-sidecars",
	}
	subjects := h.Must(json.Marshal(w.Get(binding).Object["subjects"]))(t)
	w.Patch(binding, `{"subjects": null}`)
	h.Eventually(t, func() error {
		return h.Want(!w.May("list", "pods", h.DriverNamespace), "the manager may still list Pods")
	})
	m := w.StartManager()
	m.WaitForLog("Cannot watch pods in " + h.DriverNamespace)
	if m.Metric("volume_manager_provider_synced", `provider="csi-addons"`) != 0 {
		t.Error("csi-addons is reported as synced")
	}
	if m.Metric("volume_manager_provider_synced", `provider="aws"`) != 1 {
		t.Error("aws is not reported as synced")
	}
	w.Patch(binding, `{"subjects": `+string(subjects)+`}`)
	m.WaitForMetric(1, "volume_manager_provider_synced", `provider="csi-addons"`)
}
