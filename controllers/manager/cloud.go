package manager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// The plugin host has the same limits for a provider. They are repeated, because the SDK imports nothing from outside
// itself, and sharing them would make them public API.
const (
	// maxMessageRunes keeps what a cloud says short enough for a Job's status.
	maxMessageRunes = 700
	// maxRetryAfter keeps a bug in a cloud from delaying a volume for days.
	maxRetryAfter = time.Hour
)

// embeddedCloud calls the cloud of a program that embeds the controllers, with the safeguards that the SDK and the
// plugin host give a provider. Each method needs the cloud to implement its capability. The zero value implements none.
type embeddedCloud struct {
	cloud any
	// noLabels leaves the cloud's PVLabeler unused.
	noLabels bool
}

// embeddedCloudOf returns the cloud in the options, if any. Node affinity cannot be removed, so an operator's providers
// replace a PVLabeler that does not say which drivers are its own.
func embeddedCloudOf(options Options) embeddedCloud {
	cloud := options.Cloud
	if cloud == nil && options.Labeler != nil {
		cloud = struct{ pluginsdk.PVLabeler }{options.Labeler}
	}
	c := embeddedCloud{cloud: cloud}
	c.noLabels = len(options.Config.Providers) > 0 && !c.namesItsDrivers()
	return c
}

// namesItsDrivers is false for a cloud that is asked about every volume which no provider supports.
func (c embeddedCloud) namesItsDrivers() bool {
	_, ok := c.cloud.(pluginsdk.ClaimWatcher)
	return ok
}

func (c embeddedCloud) implements(capability pluginsdk.Capability) (ok bool) {
	switch capability {
	case pluginsdk.CapabilityPVLabeler:
		_, ok = c.cloud.(pluginsdk.PVLabeler)
		ok = ok && !c.noLabels
	case pluginsdk.CapabilitySpaceReclaimer:
		_, ok = c.cloud.(pluginsdk.SpaceReclaimer)
	case pluginsdk.CapabilityKeyRotator:
		_, ok = c.cloud.(pluginsdk.KeyRotator)
	case pluginsdk.CapabilityVolumeTagger:
		_, ok = c.cloud.(pluginsdk.VolumeTagger)
	}
	return ok
}

// finishCall is deferred in every call. It turns a panic into that call's error, gives the errors of
// k8s.io/cloud-provider their kind, and applies the limits.
func finishCall(ctx context.Context, err *error) {
	switch cause := recover(); {
	case cause != nil:
		*err = fmt.Errorf("the cloud panicked: %v", cause)
		klog.FromContext(ctx).V(2).Info("Recovered from a panic", "cause", cause, "stack", string(debug.Stack()))
	case errors.Is(*err, cloudprovider.DiskNotFound):
		*err = pluginsdk.Errorf(pluginsdk.NotFound, "%w", *err)
	case errors.Is(*err, cloudprovider.NotImplemented):
		*err = pluginsdk.Errorf(pluginsdk.Unsupported, "%w", *err)
	case pluginsdk.RetryAfter(*err) > maxRetryAfter:
		*err = pluginsdk.Throttledf(maxRetryAfter, "%w", *err)
	}
	if *err != nil {
		*err = shortError{*err}
	}
}

type shortError struct{ error }

func (e shortError) Error() string { return shorten(e.error.Error()) }
func (e shortError) Unwrap() error { return e.error }

func shorten(message string) string { return fmt.Sprintf("%.*s", maxMessageRunes, message) }

func (c embeddedCloud) WatchClaims(
	ctx context.Context, update func(map[pluginsdk.Capability]pluginsdk.Claims, bool),
) (err error) {
	defer finishCall(ctx, &err)
	return c.cloud.(pluginsdk.ClaimWatcher).WatchClaims(ctx, update)
}

func (c embeddedCloud) GetLabelsForVolume(
	ctx context.Context, pv *v1.PersistentVolume,
) (labels map[string]string, err error) {
	defer finishCall(ctx, &err)
	return c.cloud.(pluginsdk.PVLabeler).GetLabelsForVolume(ctx, pv.DeepCopy()) // The decision rests on the original.
}

func (c embeddedCloud) ReclaimSpace(
	ctx context.Context, op pluginsdk.Operation,
) (result pluginsdk.ReclaimResult, err error) {
	defer finishCall(ctx, &err)
	ctx, cancel := withTimeout(ctx, op.Timeout)
	defer cancel()
	op.Volume = op.Volume.DeepCopy()
	result, err = c.cloud.(pluginsdk.SpaceReclaimer).ReclaimSpace(ctx, op)
	result.Message = shorten(result.Message)
	result.SkippedCall = fmt.Sprintf("%.64s", strings.ToValidUTF8(result.SkippedCall, "")) // It is a metric's label.
	return result, err
}

func (c embeddedCloud) RotateKey(ctx context.Context, op pluginsdk.Operation) (err error) {
	defer finishCall(ctx, &err)
	ctx, cancel := withTimeout(ctx, op.Timeout)
	defer cancel()
	op.Volume = op.Volume.DeepCopy()
	return c.cloud.(pluginsdk.KeyRotator).RotateKey(ctx, op)
}

func (c embeddedCloud) CheckOperation(
	ctx context.Context, capability pluginsdk.Capability, op pluginsdk.Operation,
) (err error) {
	defer finishCall(ctx, &err)
	if checker, ok := c.cloud.(pluginsdk.OperationChecker); ok {
		op.Volume = op.Volume.DeepCopy()
		return checker.CheckOperation(ctx, capability, op)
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

func (c embeddedCloud) ConvertTags(
	ctx context.Context, _ *v1.PersistentVolume, tags []pluginsdk.Tag,
) (converted []pluginsdk.Tag, problems []error, err error) {
	defer finishCall(ctx, &err)
	converted, problems = make([]pluginsdk.Tag, len(tags)), make([]error, len(tags))
	for i, tag := range tags {
		switch result, err := c.cloud.(pluginsdk.VolumeTagger).ConvertTag(tag); {
		case err != nil:
			problems[i] = err
		case result.Key == "":
			problems[i] = errors.New("the key is empty once it is converted")
		default:
			converted[i] = result
		}
	}
	return converted, problems, nil
}

func (c embeddedCloud) GetTags(ctx context.Context, pv *v1.PersistentVolume) (disk pluginsdk.DiskTags, err error) {
	defer finishCall(ctx, &err)
	disk, err = c.cloud.(pluginsdk.VolumeTagger).GetTags(ctx, pv.DeepCopy())
	if err != nil {
		return pluginsdk.DiskTags{}, err
	}
	if disk.ID == "" || disk.MaxTags < 0 {
		return pluginsdk.DiskTags{}, errors.New("invalid response: the disk has no ID, or a negative limit of tags")
	}
	disk.Tags = maps.Clone(disk.Tags) // The cloud may go on to change its map.
	return disk, nil
}

func (c embeddedCloud) UpdateTags(
	ctx context.Context, pv *v1.PersistentVolume, update pluginsdk.TagUpdate,
) (err error) {
	defer finishCall(ctx, &err)
	tagger := c.cloud.(pluginsdk.VolumeTagger)
	if err := update.Check(tagger); err != nil || len(update.Remove)+len(update.Set) == 0 {
		return err
	}
	for _, tags := range []*map[string]string{&update.Disk.Tags, &update.Remove, &update.Set} {
		*tags = maps.Clone(*tags)
	}
	return tagger.UpdateTags(ctx, pv.DeepCopy(), update)
}
