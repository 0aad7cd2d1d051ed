//go:build soak

package soak

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

const (
	pvcCount         = 6
	garbageNamespace = "garbage"
	// longestInterval is that of the schedules that are meant to run, and never is a schedule that is not.
	longestInterval = 11 * time.Second
	never           = "@every 1000h"
)

var fastClass = h.Ref{APIVersion: "storage.k8s.io/v1", Kind: "StorageClass", Key: "fast"}

// users records the simulated users' edits, from which the test knows what the cluster must look like.
type users struct {
	// zones has each cloud volume's actual zone.
	zones map[string]string
	// annotations has the annotations that users wrote on each PVC.
	annotations map[string]map[string]string
	cronJobs    map[string]string
	// finished has the resourceVersion of each Job that was seen with a result.
	finished map[string]string
	// bornLabelled counts the volumes that the webhook labelled.
	bornLabelled int
	addedPVCs    int
	disks        []*taggedDisk
	// teams has the team label that users last put on each PV or CronJob.
	teams map[string]string
	// limits has the failedJobsHistoryLimit that users last set on each CronJob.
	limits map[string]int32

	owner      h.Owner
	generation int
	// children has each child's generation.
	children  map[string]int
	committed int
}

func (s *soak) setUpUsers() {
	s.users = users{
		zones:       map[string]string{},
		annotations: map[string]map[string]string{},
		cronJobs:    map[string]string{},
		finished:    map[string]string{},
		teams:       map[string]string{},
		limits:      map[string]int32{},
		owner:       s.Owner(garbageNamespace + "/app"),
		children:    map[string]int{},
	}
	// Every PVC always has a schedule, so no CronJob may ever be deleted.
	s.Class("fast", h.Reclaim.Key("schedule"), "@every 7s",
		h.Rotation.Key("schedule"), fmt.Sprint("@every ", longestInterval))
	s.Class("idle", h.Reclaim.Key("schedule"), never)
	for i := range pvcCount {
		s.annotations[s.PVC(fmt.Sprint("shop/data-", i), "fast").Key] = map[string]string{}
		s.Attach(fmt.Sprint("pv-shop-data-", i), "node-1", true)
	}
}

func (s *soak) pick(options ...string) string { return options[s.random.IntN(len(options))] }

// edit makes one random change, as a user would.
func (s *soak) edit() {
	pvc := fmt.Sprint("shop/data-", s.random.IntN(pvcCount))
	op := h.Operations[s.random.IntN(2)]
	switch name := fmt.Sprint("disk-", len(s.zones)); s.random.IntN(11) {
	case 0:
		s.zones[name] = s.pick("us-west-2a", "us-west-2b")
		s.EC2.Add(h.AWSRegion, sim.Volume{ID: h.EBSVolumeID(len(s.zones)), Zone: s.zones[name]})
		s.createVolume(name, h.CSI(h.EBSDriver, h.EBSVolumeID(len(s.zones))))
	case 1:
		s.zones[name] = s.pick("europe-west1-b", "europe-west1-c")
		s.GCE.Add(h.GCEProject, sim.Disk{Name: name, Zones: []string{s.zones[name]}})
		s.createVolume(name, h.CSI(h.PDDriver, h.PDHandle("UNSPECIFIED", name)))
	case 2:
		s.annotations[pvc][op.Key("schedule")] = s.pick("@every 5s", "@every 9s", "nonsense")
		s.Annotate(h.PVCRef(pvc), op.Key("schedule"), s.annotations[pvc][op.Key("schedule")])
	case 3:
		delete(s.annotations[pvc], op.Key("schedule"))
		s.Annotate(h.PVCRef(pvc), op.Key("schedule"), nil)
	case 4:
		s.Settings("{schedule-precedence: " + s.pick("pvc", "pvc", "storageclass") + "}")
	case 5:
		if len(s.zones) > len(s.disks) {
			// The newest volume is the one that the manager may be about to write.
			name = fmt.Sprint("disk-", len(s.zones)-1)
			s.teams[name] = s.pick("shop", "search")
			pv := h.Ref{APIVersion: "v1", Kind: "PersistentVolume", Key: name}
			s.Patch(pv, fmt.Sprintf(`{"metadata": {"labels": {"team": %q}}}`, s.teams[name]))
		}
	case 6:
		for _, cronJob := range s.CronJobs(op, pvc) {
			s.teams[cronJob.Name] = s.pick("shop", "search")
			s.limits[cronJob.Name] = s.random.Int32N(3)
			patch := fmt.Sprintf(`{"metadata": {"labels": {"team": %q}}, "spec": {"failedJobsHistoryLimit": %d}}`,
				s.teams[cronJob.Name], s.limits[cronJob.Name])
			s.Patch(op.CronJob(cronJob.Namespace+"/"+cronJob.Name), patch)
		}
	case 7:
		s.editKeep()
	case 8:
		s.editTags()
	default:
		// An operator applies a new generation. One time in three, it stops before committing it.
		s.generation++
		for _, child := range []string{"always", s.pick("a", "b", "c"), fmt.Sprint("of-", s.generation)} {
			s.owner.Simple("ConfigMap", child, s.generation)
			s.children[child] = s.generation
		}
		if s.random.IntN(3) > 0 {
			s.commit()
		}
	}
}

// addPVC adds one that needs a CronJob, but no runs.
func (s *soak) addPVC() {
	s.addedPVCs++
	s.PVC(fmt.Sprint("search/index-", s.addedPVCs), "idle")
}

func (s *soak) createVolume(name string, source v1.PersistentVolumeSource) {
	if s.CreateVolume(h.NewVolume(name, source)).Labels[v1.LabelTopologyZone] != "" {
		s.bornLabelled++
	}
}

func (s *soak) commit() {
	s.committed = s.generation
	s.owner.Commit(s.generation)
}
