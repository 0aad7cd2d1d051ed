package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

const (
	onlySchedule = "--controllers=schedule"
	// noProviders gives every volume its CronJobs, whatever its driver.
	noProviders = "--providers="
)

func every(minutes int) string { return fmt.Sprintf("*/%d * * * *", minutes) }

// precedenceScenario edits the schedules of one PVC and its StorageClass. A sibling PVC of the same class shows when
// the manager has seen a change to the class.
type precedenceScenario struct {
	*h.World
	m          *h.Manager
	op         h.Operation
	class, pvc h.Ref
	sibling    string
}

func newPrecedenceScenario(w *h.World, m *h.Manager, op h.Operation, namespace string) precedenceScenario {
	name := namespace + "-" + op.Name
	s := precedenceScenario{
		World:   w,
		m:       m,
		op:      op,
		class:   w.Class(name),
		pvc:     w.PVC(name+"/data", name),
		sibling: name + "/sibling",
	}
	w.PVC(s.sibling, name)
	return s
}

func (s precedenceScenario) setClass(minutes int) {
	s.Annotate(s.class, s.op.Key("schedule"), every(minutes))
	s.WaitForSchedule(s.op, s.sibling, every(minutes))
}

func (s precedenceScenario) setPVC(minutes int) {
	s.Annotate(s.pvc, s.op.Key("schedule"), every(minutes))
}

func (s precedenceScenario) cronJob() h.Ref { return s.op.CronJob(s.pvc.Key + "-" + s.op.Name) }

func (s precedenceScenario) exclude() {
	s.Annotate(s.cronJob(), s.op.Key("exclude"), "")
	s.m.WaitForMetric(1, objectsMetric, `state="excluded"`, `operation="`+s.op.Name+`"`)
}

func (s precedenceScenario) edit(minutes int) {
	s.Patch(s.cronJob(), fmt.Sprintf(`{"spec": {"schedule": %q}}`, every(minutes)))
}

// expect checks that the PVC's CronJob has a schedule, and keeps it through another reconcile. To force that
// reconcile, it removes the PVC's cronjob annotation and waits for the manager to restore it.
func (s precedenceScenario) expect(minutes int) {
	s.T.Helper()
	s.WaitForSchedule(s.op, s.pvc.Key, every(minutes))
	s.Annotate(s.pvc, s.op.Key("cronjob"), nil)
	h.Eventually(s.T, func() error {
		named := s.Get(s.pvc).GetAnnotations()[s.op.Key("cronjob")]
		return h.Want(named == "data-"+s.op.Name, "the PVC's cronjob annotation is %q", named)
	})
	if got := s.CronJobs(s.op, s.pvc.Key); len(got) != 1 || got[0].Spec.Schedule != every(minutes) {
		s.T.Fatalf("the CronJobs are %+v, want one with %s", got, every(minutes))
	}
}

func TestSchedulePrecedence(t *testing.T) {
	w := start(t)
	w.InstallCRDs()
	w.Settings("{schedule-precedence: ' SC-First ', max-concurrent-reconciles: '100'}")
	m := w.StartManager(onlySchedule, noProviders)
	for _, op := range h.Operations {
		s := newPrecedenceScenario(w, m, op, "sc-first")
		s.setClass(20)
		s.expect(20)
		uid := w.Get(s.cronJob()).GetUID()
		s.setPVC(15)
		w.WaitForEvent("data", "ScheduleIgnored", op.Key("exclude"), "override-namespaces")
		s.expect(20)
		s.exclude()
		s.setClass(21)
		s.expect(20)
		s.edit(22)
		s.expect(22)
		w.Annotate(s.cronJob(), op.Key("exclude"), nil)
		s.setClass(25)
		s.expect(25)

		t.Log("the namespace is added to override-namespaces, and then removed")
		w.Annotate(s.class, "volume-manager.io/override-namespaces", "other, sc-first-"+op.Name)
		s.expect(15)
		w.Annotate(s.class, "volume-manager.io/override-namespaces", nil)
		s.expect(25)
		if w.Get(s.cronJob()).GetUID() != uid {
			t.Error("the CronJob was re-created")
		}
	}

	w.Settings("{schedule-precedence: pvc}")
	for _, op := range h.Operations {
		w.WaitForSchedule(op, "sc-first-"+op.Name+"/data", every(15))
		s := newPrecedenceScenario(w, m, op, "pvc-first")
		s.setClass(25)
		s.expect(25)
		s.setPVC(26)
		s.expect(26)
		s.setClass(22)
		s.expect(26)
		s.exclude()
		s.edit(19)
		s.setPVC(18)
		s.expect(19)
		w.Annotate(s.cronJob(), op.Key("exclude"), nil)
		s.setPVC(17)
		s.expect(17)
	}
}

func TestSchedulesFollowTheCluster(t *testing.T) {
	w := start(t)
	op := h.Reclaim
	key := op.Key("schedule")
	w.Environment = append(w.Environment, "STRIMZI_LABELS_EXCLUSION_PATTERN=.*", "LABELS_EXCLUSION_PATTERN=secret-.*")
	class := w.Class("fast", key, "@weekly")
	pvc := w.PVC("shop/data", "fast", func(pvc *v1.PersistentVolumeClaim, _ *v1.PersistentVolume) {
		pvc.Labels = map[string]string{
			"team":                        "shop",
			"tier":                        "gold",
			"secret-x":                    "1",
			"argocd.argoproj.io/instance": "shop",
		}
	})
	long := "shop/" + strings.Repeat("long.", 50) + "end"
	w.PVC(long, "fast", func(pvc *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) {
		pv.Name = "long"
		pvc.Spec.VolumeName = pv.Name
	})
	settings := w.Settings("{schedule-precedence: whoever}")

	t.Log("the controller waits for the CRDs, and writes nothing while the precedence is invalid")
	m := w.StartManager(onlySchedule, noProviders)
	m.WaitForLog("Waiting for a CRD")
	w.InstallCRDs()
	w.WaitForEvent("csi-addons-config", "InvalidSettings", "whoever", "no CronJob is written")
	m.WaitForState("schedule", "waiting", 4)
	w.WaitForSchedule(op, pvc.Key, "")
	w.Settings("{schedule-precedence: pvc-first}")
	first := w.WaitForSchedule(op, pvc.Key, "@weekly")
	if name := w.WaitForSchedule(op, long, "@weekly").Name; len(name+"-1790000000") > 253 {
		t.Errorf("%s leaves no room for a Job's name", name)
	}
	cronJob := op.CronJob("shop/" + first.Name)

	t.Log("the CronJob's labels follow the PVC's, and the labels and fields that a user set are kept")
	expectLabels := func(want map[string]string) {
		h.Eventually(t, func() error {
			got := w.Get(cronJob).GetLabels()
			return h.Want(maps.Equal(got, want), "the labels are %v, want %v", got, want)
		})
	}
	expectLabels(map[string]string{"team": "shop", "tier": "gold"})
	w.Patch(cronJob, `{"metadata": {"labels": {"audited": "yes"}}, "spec": {"suspend": true, "schedule": "@hourly"}}`)
	w.Patch(pvc, `{"metadata": {"labels": {"team": "checkout", "tier": null}}}`)
	expectLabels(map[string]string{"team": "checkout", "audited": "yes"})
	w.Annotate(h.NamespaceRef("shop"), key, "@daily")
	got := w.WaitForSchedule(op, pvc.Key, "@daily")
	if !*got.Spec.Suspend || got.Annotations[scheduleSourceKey] != "Namespace/shop" {
		t.Errorf("got %+v, want it still suspended and with the source Namespace/shop", got)
	}
	wantText(t, w.Run("explain", "pvc", "data", "-n", "shop").OK(t),
		"StorageClass/fast:",
		`"@weekly"`,
		"Namespace/shop wins under pvc-first",
		"secret-x: it matches",
		"a deploy tool",
		"suspended",
	)

	t.Log("the CronJob survives an invalid schedule, a deleted ConfigMap and a missing StorageClass")
	for _, bad := range []string{"TZ=UTC", "0 0 30 2 *", "", "@every 1s"} {
		w.Annotate(h.NamespaceRef("shop"), key, bad)
		w.WaitForEvent("data", "InvalidSchedule", fmt.Sprintf("%q of Namespace/shop", bad))
	}
	w.WaitForSchedule(op, pvc.Key, "@daily")
	w.Settings("{schedule-precedence: storageclass}")
	w.WaitForSchedule(op, pvc.Key, "@weekly")
	w.Delete(settings)
	w.WaitForEvent("csi-addons-config", "SettingsDeleted", "sc-first")
	w.Delete(class)
	m.WaitForState("schedule", "waiting", 2)
	w.Class("fast", key, "@monthly")
	if got := w.WaitForSchedule(op, pvc.Key, "@monthly"); got.UID != first.UID {
		t.Error("the CronJob was re-created")
	}

	t.Log("a deleted CronJob is re-created, and disabling the operation removes it and the PVC's annotation")
	w.Delete(cronJob)
	w.WaitForSchedule(op, pvc.Key, "@monthly")
	w.Annotate(class, op.Key("enable"), "false")
	w.WaitForSchedule(op, pvc.Key, "")
	h.Eventually(t, func() error {
		annotations := w.Get(pvc).GetAnnotations()
		return h.Want(len(annotations) == 0, "the PVC still has the annotations %v", annotations)
	})
}

func TestScheduleRequestCounts(t *testing.T) {
	const pvcs = 1000
	w := start(t)
	w.InstallCRDs()
	class := w.Class("fast", h.Reclaim.Key("schedule"), "@yearly")
	w.Namespace("shop")
	h.Parallel(t, pvcs, func(i int) error { return w.Bind(h.NewPVC(fmt.Sprint("shop/data-", i), "fast")) })
	expect := func(what string, mark int64, writes int) {
		t.Helper()
		requests := w.Requests(h.ManagerAccount, mark).Except("leases")
		if got := len(requests.Writes()); got != writes || len(requests)-got > pvcs/10 {
			t.Errorf("%s: %d writes and %d other requests, want %d and a few", what, got, len(requests)-got, writes)
		}
	}
	const controllers = "--controllers=schedule,cronjob"

	m := w.StartManager(controllers, noProviders)
	m.WaitForState("schedule", "scheduled", pvcs)
	expect("new CronJobs", 0, 2*pvcs)
	first := w.Requests(h.ManagerAccount, 0).Writes().Except("leases")[:pvcs]
	if early := len(first.To("persistentvolumeclaims")); early > pvcs/10 {
		t.Errorf("%d of the first %d writes annotate a PVC, want the CronJobs to be created first", early, pvcs)
	}

	mark := w.Mark()
	w.Annotate(class, h.Reclaim.Key("schedule"), "0 0 29 2 *")
	m.WaitForMetric(3*pvcs, "volume_manager_writes_total")
	m.WaitForState("schedule", "scheduled", pvcs)
	m.Shutdown()
	expect("a schedule change", mark, pvcs)

	mark = w.Mark()
	m = w.StartManager(controllers, noProviders)
	m.WaitForState("schedule", "scheduled", pvcs)
	m.WaitForState("cronjob", "idle", pvcs)
	m.Shutdown()
	expect("a restart", mark, 0)
}
