// Package pluginsdk is the SDK for writing a provider for volume-controller-manager. A provider is a type that
// implements one or more of [PVLabeler], [SpaceReclaimer], [KeyRotator], [VolumeLister] and [VolumeTagger], and a main
// function that calls [Serve].
//
// Every method of a provider must be safe for concurrent use, and must return soon after its context is done. A
// provider logs with log/slog, and its lines appear in the manager's log.
//
// This package must not depend on any cloud, controller or Kubernetes client.
package pluginsdk

import (
	"context"
	"time"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"

	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
)

// Capability names one of the optional interfaces.
type Capability string

// A provider has a capability if it implements the interface of the same name.
const (
	CapabilityPVLabeler      Capability = "PVLabeler"
	CapabilitySpaceReclaimer Capability = "SpaceReclaimer"
	CapabilityKeyRotator     Capability = "KeyRotator"
	CapabilityVolumeLister   Capability = "VolumeLister"
	CapabilityVolumeTagger   Capability = "VolumeTagger"
)

// capabilityTable ties each capability to its Go interface and its gRPC service. A new capability needs a row here,
// and a method on server that translates each call of its service.
var capabilityTable = []struct {
	name          Capability
	implementedBy func(provider any) bool
	service       *grpc.ServiceDesc
}{
	{CapabilityPVLabeler, implements[PVLabeler], &pb.PVLabelerService_ServiceDesc},
	{CapabilitySpaceReclaimer, implements[SpaceReclaimer], &pb.SpaceReclaimerService_ServiceDesc},
	{CapabilityKeyRotator, implements[KeyRotator], &pb.KeyRotatorService_ServiceDesc},
	{CapabilityVolumeLister, implements[VolumeLister], &pb.VolumeListerService_ServiceDesc},
	{CapabilityVolumeTagger, implements[VolumeTagger], &pb.VolumeTaggerService_ServiceDesc},
}

func implements[Interface any](provider any) bool {
	_, ok := provider.(Interface)
	return ok
}

// PVLabeler looks up a volume's topology. It is identical to the interface of that name in k8s.io/cloud-provider.
type PVLabeler interface {
	// GetLabelsForVolume returns the volume's topology labels, or no labels if the provider does not support the
	// volume. Multiple zones are joined with "__". The manager derives node affinity from the labels, and node affinity
	// is immutable, so return an error rather than a guess. Hundreds of calls can arrive at once: use package batch to
	// merge them.
	GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error)
}

// SpaceReclaimer frees a volume's unused space.
type SpaceReclaimer interface {
	// ReclaimSpace must return success only after the storage system has finished the work.
	ReclaimSpace(ctx context.Context, op Operation) (ReclaimResult, error)
}

// KeyRotator rotates a volume's encryption key.
type KeyRotator interface {
	// RotateKey must return success only after the key has been rotated. If the volume's key can never be rotated, it
	// returns an [Unsupported] error.
	RotateKey(ctx context.Context, op Operation) error
}

// OperationChecker is implemented by a provider that can tell in advance that an operation would have to wait.
type OperationChecker interface {
	// CheckOperation returns what would keep the operation from running now, or nil. It is called by `explain`, and
	// must not write anything.
	CheckOperation(ctx context.Context, capability Capability, op Operation) error
}

// Operation is one attempt of a ReclaimSpaceJob or an EncryptionKeyRotationJob.
type Operation struct {
	Volume *v1.PersistentVolume
	// RequestID is a UUID that is the same for every attempt of one Job. Use it as an idempotency key.
	RequestID string
	// Attempt counts from 0.
	Attempt int
	// NodeName is the node that the volume is attached to, or empty.
	NodeName string
	// Timeout is how long one call to the storage system may take, or 0 if there is no limit but the context's. Only a
	// provider that sets [Info].ReclaimCalls needs it.
	Timeout time.Duration
}

// ReclaimResult is the outcome of a successful ReclaimSpace call.
type ReclaimResult struct {
	// BytesFreed is nil if the storage system does not report it.
	BytesFreed *int64
	// Message is shown on the Job, for instance to say why a call was skipped.
	Message string
	// SkippedCall names a call that the storage system does not support for this volume, if the reclaim went on without
	// it. It becomes a condition of the Job and a label of a metric, so use a constant.
	SkippedCall string
}
