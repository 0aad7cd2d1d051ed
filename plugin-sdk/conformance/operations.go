package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
)

func (s *suite) spaceReclaim(ctx context.Context, provider *child.Instance) error {
	reclaim := func(ctx context.Context, op pluginsdk.Operation) error {
		result, err := provider.ReclaimSpace(ctx, op)
		if err == nil && result.BytesFreed != nil && *result.BytesFreed < 0 {
			return fmt.Errorf("it reports that it freed %d bytes", *result.BytesFreed)
		}
		return err
	}
	return s.operate(ctx, provider, pluginsdk.CapabilitySpaceReclaimer, reclaim)
}

func (s *suite) keyRotation(ctx context.Context, provider *child.Instance) error {
	return s.operate(ctx, provider, pluginsdk.CapabilityKeyRotator, provider.RotateKey)
}

// operate checks one operation: it must fail for unsupported volumes, and be safe to repeat for the sample volumes.
func (s *suite) operate(
	ctx context.Context,
	provider *child.Instance,
	capability pluginsdk.Capability,
	call func(context.Context, pluginsdk.Operation) error,
) error {
	operates := hasCapability(provider, pluginsdk.CapabilitySpaceReclaimer) ||
		hasCapability(provider, pluginsdk.CapabilityKeyRotator)
	switch {
	case s.Operations && !operates:
		return lacking("--operations", "SpaceReclaimer or KeyRotator")
	case !hasCapability(provider, capability):
		return skipError("it does not implement " + capability)
	case !s.Operations:
		return skipError("it changes volumes, so it runs only with --operations")
	case !slices.ContainsFunc(s.Volumes, diskExists):
		return errors.New("--operations needs a sample volume whose disk exists (--volumes)")
	}
	if err := waitForSync(ctx, provider); err != nil {
		return err
	}
	runAttempt := func(pv *v1.PersistentVolume, id string, attempt int) error {
		ctx, cancel := context.WithTimeout(ctx, operationTimeout)
		defer cancel()
		return call(ctx, pluginsdk.Operation{
			Volume:    pv,
			RequestID: id,
			Attempt:   attempt,
			NodeName:  pv.Annotations[AttachedTo],
		})
	}
	for _, pv := range unsupportedVolumes() {
		if err := runAttempt(pv, uuid.NewString(), 0); pluginsdk.KindOf(err) == "" {
			return fmt.Errorf("a volume of the %s must get an error with a kind, but got: %w",
				pluginsdk.SourceOf(pv), cmp.Or(err, errors.New("success")))
		}
	}
	// If the provider has lookups, the kind of error that a sample expects is that of its lookup.
	isLabeler := hasCapability(provider, pluginsdk.CapabilityPVLabeler)
	for _, pv := range s.Volumes {
		requestID := uuid.NewString()
		wantKind := pluginsdk.ErrorKind(pv.Annotations[ExpectError])
		// The manager makes a second attempt if it is killed before it has stored the result of the first.
		for attempt := range 2 {
			switch err := runAttempt(pv, requestID, attempt); {
			case (err == nil) != (wantKind == ""):
				return fmt.Errorf("%s, attempt %d: %w",
					pv.Name, attempt, cmp.Or(err, errors.New("succeeded, but an error is expected")))
			case !isLabeler && pluginsdk.KindOf(err) != wantKind:
				return fmt.Errorf("%s, attempt %d: want an error of kind %q, but got %s",
					pv.Name, attempt, wantKind, describeError(err))
			}
		}
	}
	return nil
}

func waitForSync(ctx context.Context, provider *child.Instance) error {
	synced := provider.InitialSupport.GetSynced()
	if !synced {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		_ = provider.Watch(ctx, func(message *pb.WatchClaimsResponse) {
			if message.GetSynced() {
				synced = true
				cancel()
			}
		})
	}
	if !synced {
		return fmt.Errorf("it did not report its supported drivers within %s; does it need --kubeconfig?", callTimeout)
	}
	return nil
}
