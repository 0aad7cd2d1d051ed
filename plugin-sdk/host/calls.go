package host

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

var errUnclaimed = errors.New("no provider serves this volume")

// GetLabelsForVolume implements [pluginsdk.PVLabeler]. A volume that nobody claims has no labels, and costs no call.
func (h *Host) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	var labels map[string]string
	err := h.call(ctx, pluginsdk.CapabilityPVLabeler, "GetLabelsForVolume", pv, func(i *instance, volume []byte) error {
		answer, err := pb.NewPVLabelerServiceClient(i.conn).GetLabelsForVolume(ctx, &pb.GetLabelsForVolumeRequest{PersistentVolumeJson: volume})
		if err != nil {
			return err
		}
		if len(answer.GetLabels()) > maxLabels {
			return fmt.Errorf("refused its answer: %d labels, and the limit is %d", len(answer.GetLabels()), maxLabels)
		}
		if invalid := validation.ValidateLabels(answer.GetLabels(), field.NewPath("labels")); len(invalid) > 0 {
			return fmt.Errorf("refused its answer: %w", invalid[0])
		}
		labels = answer.GetLabels()
		return nil
	})
	if errors.Is(err, errUnclaimed) {
		return nil, nil
	}
	return labels, err
}

// ReclaimSpace implements [pluginsdk.SpaceReclaimer].
func (h *Host) ReclaimSpace(ctx context.Context, op pluginsdk.Operation) (pluginsdk.ReclaimResult, error) {
	var result pluginsdk.ReclaimResult
	err := h.call(ctx, pluginsdk.CapabilitySpaceReclaimer, "ReclaimSpace", op.Volume, func(i *instance, volume []byte) error {
		answer, err := pb.NewSpaceReclaimerServiceClient(i.conn).ReclaimSpace(ctx, &pb.ReclaimSpaceRequest{Operation: encodeOperation(op, volume)})
		if err == nil {
			result = pluginsdk.ReclaimResult{BytesFreed: answer.BytesFreed, Message: i.clean(answer.GetMessage())}
		}
		return err
	})
	return result, err
}

// RotateKey implements [pluginsdk.KeyRotator].
func (h *Host) RotateKey(ctx context.Context, op pluginsdk.Operation) error {
	return h.call(ctx, pluginsdk.CapabilityKeyRotator, "RotateKey", op.Volume, func(i *instance, volume []byte) error {
		_, err := pb.NewKeyRotatorServiceClient(i.conn).RotateKey(ctx, &pb.RotateKeyRequest{Operation: encodeOperation(op, volume)})
		return err
	})
}

func encodeOperation(op pluginsdk.Operation, volume []byte) *pb.Operation {
	return &pb.Operation{PersistentVolumeJson: volume, RequestId: op.RequestID, Attempt: int32(op.Attempt), NodeName: op.NodeName}
}

func (h *Host) call(ctx context.Context, capability pluginsdk.Capability, method string, pv *v1.PersistentVolume, send func(*instance, []byte) error) error {
	provider, running, known := h.route(capability, pv)
	switch {
	case !known:
		return pluginsdk.Errorf(pluginsdk.Unavailable, "it is not known yet who serves %s: a provider is down or not synced", pluginsdk.SourceOf(pv))
	case provider == "":
		return pluginsdk.Errorf(pluginsdk.Unsupported, "%w, of %s", errUnclaimed, pluginsdk.SourceOf(pv))
	}
	volume, err := json.Marshal(pv)
	if err != nil {
		return fmt.Errorf("encoding PersistentVolume %s: %w", pv.Name, err)
	}
	start := time.Now()
	if running == nil {
		err = pluginsdk.Errorf(pluginsdk.Unavailable, "it is down, and being restarted")
	} else if err = send(running, volume); err != nil {
		err = running.decodeError(ctx, err)
	}
	h.metrics.observe(provider, method, time.Since(start), err)
	if err != nil {
		return fmt.Errorf("provider %s: %w", provider, err)
	}
	return nil
}

// decodeError gives a gRPC status its kind back.
func (i *instance) decodeError(ctx context.Context, err error) error {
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
func (i *instance) clean(text string) string {
	return fmt.Sprintf("%.*s", maxMessageRunes, i.output.redact.Replace(text))
}
