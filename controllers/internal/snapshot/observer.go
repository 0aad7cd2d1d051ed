package snapshot

import (
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/lastrun"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/sources"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

// Observer implements [reconcile.Observable].
func (c *Controller) Observer() reconcile.Controller {
	observe := func(d *reconcile.Decision, pvc *caches.PVC) {
		c.rules.precedence.Observe(d, pvc.Annotations)
		v := view{snapshots: c.snapshotsOf(pvc), now: c.env.Clock.Now()}
		v.Volume = policy.Volume{Key: pvc.Key, PVC: pvc}
		h := historyOf(v)
		if len(h.pending) > 0 {
			d.Runs.State = reconcile.RunsActive
		}
		warnOfFailures(d, h)
		describeSnapshots(d, h, nil, "")
		lastrun.Describe(d, h.lastSuccess, timing.Overdue{})
	}
	return sources.Observer{PVCs: c.pvcs, Others: []caches.Syncer{c.snapshots}, Observe: observe}
}
