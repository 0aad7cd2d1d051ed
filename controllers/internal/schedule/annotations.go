package schedule

import (
	"fmt"
	"strings"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/spelling"
)

// vocabulary returns the annotations that an operation has because of its CronJobs.
func (r rules) vocabulary() precedence.Vocabulary {
	cronJob := r.op.CronJob.Kind
	return precedence.Vocabulary{
		Names:   map[string][]string{reconcile.PVCKind().Kind: {"cronjob"}, cronJob: {"exclude"}},
		Written: []string{operation.State, operation.ScheduleSource, operation.ScheduleChangedAt, inheritedAnnotation},
		Advice: map[string]string{
			"suspend": fmt.Sprintf(`To pause runs, set spec.suspend on the %s. To end them, set %s: "false" where the `+
				"schedule is.", cronJob, r.keys.enable),
			"exclude": fmt.Sprintf(`%s belongs on the %s. For no runs at all, set %s: "false" here.`,
				r.keys.exclude, cronJob, r.keys.enable),
		},
		IsMeantForUs: func(prefix string, isKnownName bool) bool {
			if prefix == apis.Group { // Other keys under the group's own prefix are those of csi-addons.
				return isKnownName
			}
			first, domain, _ := strings.Cut(prefix, ".")
			return spelling.Closest(first, r.op.Name, strings.TrimSuffix(r.op.Job.Kind, "Job")) != "" &&
				spelling.Closest(domain, apis.Group, "csiaddons.io", "volume-manager.io") != ""
		},
	}
}

// checkSource reports what is wrong with the annotations of a Namespace or a StorageClass, whatever its PVCs.
func (r rules) checkSource(d *reconcile.Decision, annotations caches.Pairs) {
	r.precedence.CheckKeys(d, d.Object, annotations)
	r.precedence.Check(d, annotations)
}
