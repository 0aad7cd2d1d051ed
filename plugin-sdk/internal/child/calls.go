package child

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/wire"
)

const (
	maxLabels       = 32
	maxMessageRunes = 700
	// maxRetryAfter keeps a bug in a provider from delaying a volume for days.
	maxRetryAfter = time.Hour
	// maxReclaimCalls caps Info.ReclaimCalls, and so the deadline of a reclaim.
	maxReclaimCalls = 8
)

// GetLabelsForVolume implements [pluginsdk.PVLabeler]. It rejects the whole response if any label is invalid.
func (i *Instance) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	request := &pb.GetLabelsForVolumeRequest{PersistentVolumeJson: encodeVolume(pv)}
	response, err := pb.NewPVLabelerServiceClient(i.conn).GetLabelsForVolume(ctx, request)
	if err != nil {
		return nil, i.decodeError(ctx, err)
	}
	labels := response.GetLabels()
	if len(labels) > maxLabels {
		return nil, fmt.Errorf("invalid response: %d labels, but the limit is %d", len(labels), maxLabels)
	}
	if invalid := validation.ValidateLabels(labels, field.NewPath("labels")); len(invalid) > 0 {
		return nil, fmt.Errorf("invalid response: %s", i.Sanitize(invalid[0].Error()))
	}
	return labels, nil
}

// ReclaimSpace implements [pluginsdk.SpaceReclaimer].
func (i *Instance) ReclaimSpace(ctx context.Context, op pluginsdk.Operation) (pluginsdk.ReclaimResult, error) {
	calls := min(max(i.Info.GetReclaimCalls(), 1), maxReclaimCalls)
	ctx, cancel := withTimeout(ctx, time.Duration(calls)*op.Timeout)
	defer cancel()
	request := &pb.ReclaimSpaceRequest{Operation: encodeOperation(op)}
	response, err := pb.NewSpaceReclaimerServiceClient(i.conn).ReclaimSpace(ctx, request)
	if err != nil {
		return pluginsdk.ReclaimResult{}, i.decodeError(ctx, err)
	}
	return pluginsdk.ReclaimResult{
		BytesFreed:  response.BytesFreed,
		Message:     i.Sanitize(response.GetMessage()),
		SkippedCall: fmt.Sprintf("%.64s", i.Sanitize(response.GetSkippedCall())),
	}, nil
}

// RotateKey implements [pluginsdk.KeyRotator].
func (i *Instance) RotateKey(ctx context.Context, op pluginsdk.Operation) error {
	ctx, cancel := withTimeout(ctx, op.Timeout)
	defer cancel()
	request := &pb.RotateKeyRequest{Operation: encodeOperation(op)}
	if _, err := pb.NewKeyRotatorServiceClient(i.conn).RotateKey(ctx, request); err != nil {
		return i.decodeError(ctx, err)
	}
	return nil
}

// CheckOperation implements [pluginsdk.OperationChecker]. A provider that lacks the method reports no problem.
func (i *Instance) CheckOperation(ctx context.Context, capability pluginsdk.Capability, op pluginsdk.Operation) error {
	request := &pb.CheckOperationRequest{Capability: string(capability), Operation: encodeOperation(op)}
	response, err := pb.NewProviderServiceClient(i.conn).CheckOperation(ctx, request)
	switch {
	case status.Code(err) == codes.Unimplemented:
	case err != nil:
		return i.decodeError(ctx, err)
	case response.GetProblem() != "":
		return errors.New(i.Sanitize(response.GetProblem()))
	}
	return nil
}

// withTimeout is like context.WithTimeout, but 0 means no deadline.
func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

func encodeVolume(pv *v1.PersistentVolume) []byte {
	data, _ := json.Marshal(pv) // Marshalling a PersistentVolume cannot fail.
	return data
}

func encodeOperation(op pluginsdk.Operation) *pb.Operation {
	return &pb.Operation{
		PersistentVolumeJson: encodeVolume(op.Volume),
		RequestId:            op.RequestID,
		Attempt:              int32(op.Attempt),
		NodeName:             op.NodeName,
		TimeoutMs:            op.Timeout.Milliseconds(),
	}
}

// decodeError converts a gRPC status back into an error of the matching kind.
func (i *Instance) decodeError(ctx context.Context, err error) error {
	response := status.Convert(err)
	message := i.Sanitize(response.Message())
	switch response.Code() {
	case codes.DeadlineExceeded:
		return fmt.Errorf("timed out waiting for a response: %w", context.DeadlineExceeded)
	case codes.Canceled:
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return pluginsdk.Errorf(pluginsdk.Unavailable, "%s", message)
	case codes.ResourceExhausted:
		for _, detail := range response.Details() {
			if retry, ok := detail.(*errdetails.RetryInfo); ok {
				delay := min(max(retry.GetRetryDelay().AsDuration(), 0), maxRetryAfter)
				return pluginsdk.Throttledf(delay, "%s", message)
			}
		}
		// Without RetryInfo the status comes from gRPC itself, which rejected a message over the size limit.
		return fmt.Errorf("invalid response: %s", message)
	}
	for kind, code := range wire.Codes() {
		if code == response.Code() {
			return pluginsdk.Errorf(pluginsdk.ErrorKind(kind), "%s", message)
		}
	}
	return errors.New(message)
}

// Sanitize redacts secrets from a provider's message and truncates it, so that it can go in an Event.
func (i *Instance) Sanitize(text string) string {
	return fmt.Sprintf("%.*s", maxMessageRunes, i.output.redact.Replace(text))
}
