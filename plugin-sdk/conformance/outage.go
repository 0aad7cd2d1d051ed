package conformance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
)

// The checks in this file cover a provider whose cloud is dead.

const (
	// outageTimeout is how long the manager waits for a lookup. It would act on a guess that comes any sooner.
	outageTimeout = 45 * time.Second
	// shortDeadline is for calls that are meant to time out. They must have returned within maxOverrun after it.
	shortDeadline = time.Second
	maxOverrun    = 2 * time.Second
)

func notCheckedWithoutOutage(fault string) error {
	return skipError(fault + " was not checked: that needs --outage-config")
}

func (s *suite) outageConfiguration(ctx context.Context) error {
	if len(s.OutageConfig) == 0 {
		return notCheckedWithoutOutage("a Configure that needs the cloud")
	}
	if err := s.start(ctx, s.OutageConfig); err != nil {
		return fmt.Errorf("it must start while its cloud is down, or the manager cannot. "+
			"Either Configure needs the cloud, or --outage-config is not valid: %w", err)
	}
	return nil
}

// duringOutage runs a check against a provider whose cloud is dead.
func (s *suite) duringOutage(ctx context.Context, check providerCheck) error {
	if !slices.ContainsFunc(s.Volumes, diskExists) {
		return errors.New("--outage-config needs a sample volume whose disk exists (--volumes)")
	}
	return s.withProvider(ctx, s.OutageConfig, check)
}

// cloudCall is a call that the manager makes, and that a provider needs its cloud for.
type cloudCall struct {
	description string
	// do returns nil if the provider answered.
	do func(context.Context) error
	// lookup is the volume, if the call asks for its labels. do then leaves them in labels.
	lookup *v1.PersistentVolume
	labels map[string]string
}

// cloudCalls returns the calls of every capability, for the samples that the provider does not refuse by their handle.
func (s *suite) cloudCalls(provider *child.Instance) (calls []*cloudCall) {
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
			lookup.labels, err = provider.GetLabelsForVolume(ctx, pv)
			return err
		})
		lookup.lookup = pv
		add(pluginsdk.CapabilityVolumeTagger, "reading the tags of "+pv.Name, func(ctx context.Context) error {
			_, err := provider.GetTags(ctx, pv)
			return err
		})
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

// callAll makes the cloud calls at once, and returns the error of each.
func (s *suite) callAll(
	ctx context.Context, provider *child.Instance, timeout time.Duration,
) (calls []*cloudCall, results []error, err error) {
	calls = s.cloudCalls(provider)
	if len(calls) == 0 {
		return nil, nil, errors.New("--outage-config was given, but it has no call to check without --operations")
	}
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	results = make([]error, len(calls))
	var running sync.WaitGroup
	for i, call := range calls {
		running.Go(func() { results[i] = call.do(bounded) })
	}
	running.Wait()
	return calls, results, ctx.Err()
}

func (s *suite) outageAnswers(ctx context.Context) error {
	if len(s.OutageConfig) == 0 {
		return notCheckedWithoutOutage("a guessed answer, or an outage reported as not found,")
	}
	return s.duringOutage(ctx, func(ctx context.Context, provider *child.Instance) error {
		calls, results, err := s.callAll(ctx, provider, outageTimeout)
		if err != nil {
			return err
		}
		if _, _, err := provider.OverdueCalls(ctx); err != nil {
			return fmt.Errorf("it must keep running while its cloud is down: %w", err)
		}
		var answered []*cloudCall
		for i, call := range calls {
			switch kind := pluginsdk.KindOf(results[i]); {
			case kind == pluginsdk.NotFound, kind == pluginsdk.InvalidVolume, kind == pluginsdk.Unsupported:
				return fmt.Errorf("with its cloud down, %s must get an Unavailable error, but got %s",
					call.description, describe(nil, results[i]))
			case results[i] == nil && call.lookup != nil:
				answered = append(answered, call)
			case results[i] == nil:
				return fmt.Errorf("with its cloud down, %s must get an Unavailable error, but it succeeded",
					call.description)
			}
		}
		return checkNotGuessed(answered)
	})
}

// checkNotGuessed checks the lookups that were answered without the cloud. A provider may read the zone from a volume's
// handle, but only right answers for different zones can show that it does.
func checkNotGuessed(answered []*cloudCall) error {
	distinct := sets.New[string]()
	for _, call := range answered {
		want, _ := labels.ConvertSelectorToLabelsMap(call.lookup.Annotations[ExpectLabels])
		if len(want) == 0 || !maps.Equal(call.labels, want) {
			return guessed(call)
		}
		distinct.Insert(want.String())
	}
	if distinct.Len() == 1 {
		return guessed(answered[0])
	}
	return nil
}

func guessed(call *cloudCall) error {
	return fmt.Errorf("with its cloud down, %s must get an Unavailable error, but got %s. A guessed zone pins a disk "+
		"for good. If it needs no cloud to know, give samples with the expected labels of two zones",
		call.description, describe(call.labels, nil))
}

func (s *suite) outageDeadlines(ctx context.Context) error {
	if len(s.OutageConfig) == 0 {
		return notCheckedWithoutOutage("a call that ignores its deadline")
	}
	return s.duringOutage(ctx, func(ctx context.Context, provider *child.Instance) error {
		_, results, err := s.callAll(ctx, provider, shortDeadline)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(results, func(err error) bool { return errors.Is(err, context.DeadlineExceeded) }) {
			return warning("not checked, as every call ended before its deadline: " +
				"let --outage-config name an endpoint that accepts connections and never answers")
		}
		// gRPC ends a call at its deadline whatever the provider does, so only the provider can tell.
		select {
		case <-ctx.Done():
		case <-time.After(maxOverrun):
		}
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		switch overdue, known, err := provider.OverdueCalls(ctx); {
		case err != nil:
			return fmt.Errorf("it stopped responding after calls that timed out: %w", err)
		case !known:
			return warning("not checked, as its GetInfo does not set overdue_calls: in Go, use a newer SDK")
		case overdue > 0:
			return fmt.Errorf("%d calls were still running %s after their deadline: "+
				"pass each call's context to everything that it waits for", overdue, maxOverrun)
		}
		return nil
	})
}
