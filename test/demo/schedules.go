package main

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

// prepareSchedules adds what the later steps need to the cluster and to the manager's settings.
func prepareSchedules(w *h.World) {
	w.InstallCRDs()
	w.Settings("{schedule-precedence: sc-first, cronjob-stagger-window: '0'}")
	w.ConfigFile += w.AddonsProvider
	w.StartSidecar(h.DriverNamespace+"/rbd-nodeplugin", "node-us-west-2a", "127.0.0.1", sim.NodeReclaim, sim.Rotate).
		SetAnswer(func(_ context.Context, call sim.Call) ([]int64, error) {
			if call.Method == sim.NodeReclaim {
				return []int64{9 << 30, 2 << 30}, nil
			}
			return nil, nil
		})
}

func showSchedules(w *h.World, manager *h.Manager) {
	heading("Schedules: under sc-first the StorageClass decides, until an admin makes an exception")
	op := h.Reclaim
	class := w.Class("ceph")
	pvc := w.PVC("shop/data", "ceph", func(pvc *v1.PersistentVolumeClaim, _ *v1.PersistentVolume) {
		pvc.Annotations = map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
	})
	cronJob := op.CronJob(pvc.Key + "-" + op.Name)
	every := func(minutes int) string { return fmt.Sprintf("*/%d * * * *", minutes) }
	step := func(what string, minutes int) {
		schedule := w.WaitForSchedule(op, pvc.Key, every(minutes)).Spec.Schedule
		fmt.Printf("%-58s the CronJob has %s\n", what, schedule)
	}
	w.Annotate(class, op.Key("schedule"), every(20))
	step("The StorageClass says */20:", 20)
	w.Annotate(pvc, op.Key("schedule"), every(15))
	w.WaitForEvent("data", "ScheduleIgnored")
	step("The PVC says */15, and gets ScheduleIgnored:", 20)
	w.Annotate(cronJob, op.Key("exclude"), "true")
	manager.WaitForState("schedule", "excluded", 1)
	w.Annotate(class, op.Key("schedule"), every(21))
	step("The CronJob is excluded, and the StorageClass says */21:", 20)
	w.Patch(cronJob, fmt.Sprintf(`{"spec": {"schedule": %q}}`, every(22)))
	step("A user edits the CronJob to */22:", 22)
	w.Annotate(cronJob, op.Key("exclude"), nil)
	w.Annotate(class, op.Key("schedule"), every(25))
	step("The exclusion ends, and the StorageClass says */25:", 25)

	heading("One reclaim and one rotation, through the driver's csi-addons sidecar")
	w.Attach("pv-shop-data", "node-us-west-2a", true)
	w.Annotate(pvc, op.Key("schedule"), nil)
	for _, op := range h.Operations {
		showAsAdmin(w, "trigger", op.Name, "data", "-n", "shop", "--wait")
	}

	heading("A VolumePolicy makes monthly key rotation mandatory, at night, whatever the PVC says")
	w.Annotate(pvc, h.Rotation.Key("enable"), "false")
	policy := h.PolicyManifest("mandatory", `mode: Enforce, match: {storageClasses: [ceph]},
  keyRotation: {schedule: "@monthly", maxAge: 2160h, window: {schedule: "0 22 * * *", duration: 6h}}`)
	fmt.Println(policy)
	w.Apply("%s", policy)
	w.WaitForSchedule(h.Rotation, pvc.Key, "@monthly")
	w.WaitForPolicy("mandatory", "1 matched")
	show(w, "explain", "pvc", "data", "-n", "shop")
}
