package schedule

import (
	"context"
	"slices"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
)

// CheckDeletion is an [operation.DeletionCheck]. It does not need the Controller to have synced: the Sources from a
// cache that is still empty fail their confirmation, which holds back only the runs of managed CronJobs.
func (c *Controller) CheckDeletion(
	ctx context.Context, effect policy.Effect, cronJob *operation.CronJob,
) operation.PendingDeletion {
	if effect.PVC == nil {
		return operation.PendingDeletion{}
	}
	return c.rules.checkDeletion(c.view(c.ViewOf(ctx, effect)), cronJob)
}

func (r rules) checkDeletion(v view, cronJob *operation.CronJob) operation.PendingDeletion {
	i := slices.IndexFunc(v.cronJobs, func(other *operation.CronJob) bool { return other.UID == cronJob.UID })
	isOwned := cronJob.IsOwnedByAPVC() && cronJob.Controller.UID == v.PVC.UID
	switch {
	case r.op.IsExcluded(cronJob) || (i < 0 && !isOwned):
		return operation.PendingDeletion{}
	case i < 0 || v.cronJobs[i].Deleting:
		return operation.PendingDeletion{Reason: "its deletion has just been requested"}
	}
	deletion := operation.PendingDeletion{Sources: v.Inputs}
	for _, change := range r.decide(v).Changes {
		if change.Verb == decision.Delete && change.Object.UID == cronJob.UID {
			deletion.Reason = change.Reason
		}
	}
	return deletion
}
