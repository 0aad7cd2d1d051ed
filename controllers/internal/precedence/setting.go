package precedence

import (
	"fmt"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// Setting resolves a further value, such as how many runs to keep, in the same order as the schedule. key is its
// annotation, and inPolicy reads it from a policy. The source is nil if none gives it.
//
// No annotation counts if an Enforce policy gives the schedule, or a tenant could undo what that policy is for.
func (r Rules) Setting(
	d *reconcile.Decision, result Result, key string, inPolicy func(*v1alpha1.VolumePolicy) (string, bool),
) (winner *Source, value string) {
	for _, s := range result.Sources {
		text, given := s.Annotations.Lookup(key)
		if s.Rule != nil {
			text, given = inPolicy(s.Rule.Policy.Object)
		}
		isIgnored := s.Rule == nil && (!s.Counts || s.forOtherDrivers || isEnforced(result))
		if given && !isIgnored && winner == nil {
			winner, value = s, text
		}
	}
	for _, s := range result.Sources {
		if text, given := s.Annotations.Lookup(key); given && (winner == nil || text != value) {
			r.reportIgnoredSetting(d, result, s, winner, key)
		}
	}
	return winner, value
}

// reportIgnoredSetting says nothing of an annotation that has merely lost to a stronger annotation.
func (r Rules) reportIgnoredSetting(d *reconcile.Decision, result Result, s, winner *Source, key string) {
	warn := func(why, remedy string) {
		d.WarnOn(s.Object, "ScheduleIgnored", fmt.Sprintf("The %s of %s is ignored%s", key, s.Name(), why), remedy)
	}
	const askAdmin = "Remove the annotation, or ask an admin to change that policy."
	switch {
	case isEnforced(result):
		warn(fmt.Sprintf(" where %s enforces its own %s schedule", result.Winner.Name(), r.Title), askAdmin)
	case winner != nil && winner.IsEnforced():
		warn(fmt.Sprintf(" where %s enforces its own", winner.Name()), askAdmin)
	case !s.Counts:
		warn(": the precedence is sc-first, so annotations count only on the StorageClass",
			"For an exception, ask an admin to put this namespace in "+OverrideAnnotation+" on the StorageClass.")
	}
}

// WarnOfNoDriver is for a PVC with a schedule of its own, whose volume has no CSI driver.
func (r Rules) WarnOfNoDriver(d *reconcile.Decision, pv string) {
	d.Warn("ScheduleIgnored",
		fmt.Sprintf("The PVC's %s is ignored: its volume %s has no CSI driver", r.ScheduleKey, pv),
		"Remove the annotation, or move the data to a CSI volume.")
}
