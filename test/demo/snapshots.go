package main

import (
	"fmt"
	"strings"
	"time"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

// prepareSnapshots starts Kubernetes' snapshot controller, and enables ours.
func prepareSnapshots(w *h.World) {
	w.StartSnapshots()
	w.SnapshotClass("ceph", h.CephDriver, true)
	w.Args = append(w.Args, "--controllers=*,snapshot")
}

func showSnapshots(w *h.World) {
	heading("Snapshots: daily, keeping 3. The oldest is pruned only once today's is ready")
	pvc := h.PVCRef("shop/data")
	today := time.Now().UTC().Truncate(24 * time.Hour)
	waitFor := func(when string, newest time.Time) {
		var days []string
		h.Eventually(w.T, func() error {
			days = nil
			for daysAgo := range 6 {
				day := today.AddDate(0, 0, daysAgo-5)
				for _, s := range w.Snapshots(pvc.Key) {
					if h.IsReady(s) && s.Name == fmt.Sprint("data-", day.Unix()) {
						days = append(days, day.Format(time.DateOnly))
					}
				}
			}
			return h.Want(len(days) == 3 && days[2] == newest.Format(time.DateOnly), "the ready ones are %v", days)
		})
		fmt.Printf("%-42s %s\n", when, strings.Join(days, "  "))
	}
	for daysAgo := 3; daysAgo <= 5; daysAgo++ {
		w.PastSnapshot(pvc, today.AddDate(0, 0, -daysAgo), "ceph", "3")
	}
	waitFor("No snapshot has been taken for three days:", today.AddDate(0, 0, -3))
	w.Policy("backups", `match: {storageClasses: [ceph]}, snapshot: {schedule: "@daily", keep: {last: 3}}`)
	waitFor("A VolumePolicy gives the PVC a schedule:", today)
}
