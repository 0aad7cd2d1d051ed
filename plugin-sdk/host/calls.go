package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
)

var errUnclaimed = errors.New("no provider serves this volume")

// GetLabelsForVolume implements [pluginsdk.PVLabeler]. A volume that nobody claims has no labels, and costs no call.
func (h *Host) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (labels map[string]string, err error) {
	err = h.call(pluginsdk.CapabilityPVLabeler, "GetLabelsForVolume", pv, func(provider *child.Instance) (err error) {
		labels, err = provider.GetLabelsForVolume(ctx, pv)
		return err
	})
	if errors.Is(err, errUnclaimed) {
		return nil, nil
	}
	return labels, err
}

// ReclaimSpace implements [pluginsdk.SpaceReclaimer].
func (h *Host) ReclaimSpace(ctx context.Context, op pluginsdk.Operation) (result pluginsdk.ReclaimResult, err error) {
	err = h.call(pluginsdk.CapabilitySpaceReclaimer, "ReclaimSpace", op.Volume, func(provider *child.Instance) (err error) {
		result, err = provider.ReclaimSpace(ctx, op)
		return err
	})
	return result, err
}

// RotateKey implements [pluginsdk.KeyRotator].
func (h *Host) RotateKey(ctx context.Context, op pluginsdk.Operation) error {
	return h.call(pluginsdk.CapabilityKeyRotator, "RotateKey", op.Volume, func(provider *child.Instance) error { return provider.RotateKey(ctx, op) })
}

func (h *Host) call(capability pluginsdk.Capability, method string, pv *v1.PersistentVolume, send func(*child.Instance) error) (err error) {
	provider, running, known := h.route(capability, pluginsdk.SourceOf(pv))
	start := time.Now()
	switch {
	case !known:
		return pluginsdk.Errorf(pluginsdk.Unavailable, "it is not known yet who serves %s: a provider is down or not synced", pluginsdk.SourceOf(pv))
	case provider == "":
		return pluginsdk.Errorf(pluginsdk.Unsupported, "%w, of %s", errUnclaimed, pluginsdk.SourceOf(pv))
	case running == nil:
		err = pluginsdk.Errorf(pluginsdk.Unavailable, "it is down, and being restarted")
	default:
		err = send(running)
	}
	h.metrics.observe(provider, method, time.Since(start), err)
	if err != nil {
		return fmt.Errorf("provider %s: %w", provider, err)
	}
	return nil
}
