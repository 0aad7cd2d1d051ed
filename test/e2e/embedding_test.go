package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

// startCCM starts the example of a vendor's cloud-controller-manager.
func startCCM(w *h.World, binary string, args ...string) *h.Process {
	return h.StartProcess(w.T, w.Environment, binary, slices.Concat(args, []string{
		"--cloud-provider=acme",
		"--kubeconfig=" + w.Account("ccm", h.Rule("*", "*", "*")),
		"--secure-port=0",
		"--webhook-secure-port=0",
		"--leader-elect=false",
	})...)
}

func onSource(source v1.PersistentVolumeSource) func(*v1.PersistentVolumeClaim, *v1.PersistentVolume) {
	return func(_ *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) { pv.Spec.PersistentVolumeSource = source }
}

func TestInAVendorsCloudControllerManager(t *testing.T) {
	w := start(t)
	w.InstallCRDs()
	w.Class("fast", h.Rotation.Key("schedule"), "@yearly")
	pvc := w.PVC("shop/data", "fast", onSource(h.CSI(h.PDDriver, h.PDHandle(pdZone, "data"))))
	for name, handle := range map[string]string{"found": "north/1", "missing": "nowhere", "busy": "busy/1"} {
		w.CreateVolume(h.NewVolume(name, h.CSI(acmeDriver, handle)))
	}
	binary := h.Build(t, "./test/examples/ccm")

	t.Log("by default only pv-label runs, using the cloud's PVLabeler")
	ccm := startCCM(w, binary)
	w.WaitForZone("found", "north")
	w.WaitForEvent("missing", "VolumeNotFound")
	ccm.WaitForLog(`"schedule" is disabled`)
	w.WaitForSchedule(h.Rotation, pvc.Key, "")

	t.Log("the vendor's own gc keeps its name, and stays enabled")
	ccm.WaitForLog("Collecting Acme's unused load balancers")
	ccm.WaitForLog(`"volume-gc" is disabled`)
	ccm.Kill()

	t.Log("configured providers are used, and --controllers enables the other controllers")
	w.CreateVolume(ebsVolume(w, 0))
	sockets := h.Must(os.MkdirTemp("", "ccm"))(t) // The test's own directory is too long for a socket.
	t.Cleanup(func() { h.Check(t, os.RemoveAll(sockets)) })
	w.Environment = append(w.Environment, "TMPDIR="+sockets)
	ccm = startCCM(w, binary,
		"--controllers=*,schedule",
		"--volume-config="+h.WriteFile(t, "config.yaml", w.ConfigFile),
		"--plugin-dir="+h.Path(t, "bin"),
	)
	w.WaitForZone("ebs-0", zoneA)
	w.WaitForSchedule(h.Rotation, pvc.Key, "@yearly")

	t.Log("SIGTERM leaves neither a provider nor its socket")
	provider := ccm.Child("volume-provider-aws")
	ccm.Stop()
	h.Eventually(t, func() error {
		return h.Want(provider != 0 && !h.Alive(provider), "the provider was not found, or is still running")
	})
	if left := h.Must(os.ReadDir(sockets))(t); len(left) > 0 {
		t.Errorf("%v was left in TMPDIR", left)
	}

	t.Log("when the same binary runs as a provider, its RetryError is reported as throttling")
	dir := t.TempDir()
	h.Check(t, os.Symlink(binary, filepath.Join(dir, "volume-provider-acme")))
	m := w.StartManager("--providers=acme", "--plugin-dir="+dir)
	m.WaitForMetric(1, "volume_manager_provider_calls_total", `result="throttled"`)
	m.WaitForState("pv-label", "labelled", 1)
}

func TestEveryControllerIsEmbeddedWithTheDocumentedPermissions(t *testing.T) {
	w := start(t)
	const account = "kube-system:volume-controller-manager"
	c := startCeph(w)
	w.StartSnapshots()
	w.SnapshotClass("acme", acmeDriver, true)
	w.ManagerKubeconfig()
	w.Apply("%s", example(t, "embedding.md", "kind: ClusterRole"))
	// The csi-addons provider needs the chart's Roles too.
	for role, namespace := range map[string]string{"sidecars": "storage", "sidecar-token": h.ManagerNamespace} {
		w.Apply(`
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: %s, name: ccm}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: volume-controller-manager-%s}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: volume-controller-manager}]
`, namespace, role)
	}
	w.WaitForAuthorizer()
	w.Class("fast")
	onCeph := attachedPVC(w, "ceph", "node-1")
	w.Class("acme", h.Rotation.Key("schedule"), "@every 3s", snapshotSchedule, "@every 3s")
	onAcme := w.PVC("shop/acme", "acme", onSource(h.CSI(acmeDriver, "north/1")))
	label(w, onAcme, "team", "shop")
	w.CreateVolume(h.NewVolume("missing", h.CSI(acmeDriver, "nowhere")))

	ccm := startCCM(w, h.Build(t, "./test/examples/ccm"),
		"--use-service-account-credentials",
		"--controllers=*,pv-tag,schedule,cronjob,job,snapshot",
		"--volume-config="+h.WriteFile(t, "config.yaml", w.ConfigFile+"pvTag: {fromPVCLabels: [team]}\n"),
		"--min-schedule-interval=1s",
		"--manager-namespace="+h.ManagerNamespace,
		"--plugin-dir="+h.Path(t, "bin"),
	)

	t.Log("a provider reaches the cluster with the ServiceAccount's token")
	expectResult(t, w, w.CreateJob(h.Rotation, "ceph", onCeph, ""), apis.Succeeded)
	if calls := c.node.Calls(); len(calls) != 1 {
		t.Errorf("the sidecar got %v, want one rotation", calls)
	}

	t.Log("the cloud labels, tags and rotates the volumes that no provider supports")
	w.WaitForZone("pv-shop-acme", "north")
	ccm.WaitForLog(`disk="north/1" tags={"team":"shop"}`)
	ccm.Eventually(func() error {
		succeeded := func(job apis.Job) bool { return job.Status.Result == apis.Succeeded }
		return h.Want(slices.ContainsFunc(w.Jobs(h.Rotation, onAcme.Key), succeeded), "no rotation has succeeded")
	})
	ccm.WaitForLog("Rotated a key")
	ccm.Eventually(func() error {
		return h.Want(slices.ContainsFunc(w.Snapshots(onAcme.Key), h.IsReady), "no snapshot is ready")
	})

	w.WaitForEvent("missing", "VolumeNotFound")
	requests := w.Requests(account, 0)
	if len(requests.To("csiaddonsnodes")) == 0 {
		t.Errorf("the provider did not act as %s", account)
	}
	wantNone(t, "forbidden requests", requests.Forbidden())
}
