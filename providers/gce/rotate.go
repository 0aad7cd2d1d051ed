package gce

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/google/uuid"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// RotateKey implements [pluginsdk.KeyRotator]. It moves the disk to the primary version of its customer-managed key.
func (p *Provider) RotateKey(ctx context.Context, op pluginsdk.Operation) error {
	ref, err := parseVolume(op.Volume)
	if err != nil {
		return err
	}
	if ref == nil {
		return pluginsdk.Errorf(pluginsdk.Unsupported, "volume %s is not one persistent disk", op.Volume.Name)
	}
	found, err := p.find(ctx, *ref)
	if err != nil {
		return err
	}
	if !found.customerKey {
		return pluginsdk.Errorf(pluginsdk.Unsupported, "disk %s has no customer-managed key", found)
	}
	// A request ID that was seen before gives the first operation again. That makes a retry safe after a lost answer,
	// but would repeat a failure for ever. So each attempt walks the same chain of IDs, and may go one failure further.
	for step := 0; ; step++ {
		id := uuid.NewSHA1(uuid.NameSpaceOID, []byte(op.RequestID+"/"+strconv.Itoa(step))).String()
		ended, err := p.updateKey(ctx, found, id)
		if err != nil || ended.GetError() == nil && ended.GetHttpErrorStatusCode() < http.StatusBadRequest {
			return err
		}
		if step >= op.Attempt {
			causes := []string{ended.GetHttpErrorMessage()}
			for _, cause := range ended.GetError().GetErrors() {
				causes = append(causes, cause.GetCode(), cause.GetMessage())
			}
			return pluginsdk.Errorf(pluginsdk.Unavailable, "the key update of disk %s failed: %s", found, strings.Join(causes, ": "))
		}
	}
}

// updateKey returns the operation once it is done, well or not.
func (p *Provider) updateKey(ctx context.Context, d disk, requestID string) (*computepb.Operation, error) {
	c, err := p.clients.get(ctx)
	if err != nil {
		return nil, err
	}
	var operation *compute.Operation
	if d.zone != "" {
		operation, err = c.disks.UpdateKmsKey(ctx, &computepb.UpdateKmsKeyDiskRequest{
			Project: d.project, Zone: d.zone, Disk: d.name, RequestId: &requestID, DiskUpdateKmsKeyRequestResource: &computepb.DiskUpdateKmsKeyRequest{},
		})
	} else {
		operation, err = c.regionDisks.UpdateKmsKey(ctx, &computepb.UpdateKmsKeyRegionDiskRequest{
			Project: d.project, Region: d.region, Disk: d.name, RequestId: &requestID, RegionDiskUpdateKmsKeyRequestResource: &computepb.RegionDiskUpdateKmsKeyRequest{},
		})
	}
	// The SDK's Wait overlooks an operation that is done with an error but no HTTP status, and sleeps up to a minute.
	for pause := 200 * time.Millisecond; err == nil && !operation.Done(); pause = min(2*pause, 5*time.Second) {
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
		if err = operation.Poll(ctx); operation.Done() {
			err = nil
		}
	}
	switch {
	case err == nil:
		return operation.Proto(), nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, classify("updateKmsKey of disk "+d.String(), err)
}
