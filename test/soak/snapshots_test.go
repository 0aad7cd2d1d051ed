//go:build soak

package soak

import (
	"fmt"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

// snapshots has what is known of each PVC's snapshots. No user deletes one.
type snapshots struct {
	snapshotter *h.Snapshotter
	// newestReady has the name of the newest snapshot that was seen ready, by PVC. Names sort by time.
	newestReady map[string]string
}

func (s *soak) setUpSnapshots() {
	s.snapshots = snapshots{snapshotter: s.StartSnapshots(), newestReady: map[string]string{}}
	s.SnapshotClass("standard", h.CephDriver, true)
	s.Annotate(fastClass, h.SnapshotPrefix+"schedule", "@every 8s")
	s.Annotate(fastClass, h.SnapshotPrefix+"keep", "1")
}

func (s *soak) editKeep() {
	s.Annotate(fastClass, h.SnapshotPrefix+"keep", s.pick("1", "1", "2", "0"))
}

// waitForPruning needs the schedule to go on, as a lowered keep applies from the next snapshot.
func (s *soak) waitForPruning() {
	s.Annotate(fastClass, h.SnapshotPrefix+"keep", "1")
	h.EventuallyWithin(s.T, settleTimeout, func() error {
		s.checkInvariants()
		for pvc := range s.annotations {
			// There may be a new one beside the one that is kept.
			if left := len(s.Snapshots(pvc)); left > 2 {
				return fmt.Errorf("%s has %d snapshots", pvc, left)
			}
		}
		return nil
	})
}

// checkSnapshots fails the test if a PVC has lost its newest ready snapshot.
func (s *soak) checkSnapshots() (pending []string) {
	newestReady := map[string]string{}
	for _, snapshot := range s.Snapshots("") {
		pvc := *snapshot.Spec.Source.PersistentVolumeClaimName
		if h.IsReady(snapshot) {
			newestReady[pvc] = max(newestReady[pvc], snapshot.Name)
		} else {
			pending = append(pending, snapshot.Name+" is not ready")
		}
	}
	for pvc, before := range s.newestReady {
		if newestReady[pvc] < before {
			s.T.Fatalf("the ready snapshot %s is gone, and the newest that is ready is %q", before, newestReady[pvc])
		}
	}
	s.newestReady = newestReady
	if len(newestReady) < pvcCount {
		pending = append(pending, "a PVC has no ready snapshot")
	}
	return pending
}
