package job

import (
	"context"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const (
	// readinessPrefix and a PVC's key make a key that only `explain` asks for. No object's name has a colon.
	readinessPrefix  = "readiness:"
	readinessTimeout = 10 * time.Second
)

// checkReadiness asks a PVC's provider whether a Job could run now. The Decision is empty if it could.
func (c *Controller) checkReadiness(ctx context.Context, key string) reconcile.Decision {
	pvc := c.pvcs.Get(key)
	if pvc == nil {
		return reconcile.Decision{}
	}
	pv := c.pvs.Get(pvc.Volume)
	if pv == nil {
		return reconcile.Decision{}
	}
	if provider, _ := c.env.Routes.ServingSource(c.op.Capability, pv.Source); provider == "" {
		return reconcile.Decision{}
	}
	ctx, cancel := context.WithTimeout(ctx, readinessTimeout)
	defer cancel()
	op := pluginsdk.Operation{Volume: pv.Whole(), NodeName: attachedNode(c.attachments.By(caches.ByPV, pv.Name))}
	err := c.providers.CheckOperation(ctx, c.op.Capability, op)
	if err == nil {
		return reconcile.Decision{}
	}
	return reconcile.Decision{
		Object: reconcile.PVCKind().Ref(pvc),
		State:  "not_ready",
		Findings: []decision.Finding{{
			Type:    decision.Note,
			Reason:  "CannotRun",
			Message: "A " + c.op.Title + " could not run now",
			Cause:   err.Error(),
			Remedy:  "If a run is scheduled, fix that first, or its Job fails after its retries.",
		}},
	}
}
