package snapshot

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

// observations remember each PVC's runs until the record on its PV has them. A snapshot may become ready and be deleted
// between two decisions, and its run must not be repeated.
type observations struct {
	mu    sync.Mutex
	byPVC map[types.UID]runs
}

func (o *observations) of(pvc *caches.PVC) runs {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.byPVC[pvc.UID]
}

func (o *observations) update(pvc *caches.PVC, change func(*runs)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	runs := o.byPVC[pvc.UID]
	change(&runs)
	o.byPVC[pvc.UID] = runs
}

// taken is for a snapshot that the cache may not have yet.
func (o *observations) taken(pvc *caches.PVC, scheduled time.Time) {
	o.update(pvc, func(r *runs) {
		r.lastTaken = timing.Latest(r.lastTaken, scheduled)
		r.lastCreated = scheduled
	})
}

func (o *observations) saw(pvc *caches.PVC, s *volumeSnapshot, now time.Time) {
	o.update(pvc, func(r *runs) { r.add(s, now) })
}

// deleted lets the run of a snapshot that was never ready be made again.
func (o *observations) deleted(pvc *caches.PVC, s *volumeSnapshot, now time.Time) {
	o.update(pvc, func(r *runs) {
		r.add(s, now)
		if r.lastTaken.Equal(s.scheduled.Time()) {
			r.lastTaken = r.lastReady
			r.lastSeen = r.lastReady
			r.lastCreated = time.Time{}
		}
	})
}

func (o *observations) forget(pvc *caches.PVC) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.byPVC, pvc.UID)
}
