//go:build upgrade

// Package upgrade starts today's manager on a cluster that the latest release has been running on. `make test-upgrade`
// builds that release, and runs this test.
package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

const zone = "us-west-2a"

// installation is a cluster with the released CRDs, RBAC, flags and configuration, which the test never upgrades.
type installation struct {
	*h.World
	// disks counts the EBS volumes.
	disks int
}

func install(t *testing.T, source string) *installation {
	w := h.StartWorld(t)
	for _, file := range h.Must(filepath.Glob(filepath.Join(source, "deploy/crds/*.yaml")))(t) {
		w.Apply("%s", h.Must(os.ReadFile(file))(t))
	}
	rendered := h.Must(os.ReadFile(filepath.Join(source, "test/harness/chart/rendered.yaml")))(t)
	chart := h.Rendered(h.Decode(t, string(rendered)))
	w.Namespace(h.ManagerNamespace)
	w.Namespace(h.DriverNamespace)
	// The webhook's Service is left out. The API server then skips the webhook, but its certificate is still issued.
	for _, obj := range chart {
		if kind := obj.GetKind(); kind != "Service" && kind != "Deployment" {
			w.ApplyObjects(obj)
		}
	}
	w.WaitForAuthorizer()
	w.ConfigFile = chart.ConfigFile(t, w.Clouds)
	w.Args = append(chart.Args(t), "--kubeconfig="+w.Account(h.ManagerAccount),
		fmt.Sprint("--webhook-port=", h.FreePort()), "--min-schedule-interval=1s")
	w.StartSidecar(h.DriverNamespace+"/plugin", "node-1", "127.0.0.1", sim.NodeReclaim, sim.Rotate)
	return &installation{World: w}
}

// start takes the directories of the manager's binary and of the providers'.
func (in *installation) start(manager, providers string) *h.Manager {
	in.ManagerBinary, in.PluginDir = filepath.Join(manager, "volume-controller-manager"), providers
	return in.StartManager()
}

// useProviders has each provider do its work, on new objects whose names end in suffix.
func (in *installation) useProviders(suffix string) {
	in.disks++
	in.EC2.Add(h.AWSRegion, sim.Volume{ID: h.EBSVolumeID(in.disks), Zone: zone})
	in.CreateVolume(h.NewVolume("ebs-"+suffix, h.CSI(h.EBSDriver, h.EBSVolumeID(in.disks))))
	in.WaitForZone("ebs-"+suffix, zone)

	in.GCE.Add(h.GCEProject, sim.Disk{Name: "pd-" + suffix, Zones: []string{"europe-west1-b"}})
	in.CreateVolume(h.NewVolume("pd-"+suffix, h.CSI(h.PDDriver, h.PDHandle("europe-west1-b", "pd-"+suffix))))
	in.WaitForZone("pd-"+suffix, "europe-west1-b")

	in.Attach(h.VolumeOf(in.PVC("shop/"+suffix, "plain").Key).Key, "node-1", true)
	for _, op := range h.Operations {
		job := in.WaitForJob(in.CreateJob(op, "by-hand-"+suffix, "shop/"+suffix, ""), h.Finished)
		h.Check(in.T, h.Want(job.Status.Result == "Succeeded", "%s has the status %+v", job.Name, job.Status))
	}
}

// schedulePVCs gives one PVC its schedules from its StorageClass, and another its own and a history of runs.
func (in *installation) schedulePVCs() {
	in.Class("fast", h.Reclaim.Key("schedule"), "@yearly", h.Rotation.Key("schedule"), "@every 2000h")
	in.PVC("shop/inherited", "fast")
	own := in.PVC("shop/own", "fast")
	in.Patch(own, `{"metadata": {"labels": {"team": "shop"}}}`)
	in.Attach(h.VolumeOf(own.Key).Key, "node-1", true)
	for _, op := range h.Operations {
		in.Annotate(own, op.Key("schedule"), "@every 1s")
		h.Eventually(in.T, func() error {
			return h.Want(slices.ContainsFunc(in.Jobs(op, own.Key), h.Finished), "no scheduled Job has finished")
		})
		in.Annotate(own, op.Key("schedule"), "@every 1000h")
		in.WaitForSchedule(op, own.Key, "@every 1000h")
	}
	h.Eventually(in.T, func() error {
		cronJobs := slices.Concat(in.CronJobs(h.Reclaim, ""), in.CronJobs(h.Rotation, ""))
		isActive := func(cronJob apis.CronJob) bool { return cronJob.Status.Active != nil }
		return h.Want(!slices.ContainsFunc(cronJobs, isActive), "a CronJob is active")
	})
}

// waitUntilSettled waits until a manager has decided on every PV, PVC and CronJob, and has nothing left to do.
func (in *installation) waitUntilSettled(m *h.Manager) {
	m.WaitForState("pv-label", "labelled", 2*in.disks)
	m.WaitForState("schedule", "scheduled", 4)
	m.WaitForState("cronjob", "idle", 4)
}

func TestAnUpgradeRewritesNothing(t *testing.T) {
	source := os.Getenv("RELEASED_SOURCE")
	if source == "" {
		t.Fatal("RELEASED_SOURCE is not set. Run this test with make test-upgrade.")
	}
	released, today := filepath.Join(source, "bin"), filepath.Dir(h.Binary(t, "volume-controller-manager"))
	in := install(t, source)
	in.Class("plain")

	m := in.start(released, released)
	in.useProviders("released")
	in.schedulePVCs()
	in.waitUntilSettled(m)
	m.Shutdown()

	for _, step := range []struct{ name, providers string }{{"old-providers", released}, {"new-providers", today}} {
		mark := in.Mark()
		m = in.start(today, step.providers)
		in.waitUntilSettled(m)
		in.useProviders(step.name)
		in.waitUntilSettled(m)
		m.Shutdown()

		requests := in.Requests(h.ManagerAccount, mark)
		if forbidden := requests.Forbidden(); len(forbidden) > 0 {
			t.Errorf("with the %s, the released RBAC rules refuse %v", step.name, forbidden)
		}
		rewrites := requests.Writes().Except("leases", "serviceaccounts").
			Where(func(r h.Request) bool { return !strings.Contains(r.Ref.Name, step.name) })
		if len(rewrites) > 0 {
			t.Errorf("with the %s, the manager wrote to objects from before its start: %v", step.name, rewrites)
		}
	}
}
