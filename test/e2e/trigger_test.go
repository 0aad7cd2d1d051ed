package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

// triggerer runs `trigger` in the namespace shop with a kubeconfig, and no other configuration.
type triggerer struct {
	t          *testing.T
	kubeconfig string
}

func (u triggerer) args(line string) []string {
	return strings.Fields("trigger -n shop --kubeconfig=" + u.kubeconfig + " " + line)
}

// run returns stderr and then stdout, unwrapped.
func (u triggerer) run(line string, wantStatus int) string {
	u.t.Helper()
	result := h.Run(u.t, nil, h.Binary(u.t, "volume-controller-manager"), u.args(line)...)
	if result.Status != wantStatus {
		u.t.Errorf("trigger %s: exit status %d, want %d:\n%+v", line, result.Status, wantStatus, result)
	}
	return strings.Join(strings.Fields(result.Stderr+result.Stdout), " ")
}

// start returns once the command has created its Job.
func (u triggerer) start(op h.Operation, line string) (*h.Process, h.Ref) {
	u.t.Helper()
	p := h.StartProcess(u.t, nil, h.Binary(u.t, "volume-controller-manager"), u.args(op.Name+" "+line)...)
	p.WaitForLog(" created\n")
	return p, op.Job("shop/" + regexp.MustCompile(`/(\S+) created\n`).FindStringSubmatch(p.Log())[1])
}

func wantExit(t *testing.T, p *h.Process, wantStatus int, texts ...string) {
	t.Helper()
	if got := p.Wait(); got != wantStatus {
		t.Errorf("exit status %d, want %d", got, wantStatus)
	}
	wantText(t, strings.Join(strings.Fields(p.Log()), " "), texts...)
}

// bindShopAdmin gives an account Kubernetes' own role admin in the namespace shop, with what the chart adds to it.
func bindShopAdmin(t *testing.T, w *h.World, account string) {
	rendered := h.Run(t, nil, h.Tool(t, "helm"), "template", "test", h.Path(t, "deploy", "chart"),
		"--set=rbac.aggregateJobsToEdit=true", "--show-only=templates/user-roles.yaml").OK(t)
	w.Apply("%s", rendered)
	w.StartControllerManager("clusterrole-aggregation-controller")
	w.Apply(`
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: shop, name: admin}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects: [{kind: ServiceAccount, namespace: %s, name: %s}]
`, h.ManagerNamespace, account)
	h.Eventually(t, func() error {
		rules := fmt.Sprint(w.Get(h.Ref{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRole", Key: "admin"}))
		complete := strings.Contains(rules, "resources:[reclaimspacejobs] verbs:[get list watch]") &&
			strings.Contains(rules, "encryptionkeyrotationjobs] verbs:[create]") && strings.Contains(rules, "pods/log")
		return h.Want(complete, "the role admin is not aggregated yet")
	})
	w.WaitForAuthorizer()
}

func TestANamespaceAdminTriggersRuns(t *testing.T) {
	w := start(t)
	c := startCeph(w)
	pvc := attachedPVC(w, "data", "node-1")
	w.Patch(h.PVCRef(pvc), `{"metadata": {"labels":
		{"team": "shop", "app.kubernetes.io/name": "db", "velero.io/restore-name": "monday"}}}`)
	w.PVC("shop/on-ebs", "fast", func(_ *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) {
		pv.Spec.PersistentVolumeSource = ebsVolume(w, 0).Spec.PersistentVolumeSource
	})
	tenant := triggerer{t, w.Account("tenant")}
	bindShopAdmin(t, w, "tenant")
	w.StartManager()

	t.Log("a run that succeeds on its second attempt")
	c.node.SetAnswer(func(context.Context, sim.Call) ([]int64, error) {
		if len(c.node.Calls()) == 1 {
			return nil, status.Error(codes.Internal, "the disk is \x1b[2Jbusy")
		}
		return []int64{5 << 30, 2 << 30}, nil
	})
	out := tenant.run("reclaimspace data --wait", 0)
	wantText(t, out, "Not checked: whether a VolumePolicy suspends space reclaim, as you may not list volumepolicies",
		"Running.", "will be retried", "busy", "Running attempt 2.", "Succeeded: ", "Reclaimed 3Gi.")
	wantNoText(t, out, "\x1b")
	jobs := w.Jobs(h.Reclaim, pvc)
	if len(jobs) != 1 || fmt.Sprint(jobs[0].Labels) != "map[team:shop]" {
		t.Fatalf("want one Job with only the label team=shop: %+v", jobs)
	}
	wantText(t, out, "reclaimspacejob.csiaddons.openshift.io/"+jobs[0].Name+" created")

	t.Log("a run that fails")
	out = tenant.run("keyrotation on-ebs --wait", 1)
	wantText(t, out, "Failed: The key rotation is unsupported", "Error: EncryptionKeyRotationJob shop/on-ebs-")

	t.Log("a suspension that the tenant cannot read reaches them as an Event")
	freeze := w.Policy("freeze", "keyRotation: {suspend: true}")
	w.WaitForPolicy("freeze")
	p, _ := tenant.start(h.Rotation, "data --wait")
	p.WaitForLog("Warning: The Job waits, as VolumePolicy/freeze suspends key rotation")
	w.Delete(freeze)
	wantExit(t, p, 0, "Succeeded: The key rotation succeeded.")

	t.Log("a closed window holds nothing back")
	hour := time.Now().UTC().Add(12 * time.Hour).Hour()
	w.Policy("night", fmt.Sprintf(`keyRotation: {window: {schedule: "0 %d * * *", duration: 1h, timeZone: UTC}}`, hour))
	w.WaitForPolicy("night")
	out = triggerer{t, w.Kubeconfig}.run("keyrotation data --wait", 0)
	wantText(t, out, "does not wait for the PVC's window", "closed until")

	if writes := w.Requests("tenant", 0).Writes().Except("selfsubjectaccessreviews"); len(writes) != 3 {
		t.Errorf("three runs made the writes %v", writes)
	}
}

func TestTriggerCreatesNothingThatCannotWork(t *testing.T) {
	w := start(t)
	admin, tenant := triggerer{t, w.Kubeconfig}, triggerer{t, w.Account("tenant")}
	pvc := w.PVC("shop/data", "fast")
	w.Patch(pvc, `{"metadata": {"labels": {"tier": "gold"}}}`)
	w.Patch(w.PVC("shop/lost", "fast"), `{"status": {"phase": "Lost"}}`, "status")
	const jobs = "reclaimspacejobs.csiaddons.openshift.io"

	wantText(t, tenant.run("reclaimspace data", 1), "permission to get persistentvolumeclaims in namespace shop")
	readPVCs := h.Rule("", "persistentvolumeclaims", "get")
	w.Grant("tenant", "shop", readPVCs)
	wantText(t, tenant.run("reclaimspace typo", 1), `"typo" does not exist in namespace shop`)
	wantText(t, tenant.run("reclaimspace lost", 1), "shop/lost is Lost, and must be Bound")
	wantText(t, tenant.run("reclaimspace data", 1), "the CRD "+jobs+" is not installed")
	w.InstallCRDs()
	wantText(t, tenant.run("reclaimspace data", 1),
		"permission to create "+jobs+" in namespace shop", "rbac.aggregateJobsToEdit")
	w.Grant("tenant", "shop", readPVCs, h.Rule(addonsGroup, "reclaimspacejobs", "create"))
	wantText(t, tenant.run("reclaimspace data --wait", 1), "--wait needs the permission to list and watch "+jobs)
	wantText(t, tenant.run("reclaimspace data --dry-run", 0),
		"created (server dry run)", "as you may not list reclaimspacejobs")

	t.Log("--dry-run also shows what would hold the run back")
	wantText(t, admin.run("reclaimspace data --dry-run --wait --controllers=gc", 0), "--controllers leaves out job")
	for match, suspends := range map[string]bool{
		"drivers: [" + h.CephDriver + "], storageClasses: [fast]":               true,
		"drivers: [" + h.EBSDriver + "]":                                        false,
		"pvcSelector: {matchLabels: {tier: gold}}":                              true,
		"pvcSelector: {matchLabels: {tier: tin}}":                               false,
		"namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}": true,
		"namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: bank}}": false,
	} {
		w.Policy("freeze", "reclaimSpace: {suspend: true}, match: {"+match+"}")
		out := admin.run("reclaimspace data --dry-run", 0)
		if strings.Contains(out, "Warning: VolumePolicy/freeze suspends space reclaim") != suspends {
			t.Errorf("with %s, want a warning to be %t: %s", match, suspends, out)
		}
	}
	if created := w.Jobs(h.Reclaim, ""); len(created) > 0 {
		t.Errorf("want no Job: %+v", created)
	}
}

func TestTriggerUsesTheInstalledConfiguration(t *testing.T) {
	w := start(t)
	w.InstallCRDs()
	pvc := w.PVC("shop/data", "fast")
	w.Patch(pvc, `{"metadata": {"labels": {"team": "shop", "tier": "gold"}}}`)
	applyDeployment(w, "labelsExclusionPattern: tier", "--controllers=-job")

	wantText(t, triggerer{t, w.Kubeconfig}.run("reclaimspace data "+fromCluster, 0), "--controllers leaves out job")
	if jobs := w.Jobs(h.Reclaim, pvc.Key); len(jobs) != 1 || fmt.Sprint(jobs[0].Labels) != "map[team:shop]" {
		t.Errorf("want one Job with only the label team=shop: %+v", jobs)
	}

	t.Log("a tenant who may not read the configuration is told so, and still starts the run")
	tenant := triggerer{t, w.Account("tenant")}
	w.Grant("tenant", "shop",
		h.Rule("", "persistentvolumeclaims", "get"), h.Rule(addonsGroup, "encryptionkeyrotationjobs", "create"))
	wantText(t, tenant.run("keyrotation data "+fromCluster, 0), "--from-cluster has no effect")
	if jobs := w.Jobs(h.Rotation, pvc.Key); len(jobs) != 1 {
		t.Errorf("want one Job: %+v", jobs)
	}
}

func TestTriggerWaitsWithoutAManager(t *testing.T) {
	w := start(t)
	w.InstallCRDs()
	pvc := w.PVC("shop/data", "fast").Key
	admin := triggerer{t, w.Kubeconfig}
	const explanation = "Nothing has picked up the ReclaimSpaceJob yet"

	out := admin.run("reclaimspace data --wait --timeout=1s", 1)
	first := w.Jobs(h.Reclaim, pvc)[0].Name
	wantText(t, out, explanation, "no manager is running", "timed out after 1s",
		"kubectl get -n shop reclaimspacejobs/"+first)
	wantText(t, admin.run("keyrotation data", 0), "already has an unfinished ReclaimSpaceJob: "+first)

	deleted, job := admin.start(h.Reclaim, "data --wait")
	w.Delete(job)
	wantExit(t, deleted, 1, job.Key+" was deleted before it had a result")

	interrupted, job := admin.start(h.Reclaim, "data --wait")
	interrupted.Stop()
	wantExit(t, interrupted, 1, "interrupted, but the space reclaim is not cancelled")
	if w.Get(job) == nil {
		t.Error("the interruption deleted the Job")
	}

	t.Log("the wait outlasts a restart of the API server")
	p, job := admin.start(h.Reclaim, "data --wait --timeout=0")
	w.KillAPIServer()
	w.StartAPIServer()
	p.WaitForLog(explanation)
	w.Patch(job, fmt.Sprintf(`{"status": {"result": %q, "message": "Trimmed"}}`, apis.Succeeded), "status")
	wantExit(t, p, 0, "Succeeded: Trimmed.")
}

func TestKubectlRunsThePlugin(t *testing.T) {
	path := h.Tool(t, "kubectl")
	w := start(t)
	w.InstallCRDs()
	pvc := w.PVC("shop/data", "fast").Key
	w.PVC("bank/deposits", "fast")
	bin := t.TempDir()
	h.Check(t, os.Symlink(h.Binary(t, "volume-controller-manager"), filepath.Join(bin, "kubectl-volumes")))
	env := []string{
		"KUBECONFIG=" + h.WriteFile(t, "kubeconfig", string(h.Must(os.ReadFile(w.Account("user")))(t))),
		"HOME=" + t.TempDir(),
		"PATH=" + strings.Join([]string{bin, h.Path(t, "deploy", "kubectl"), os.Getenv("PATH")}, ":"),
	}
	w.Grant("user", "", h.Rule("*", "*", "*"))
	kubectl := func(line string) string { return h.Run(t, env, path, strings.Split(line, " ")...).OK(t) }

	wantText(t, kubectl("volumes"), "Usage:\n  kubectl volumes COMMAND", "\n  trigger  ")
	wantText(t, kubectl("volumes trigger --help"), "Usage:\n  kubectl volumes trigger (")
	wantNone(t, "requests for the help", w.Requests("user", 0))

	kubectl("config set-context --current --namespace=shop")
	created := kubectl("volumes trigger keyrotation data")
	if jobs := w.Jobs(h.Rotation, pvc); len(jobs) != 1 {
		t.Errorf("want one Job: %+v", jobs)
	}
	wantText(t, kubectl("get "+strings.TrimSuffix(created, " created\n")), "data-keyrotation-")

	for line, want := range map[string]string{
		"trigger k":                    "keyrotation",
		"trigger keyrotation d":        "data",
		"trigger keyrotation -n b":     "bank",
		"trigger keyrotation -n bank ": "deposits",
		"explain pvc ":                 "data",
		"explain pv pv-s":              "pv-shop-data",
	} {
		if got := kubectl("__complete volumes " + line); got != want+"\n:4\n" {
			t.Errorf("kubectl completes %q with %q, want %s", line, got, want)
		}
	}
}
