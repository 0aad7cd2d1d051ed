package job

import (
	"testing"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
)

func TestWhichSuccessesAreRecorded(t *testing.T) {
	const completed, now = 1000, 2000
	for name, c := range map[string]struct {
		jobCreated, pvcCreated, pvCreated, recorded, ahead caches.Seconds
		otherPVC, want                                     bool
	}{
		"the first":                   {want: true},
		"a later one":                 {recorded: completed - 1, want: true},
		"one that is recorded":        {recorded: completed},
		"an earlier one":              {recorded: completed + 1},
		"one from the future":         {ahead: now},
		"a restored Job's":            {jobCreated: completed + 1},
		"an earlier PVC's":            {pvcCreated: completed + 1},
		"an earlier PV's":             {pvCreated: completed + 1},
		"one on another PVC's volume": {otherPVC: true},
	} {
		job := &operation.Job{Meta: caches.Meta{Created: c.jobCreated}, Completed: completed + c.ahead}
		v := policy.Volume{
			PVC: &caches.PVC{Meta: caches.Meta{UID: "pvc", Created: c.pvcCreated}},
			PV:  &caches.PV{Meta: caches.Meta{Created: c.pvCreated}, PVCUID: "pvc"},
		}
		if c.otherPVC {
			v.PV.PVCUID = "other"
		}
		if got := isNewSuccess(job, v, c.recorded.Time(), time.Unix(now, 0)); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
