package gce

import (
	"context"
	"net/http"
	"strconv"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/google/uuid"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// RotateKey implements [pluginsdk.KeyRotator]. It switches the disk to the primary version of its customer-managed key.
func (p *Provider) RotateKey(ctx context.Context, op pluginsdk.Operation) error {
	found, err := p.findSingleDisk(ctx, p.searches, op.Volume)
	if err != nil {
		return err
	}
	if !found.customerKey {
		return pluginsdk.Errorf(pluginsdk.Unsupported, "disk %s has no customer-managed key", found)
	}
	// Compute Engine answers a repeated request ID with the original operation. That makes a retry safe after a lost
	// response, but it would also repeat a failure forever. So every attempt goes through the same sequence of IDs,
	// and may skip one more failed operation than the attempt before it.
	for step := 0; ; step++ {
		requestID := uuid.NewSHA1(uuid.NameSpaceOID, []byte(op.RequestID+"/"+strconv.Itoa(step))).String()
		operation, err := p.updateKey(ctx, found, requestID)
		if err != nil {
			return err
		}
		failure := failureOf(operation)
		if failure == "" {
			return nil
		}
		if step >= op.Attempt {
			return pluginsdk.Errorf(pluginsdk.Unavailable, "updating the key of disk %s failed: %s", found, failure)
		}
	}
}

// updateKey starts a key update, and returns its operation once that is done, whether it succeeded or failed.
func (p *Provider) updateKey(ctx context.Context, d disk, requestID string) (*computepb.Operation, error) {
	c, err := p.clients.Get(ctx)
	if err != nil {
		return nil, err
	}
	call := "updateKmsKey of disk " + d.String()
	var operation *compute.Operation
	if d.zone != "" {
		operation, err = c.disks.UpdateKmsKey(ctx, &computepb.UpdateKmsKeyDiskRequest{
			Project:                         d.project,
			Zone:                            d.zone,
			Disk:                            d.name,
			RequestId:                       &requestID,
			DiskUpdateKmsKeyRequestResource: &computepb.DiskUpdateKmsKeyRequest{},
		})
	} else {
		operation, err = c.regionDisks.UpdateKmsKey(ctx, &computepb.UpdateKmsKeyRegionDiskRequest{
			Project:                               d.project,
			Region:                                d.region,
			Disk:                                  d.name,
			RequestId:                             &requestID,
			RegionDiskUpdateKmsKeyRequestResource: &computepb.RegionDiskUpdateKmsKeyRequest{},
		})
	}
	if hasStatus(err, http.StatusBadRequest) && !isTransient(err) {
		return nil, pluginsdk.Errorf(pluginsdk.Unsupported, "%w", classifyError(call, err))
	}
	if err == nil {
		err = waitUntilDone(ctx, operation)
	}
	switch {
	case err == nil:
		return operation.Proto(), nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, classifyError(call, err)
}
