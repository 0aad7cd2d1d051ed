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
	// A provider's mistake must not put a volume off for days.
	maxRetryAfter = 10 * time.Minute
)

// GetLabelsForVolume implements [pluginsdk.PVLabeler]. It refuses an answer whole if any of it is bad.
func (i *Instance) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	answer, err := pb.NewPVLabelerServiceClient(i.conn).GetLabelsForVolume(ctx, &pb.GetLabelsForVolumeRequest{PersistentVolumeJson: encodeVolume(pv)})
	if err != nil {
		return nil, i.decodeError(ctx, err)
	}
	if len(answer.GetLabels()) > maxLabels {
		return nil, fmt.Errorf("refused its answer: %d labels, and the limit is %d", len(answer.GetLabels()), maxLabels)
	}
	if invalid := validation.ValidateLabels(answer.GetLabels(), field.NewPath("labels")); len(invalid) > 0 {
		return nil, fmt.Errorf("refused its answer: %s", i.clean(invalid[0].Error()))
	}
	return answer.GetLabels(), nil
}

// ReclaimSpace implements [pluginsdk.SpaceReclaimer].
func (i *Instance) ReclaimSpace(ctx context.Context, op pluginsdk.Operation) (pluginsdk.ReclaimResult, error) {
	answer, err := pb.NewSpaceReclaimerServiceClient(i.conn).ReclaimSpace(ctx, &pb.ReclaimSpaceRequest{Operation: encodeOperation(op)})
	if err != nil {
		return pluginsdk.ReclaimResult{}, i.decodeError(ctx, err)
	}
	return pluginsdk.ReclaimResult{BytesFreed: answer.BytesFreed, Message: i.clean(answer.GetMessage())}, nil
}

// RotateKey implements [pluginsdk.KeyRotator].
func (i *Instance) RotateKey(ctx context.Context, op pluginsdk.Operation) error {
	if _, err := pb.NewKeyRotatorServiceClient(i.conn).RotateKey(ctx, &pb.RotateKeyRequest{Operation: encodeOperation(op)}); err != nil {
		return i.decodeError(ctx, err)
	}
	return nil
}

func encodeVolume(pv *v1.PersistentVolume) []byte {
	data, _ := json.Marshal(pv) // Every field of the type encodes.
	return data
}

func encodeOperation(op pluginsdk.Operation) *pb.Operation {
	return &pb.Operation{PersistentVolumeJson: encodeVolume(op.Volume), RequestId: op.RequestID, Attempt: int32(op.Attempt), NodeName: op.NodeName}
}

// decodeError gives a gRPC status its kind back.
func (i *Instance) decodeError(ctx context.Context, err error) error {
	answer := status.Convert(err)
	message := i.clean(answer.Message())
	switch answer.Code() {
	case codes.DeadlineExceeded:
		return fmt.Errorf("no answer in time: %w", context.DeadlineExceeded)
	case codes.Canceled:
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return pluginsdk.Errorf(pluginsdk.Unavailable, "%s", message)
	case codes.ResourceExhausted:
		for _, detail := range answer.Details() {
			if retry, ok := detail.(*errdetails.RetryInfo); ok {
				return pluginsdk.Throttledf(min(max(retry.GetRetryDelay().AsDuration(), 0), maxRetryAfter), "%s", message)
			}
		}
		// Without RetryInfo this is gRPC itself, which refuses a message past the size limit.
		return fmt.Errorf("refused its answer: %s", message)
	}
	for kind, code := range wire.Codes() {
		if code == answer.Code() {
			return pluginsdk.Errorf(pluginsdk.ErrorKind(kind), "%s", message)
		}
	}
	return errors.New(message)
}

// clean makes a provider's text fit for an Event.
func (i *Instance) clean(text string) string {
	return fmt.Sprintf("%.*s", maxMessageRunes, i.output.redact.Replace(text))
}
