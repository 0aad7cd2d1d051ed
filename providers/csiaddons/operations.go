package csiaddons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	pb "github.com/volumecontrollermanager/volume-controller-manager/providers/csiaddons/internal/sidecarpb"
)

// leaseHolder reads a Lease from the API server. See [leaseHolderFunc].
func (p *Provider) leaseHolder(ctx context.Context, namespace, name string) (string, error) {
	lease, err := p.kube.CoordinationV1().Leases(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	if err != nil {
		return "", classifyAPIError("reading the Lease "+namespace+"/"+name, err)
	}
	return ptr.Deref(lease.Spec.HolderIdentity, ""), nil
}

// ReclaimSpace implements [pluginsdk.SpaceReclaimer]. It calls the sidecar on the volume's node and then the leader of
// the controller sidecars, and adds up the bytes that they freed.
func (p *Provider) ReclaimSpace(ctx context.Context, op pluginsdk.Operation) (pluginsdk.ReclaimResult, error) {
	targets, err := p.registry.current.Load().selectForReclaim(op, func(namespace, name string) (string, error) {
		return p.leaseHolder(ctx, namespace, name)
	})
	if err != nil {
		return pluginsdk.ReclaimResult{}, err
	}

	var result pluginsdk.ReclaimResult
	var skipped []string
	ran := false
	for _, step := range []struct {
		kind, method string
		target       *sidecar
		send         func(pb.ReclaimSpaceClient, context.Context, *pb.Volume, ...grpc.CallOption) (*pb.Reclaimed, error)
	}{
		{"node", "NodeReclaimSpace", targets.node, pb.ReclaimSpaceClient.NodeReclaimSpace},
		{"controller", "ControllerReclaimSpace", targets.leader, pb.ReclaimSpaceClient.ControllerReclaimSpace},
	} {
		if step.target == nil {
			continue
		}
		ctx, cancel := callContext(ctx, op)
		defer cancel()
		var response *pb.Reclaimed
		err := p.dialer.call(ctx, step.target.address, func(ctx context.Context, conn *grpc.ClientConn) (err error) {
			response, err = step.send(pb.NewReclaimSpaceClient(conn), ctx, &pb.Volume{PvName: op.Volume.Name})
			return err
		})
		name := step.kind + " call " + step.method
		if status.Code(err) == codes.Unimplemented {
			result.SkippedCall = step.method
			skipped = append(skipped, fmt.Sprintf(
				"The %s was skipped, because the driver returned Unimplemented (%.200s).",
				name, status.Convert(err).Message()))
			continue
		}
		if err != nil {
			return pluginsdk.ReclaimResult{}, classifySidecarError(ctx, "the "+name, step.target, err)
		}
		ran = true
		before, after := response.GetPreUsage(), response.GetPostUsage()
		if before != nil && after != nil {
			freed := max(before.GetUsageBytes()-after.GetUsageBytes(), 0)
			result.BytesFreed = new(ptr.Deref(result.BytesFreed, 0) + freed)
		}
	}
	result.Message = strings.Join(skipped, " ")
	if !ran {
		reason := cmp.Or(result.Message, "Driver "+targets.driver+" does not support space reclaim.")
		return pluginsdk.ReclaimResult{}, pluginsdk.Errorf(pluginsdk.Unsupported, "no call ran. %s", reason)
	}
	return result, nil
}

// callContext gives each call of a reclaim the whole timeout, as csi-addons does.
func callContext(ctx context.Context, op pluginsdk.Operation) (context.Context, context.CancelFunc) {
	if op.Timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, op.Timeout)
}

// CheckOperation implements [pluginsdk.OperationChecker]. It reports a node that lacks the driver's sidecar, and for a
// key rotation a volume that is not attached.
func (p *Provider) CheckOperation(_ context.Context, capability pluginsdk.Capability, op pluginsdk.Operation) error {
	sidecars := p.registry.current.Load()
	var err error
	switch {
	case capability == pluginsdk.CapabilityKeyRotator:
		_, err = sidecars.selectForRotation(op)
	case op.NodeName != "":
		_, err = sidecars.nodeSidecar(pluginsdk.SourceOf(op.Volume).CSIDriver, op.NodeName, reclaimOnline)
	}
	return err
}

// RotateKey implements [pluginsdk.KeyRotator].
func (p *Provider) RotateKey(ctx context.Context, op pluginsdk.Operation) error {
	node, err := p.registry.current.Load().selectForRotation(op)
	if err != nil {
		return err
	}
	err = p.dialer.call(ctx, node.address, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewEncryptionKeyRotationClient(conn).EncryptionKeyRotate(ctx, &pb.Volume{PvName: op.Volume.Name})
		return err
	})
	if err != nil {
		return classifySidecarError(ctx, "EncryptionKeyRotate", node, err)
	}
	return nil
}

// classifySidecarError gives the error of a call to a sidecar its [pluginsdk.ErrorKind]. Only Unimplemented is
// permanent. Other codes that look permanent are not: a sidecar also returns InvalidArgument when it cannot read the
// volume or its Secret, and Aborted when the volume is busy.
func classifySidecarError(ctx context.Context, call string, target *sidecar, err error) error {
	if ctx.Err() != nil || pluginsdk.KindOf(err) != "" {
		return errors.Join(ctx.Err(), err)
	}
	// The sidecar can report the deadline just before the context does.
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return errors.Join(context.DeadlineExceeded, err)
	}
	grpcStatus := status.Convert(err)
	kind := pluginsdk.Unavailable
	switch grpcStatus.Code() {
	case codes.Unimplemented:
		kind = pluginsdk.Unsupported
	case codes.Unauthenticated, codes.PermissionDenied:
		kind = pluginsdk.PermissionDenied
	}
	return pluginsdk.Errorf(kind, "%s at %s on node %s: %s: %s",
		call, target, target.node, grpcStatus.Code(), grpcStatus.Message())
}
