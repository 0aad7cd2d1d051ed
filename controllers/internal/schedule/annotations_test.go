package schedule

import (
	"strings"
	"testing"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

func TestRemedyForKey(t *testing.T) {
	const (
		pvc, namespace, class, cronJob = "PersistentVolumeClaim", "Namespace", "StorageClass", "ReclaimSpaceCronJob"
		prefix                         = "reclaimspace.csiaddons.openshift.io/"
		toSchedule                     = "Rename it to " + prefix + "schedule."
	)
	r := newRules(operation.All()[0], nil, nil)
	for _, c := range []struct{ kind, key, want string }{
		{pvc, prefix + "schedule", ""},
		{pvc, prefix + "cronjob", ""},
		{namespace, prefix + "drivers", ""},
		{class, precedence.OverrideAnnotation, ""},
		{cronJob, prefix + "exclude", ""},
		{cronJob, operation.State, ""},
		{cronJob, operation.ScheduleSource, ""},
		{cronJob, operation.ScheduleChangedAt, ""},
		{pvc, "keyrotation.csiaddons.openshift.io/shedule", ""},
		{pvc, "csiaddons.openshift.io/volumehealth", ""},
		{pvc, "reclaimspace.example.com/schedule", ""},
		{pvc, "gc.volume-manager.io/generation", ""},

		{pvc, prefix + "enabled", "Rename it to " + prefix + "enable."},
		{pvc, prefix + "Schedule", toSchedule},
		{class, prefix + "schedules", toSchedule},
		{class, "reclaim-space.csi-addons.openshift.io/schedule", toSchedule},
		{class, "reclaimspace.csiaddon.openshift.io/shedule", toSchedule},
		{class, "reclaimspace.volume-manager.io/schedule", toSchedule},
		{namespace, "csiaddons.openshift.io/schedule", toSchedule},
		{namespace, prefix + "driver", "Rename it to " + prefix + "drivers."},
		{class, prefix + "drivers", "belongs on the Namespace"},
		{pvc, prefix + "exclude", "belongs on the " + cronJob},
		{pvc, prefix + "suspended", "spec.suspend"},
		{cronJob, prefix + "suspend", "spec.suspend"},
		{pvc, prefix + "timeout", prefix + "schedule, /enable"},
		{class, "volume-manager.io/override-namespace", "Rename it to " + precedence.OverrideAnnotation},
		{namespace, precedence.OverrideAnnotation, "belongs on the StorageClass"},
	} {
		d := reconcile.Decision{Object: decision.Object{Kind: c.kind}}
		r.precedence.CheckKeys(&d, d.Object, caches.PairsOf(map[string]string{c.key: "x"}))
		var got string
		for _, finding := range d.Findings {
			got += finding.Remedy
		}
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s on a %s: got %q, want %q", c.key, c.kind, got, c.want)
		}
		if c.want != "" && !operation.IsOurAnnotation(c.key) {
			t.Errorf("the caches drop %s", c.key)
		}
	}
}
