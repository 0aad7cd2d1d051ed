package conformance

import (
	"context"
	"sync"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
)

// cloudCall is a call that the manager makes, and that a provider needs its cloud for.
type cloudCall struct {
	description string
	// do returns nil if the provider answered.
	do func(context.Context) error
	// lookup is the volume, if the call asks for its labels. do then leaves them in labels.
	lookup *v1.PersistentVolume
	labels map[string]string
}

// sampleDisks has what GetTags returned for each sample volume.
type sampleDisks map[*v1.PersistentVolume]pluginsdk.DiskTags

// disksToTag reads the samples' disks while the cloud is up, if their tags may be written.
func (s *suite) disksToTag(ctx context.Context) (sampleDisks, error) {
	disks := sampleDisks{}
	if !s.WriteTags {
		return disks, nil
	}
	return disks, s.withProvider(ctx, s.Config, func(ctx context.Context, provider *child.Instance) error {
		for _, pv := range s.Volumes {
			// An error that is not expected here fails the checks of tags.
			if disk, err := getTags(ctx, provider, pv); err == nil && diskExists(pv) {
				disks[pv] = disk
			}
		}
		return nil
	})
}

// cloudCalls returns the calls of every capability, for the samples that the provider does not refuse by their handle.
func (s *suite) cloudCalls(provider *child.Instance, disks sampleDisks) (calls []*cloudCall) {
	add := func(capability pluginsdk.Capability, description string, do func(context.Context) error) *cloudCall {
		call := &cloudCall{description: description, do: do}
		if hasCapability(provider, capability) {
			calls = append(calls, call)
		}
		return call
	}
	add(pluginsdk.CapabilityVolumeLister, "listing the disks", func(ctx context.Context) error {
		_, err := listDiskIDs(ctx, provider)
		return err
	})
	for _, pv := range s.Volumes {
		if !diskExists(pv) && !diskIsMissing(pv) {
			continue
		}
		var lookup *cloudCall
		lookup = add(pluginsdk.CapabilityPVLabeler, "the lookup of "+pv.Name, func(ctx context.Context) (err error) {
			lookup.labels, err = provider.GetLabelsForVolume(ctx, withoutTopology(pv))
			return err
		})
		lookup.lookup = pv
		add(pluginsdk.CapabilityVolumeTagger, "reading the tags of "+pv.Name, func(ctx context.Context) error {
			_, err := provider.GetTags(ctx, pv)
			return err
		})
		if disk, ok := disks[pv]; ok {
			add(pluginsdk.CapabilityVolumeTagger, "setting a tag on "+pv.Name, func(ctx context.Context) error {
				return provider.UpdateTags(ctx, pv, pluginsdk.TagUpdate{Disk: disk, Set: tagMap{firstTag: "outage"}})
			})
		}
		if !s.Operations {
			continue
		}
		op := pluginsdk.Operation{Volume: pv, RequestID: uuid.NewString(), NodeName: pv.Annotations[AttachedTo]}
		add(pluginsdk.CapabilitySpaceReclaimer, "reclaiming space on "+pv.Name, func(ctx context.Context) error {
			_, err := provider.ReclaimSpace(ctx, op)
			return err
		})
		add(pluginsdk.CapabilityKeyRotator, "rotating the key of "+pv.Name, func(ctx context.Context) error {
			return provider.RotateKey(ctx, op)
		})
	}
	return calls
}

// withoutTopology keeps a provider from answering with what a sample says of itself. A restored PV says it wrongly.
func withoutTopology(pv *v1.PersistentVolume) *v1.PersistentVolume {
	pv = pv.DeepCopy()
	pv.Labels, pv.Spec.NodeAffinity = nil, nil
	return pv
}

// callAll makes the calls at once, and returns the error of each.
func callAll(ctx context.Context, calls []*cloudCall, timeout time.Duration) (results []error, err error) {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	results = make([]error, len(calls))
	var running sync.WaitGroup
	for i, call := range calls {
		running.Go(func() { results[i] = call.do(bounded) })
	}
	running.Wait()
	return results, ctx.Err()
}
