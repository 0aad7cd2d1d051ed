package main

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

const namespaces = 20

func pvcAt(i int) (namespace, name string) {
	return fmt.Sprint("team-", i%namespaces), fmt.Sprint("data-postgresql-", i)
}

// never returns a schedule that does not fire during a run.
func never(variant int) string {
	return fmt.Sprintf("%d 0 1 %d *", variant, time.Now().AddDate(0, 6, 0).Month())
}

// startWithPVCs starts a cluster with n bound PVCs of the StorageClass that it returns.
func (b *bench) startWithPVCs(t h.T, n int) (*h.World, h.Ref) {
	w := b.startWorld(t)
	w.InstallCRDs()
	class := w.Class("fast")
	for i := range namespaces {
		w.Namespace(fmt.Sprint("team-", i))
	}
	h.Parallel(t, n, func(i int) error {
		namespace, name := pvcAt(i)
		pvc, pv := h.NewPVC(namespace+"/"+name, "fast")
		pv.Spec.CSI.VolumeHandle = fmt.Sprintf("0001-0009-rook-ceph-0000000000000002-%036d", i)
		pv.Spec.CSI.VolumeAttributes = map[string]string{
			"clusterID":     "rook-ceph",
			"pool":          "replicapool",
			"imageName":     fmt.Sprintf("csi-vol-%036d", i),
			"imageFeatures": "layering",
		}
		addDeployMetadata(pvc)
		addDeployMetadata(pv)
		return w.Bind(pvc, pv)
	})
	return w, class
}

func (b *bench) schedules(t h.T, n int, withHistory bool) {
	w, class := b.startWithPVCs(t, n)
	m := w.StartManager(scheduleFlags...)
	awaitState(t, m, 2*n, "schedule", "unscheduled")

	setSchedule := func(name string, variant, writes int) result {
		meter := startMeter(w, m.PID())
		defer b.profileCPU(w, m, name, n, writes)()
		w.Annotate(class, h.Reclaim.Key("schedule"), never(variant))
		meter.awaitWrites(writes)
		await(t, m, (variant+1)*n, "volume_manager_writes_total")
		return meter.read(h.ManagerAccount)
	}
	created := setSchedule("create", 1, 2*n)
	changed := setSchedule("change", 2, n)
	b.record("schedules: CPU of manager since its start", n, "%.1fs", cpuSeconds(t, m.PID()))

	b.editOneDuringChange(w, m, "", n, func() { w.Annotate(class, h.Reclaim.Key("schedule"), never(3)) })
	b.recordMemory(t, "schedules: memory of manager", n, m.PID())
	b.profileHeap(w, m, "schedules", n)
	m.Shutdown()

	restart := startMeter(w)
	m = w.StartManager(scheduleFlags...)
	awaitState(t, m, n, "schedule", "scheduled")
	awaitState(t, m, n, "cronjob", "idle")
	b.record("restart when settled: writes", n, "%.0f", float64(restart.read(h.ManagerAccount).writes))
	b.recordMemory(t, "restart when settled: memory of manager", n, m.PID())
	m.Shutdown()

	createFloor, annotateFloor, changeFloor := schedulesFloor(w, n)
	b.record("until every CronJob exists: time over the floor", n, "%.2f (%.1fs, floor %.1fs)",
		created.lastCreate.Seconds()/createFloor.took.Seconds(), created.lastCreate.Seconds(),
		createFloor.took.Seconds())
	b.compare("first CronJobs", n, created, createFloor.then(annotateFloor))
	b.compare("a changed schedule", n, changed, changeFloor)
	if withHistory {
		w.Annotate(class, h.Rotation.Key("schedule"), never(2))
		b.steadyState(w, n)
	}
}

// editOneDuringChange edits one PVC while the manager is working through a change to the schedule of all, and waits
// for the end of both.
func (b *bench) editOneDuringChange(w *h.World, m *h.Manager, rowPrefix string, n int, change func()) {
	const metric, controller = "volume_manager_writes_total", `controller="schedule"`
	before := int(m.Metric(metric, controller))
	change()
	m.Eventually(func() error { return h.Want(int(m.Metric(metric, controller)) > before+50, "nothing is written") })
	namespace, name := pvcAt(n - 1)
	start := time.Now()
	w.Annotate(h.PVCRef(namespace+"/"+name), h.Reclaim.Key("schedule"), never(4))
	h.Eventually(w.T, func() error {
		cronJob := w.Get(h.Reclaim.CronJob(namespace + "/" + name + "-reclaimspace"))
		return h.Want(strings.Contains(fmt.Sprint(cronJob.Object["spec"]), never(4)), "the edit has not been applied")
	})
	took := time.Since(start)
	writesLeft := before + n - int(m.Metric(metric, controller))
	b.record(rowPrefix+"one edited PVC during a change", n, "%.2fs, with %d%% of the change left",
		took.Seconds(), writesLeft*100/n)
	await(w.T, m, before+n, metric, controller)
	awaitState(w.T, m, n, "schedule", "scheduled")
}

// floorCronJob takes the apiVersion, the PVC's name and UID, and the schedule.
const floorCronJob = `{
	"apiVersion": %[1]q,
	"kind": "EncryptionKeyRotationCronJob",
	"metadata": {
		"name": "%[2]s-keyrotation",
		"labels": {"team": "shop", "helm.sh/chart": "postgresql-15.5.38"},
		"annotations": {
			"csiaddons.openshift.io/state": "managed",
			"volume-manager.io/schedule-source": "StorageClass/fast",
			"volume-manager.io/inherited-labels": "helm.sh/chart,team"
		},
		"ownerReferences": [
			{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "name": %[2]q, "uid": %[3]q, "controller": true}
		]
	},
	"spec": {"schedule": %[4]q, "jobTemplate": {"spec": {"target": {"persistentVolumeClaim": %[2]q}}}}
}`

// schedulesFloor makes the same writes as the manager, on the same PVCs, but for key rotation instead of reclaim.
func schedulesFloor(w *h.World, n int) (created, annotated, changed result) {
	owners := map[string]types.UID{}
	for _, pvc := range w.List("v1", "PersistentVolumeClaim") {
		owners[pvc.GetName()] = pvc.GetUID()
	}
	path := func(namespace string) string {
		return "/apis/" + h.AddonsVersion + "/namespaces/" + namespace + "/encryptionkeyrotationcronjobs"
	}
	created = floor(w, n, func(send sendFunc, client rest.Interface, i int) error {
		namespace, name := pvcAt(i)
		cronJob := fmt.Sprintf(floorCronJob, h.AddonsVersion, name, owners[name], never(1))
		return send(client.Post().AbsPath(path(namespace)), cronJob)
	})
	annotated = floor(w, n, func(send sendFunc, client rest.Interface, i int) error {
		namespace, name := pvcAt(i)
		pvcPath := "/api/v1/namespaces/" + namespace + "/persistentvolumeclaims/" + name
		patch := fmt.Sprintf(`{"metadata": {"annotations": {%q: "%s-keyrotation"}}}`, h.Rotation.Key("cronjob"), name)
		return send(client.Patch(types.MergePatchType).AbsPath(pvcPath), patch)
	})
	changed = floor(w, n, func(send sendFunc, client rest.Interface, i int) error {
		namespace, name := pvcAt(i)
		patch := fmt.Sprintf(
			`{"metadata": {"annotations": {"volume-manager.io/schedule-changed-at": %q}}, "spec": {"schedule": %q}}`,
			time.Now().UTC().Format(time.RFC3339), never(2))
		return send(client.Patch(types.MergePatchType).AbsPath(path(namespace), name+"-keyrotation"), patch)
	})
	return created, annotated, changed
}

// finishedJob takes the apiVersion, the kind's prefix, the CronJob's name, the scheduled time in Unix seconds and in
// RFC 3339, the CronJob's UID, the PVC's name, and the result.
const finishedJob = `{
	"apiVersion": %[1]q,
	"kind": "%[2]sJob",
	"metadata": {
		"name": "%[3]s-%[4]d",
		"labels": {"team": "shop", "helm.sh/chart": "postgresql-15.5.38"},
		"annotations": {"csiaddons.openshift.io/scheduled-at": %[5]q},
		"ownerReferences": [
			{"apiVersion": %[1]q, "kind": "%[2]sCronJob", "name": %[3]q, "uid": %[6]q, "controller": true}
		]
	},
	"spec": {"target": {"persistentVolumeClaim": %[7]q}},
	"status": {
		"result": %[8]q,
		"message": "The operation has ended.",
		"startTime": %[5]q,
		"completionTime": %[5]q,
		"conditions": [
			{"type": "Complete", "status": "True", "reason": "Ended", "message": "", "lastTransitionTime": %[5]q}
		]
	}
}`

// steadyState gives each CronJob a full history of three successes and one failure, and then measures a manager that
// runs every controller and provider.
func (b *bench) steadyState(w *h.World, n int) {
	t, client := w.T, w.Kube.Discovery().RESTClient()
	for _, op := range h.Operations {
		resource := strings.ToLower(op.Kind) + "jobs"
		removeStatusSubresource(w, resource+".csiaddons.openshift.io")
		cronJobs := w.CronJobs(op, "")
		h.Parallel(t, 4*n, func(i int) error {
			cronJob := cronJobs[i/4]
			at := time.Now().AddDate(0, 0, -7*(1+i%4)).UTC()
			result := []string{"Succeeded", "Succeeded", "Failed", "Succeeded"}[i%4]
			job := fmt.Appendf(nil, finishedJob,
				h.AddonsVersion, op.Kind, cronJob.Name, at.Unix(), at.Format(time.RFC3339),
				cronJob.UID, cronJob.Spec.JobTemplate.Spec.Target.PersistentVolumeClaim, result)
			return client.Post().AbsPath("/apis", h.AddonsVersion, "namespaces", cronJob.Namespace, resource).
				Body(job).Do(t.Context()).Error()
		})
	}
	w.InstallCRDs()
	w.ConfigFile += w.AddonsProvider
	w.StartSidecar(h.DriverNamespace+"/plugin", "node-1", "127.0.0.1", sim.NodeReclaim, sim.Rotate)
	m := w.StartManager()
	awaitState(t, m, 2*n, "schedule", "scheduled")
	// Each CronJob gets one status write, which reflects its history.
	await(t, m, 2*n, "volume_manager_writes_total", `controller="cronjob"`, `result="ok"`)
	b.recordMemory(t, "steady state: memory of manager", n, m.PID())
	b.recordMemory(t, "steady state: memory of csi-addons", n, m.Child("volume-provider-csi-addons"))
	b.profileHeap(w, m, "steady", n)
	b.recordIdle(w, m, "steady state: idle", n)
	m.Shutdown()
	b.commands(w, n)
}
