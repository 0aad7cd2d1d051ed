package main

import (
	"fmt"
	"time"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

const (
	tagSets = 10
	// rareResync keeps a resync from falling into some runs and not into others.
	rareResync = "resyncPeriod: 8760h"
)

// startWithEBSVolumes starts a cluster with n bound PVCs, whose EBS volumes have none of their tags yet.
func (b *bench) startWithEBSVolumes(t h.T, n int) *h.World {
	w := b.startWorld(t)
	w.EC2.SetLatency(cloudLatency)
	w.ConfigFile += "pvTag: {fromPVCLabels: [cost-center], static: {cluster: bench}, " + rareResync + "}\n"
	for i := range namespaces {
		w.Namespace(fmt.Sprint("team-", i))
	}
	h.Parallel(t, n, func(i int) error {
		id := h.EBSVolumeID(i)
		w.EC2.Add(h.AWSRegion, sim.Volume{ID: id, Zone: "us-west-2a", Tags: map[string]string{"CSIVolumeName": id}})
		namespace, name := pvcAt(i)
		pvc, pv := h.NewPVC(namespace+"/"+name, "fast")
		pv.Spec.PersistentVolumeSource = h.CSI(h.EBSDriver, id)
		addDeployMetadata(pvc)
		addDeployMetadata(pv)
		pvc.Labels["cost-center"] = fmt.Sprint(i % tagSets)
		return w.Bind(pvc, pv)
	})
	return w
}

func (b *bench) tags(t h.T, n int) {
	w := b.startWithEBSVolumes(t, n)
	for _, step := range []string{"first tags", "a restart"} {
		mark, calls, writes, start := w.Mark(), len(w.EC2.Requests()), len(w.EC2.Writes()), time.Now()
		m := w.StartManager("--controllers=pv-tag")
		awaitState(t, m, n, "pv-tag", "tagged")
		took := time.Since(start)
		calls, writes = len(w.EC2.Requests())-calls, len(w.EC2.Writes())-writes
		b.record("tags: cloud writes and reads for "+step, n, "%.0f and %.0f, in %.0fs",
			float64(writes), float64(calls-writes), took.Seconds())
		b.record("tags: API writes each for "+step, n, "%.2f", volumeWrites(w, m, mark)/float64(n))
		b.recordMemory(t, "tags: memory for "+step, n, m.PID())
		m.Shutdown()
	}
}
