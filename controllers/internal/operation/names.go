package operation

import (
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

const (
	// ScheduledAt is a Job's annotation with its scheduled time before the stagger, in RFC 3339.
	ScheduledAt = apis.Group + "/scheduled-at"
	// ScheduleChangedAt is a CronJob's annotation with the time from which its schedule counts, in RFC 3339.
	ScheduleChangedAt = "volume-manager.io/schedule-changed-at"

	// maxCronJobName leaves room for a Job's suffix.
	maxCronJobName = validation.DNS1123SubdomainMaxLength - len("-1790000000")
)

// CronJobName returns the name of a PVC's CronJob. A salt gives another name, for when that one is taken.
func (o Operation) CronJobName(pvc, salt string) string {
	return reconcile.FitName(pvc, "-"+o.Name, salt, maxCronJobName)
}

// The annotations of a PVC's CronJob that say who is in control of its schedule.
const (
	// State is Managed, unless a user has taken the CronJob over.
	State   = apis.Group + "/state"
	Managed = "managed"
	// ScheduleSource has the KIND/NAME of the object that the schedule comes from.
	ScheduleSource = "volume-manager.io/schedule-source"
)
