package conformance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/wire"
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

// duringOutage runs a check against a provider whose cloud is dead, and gives it the calls to make.
func (s *suite) duringOutage(
	ctx context.Context, check func(context.Context, *child.Instance, []*cloudCall) error,
) error {
	if !slices.ContainsFunc(s.Volumes, diskExists) {
		return errors.New("--outage-config needs a sample volume whose disk exists (--volumes)")
	}
	disks, err := s.disksToTag(ctx)
	if err != nil {
		return err
	}
	return s.withProvider(ctx, s.OutageConfig, func(ctx context.Context, provider *child.Instance) error {
		calls := s.cloudCalls(provider, disks)
		if len(calls) == 0 {
			return errors.New("--outage-config was given, but it has no call to check without --operations")
		}
		return check(ctx, provider, calls)
	})
}

func timedOut(err error) bool { return errors.Is(err, context.DeadlineExceeded) }

// infoAfterTimeouts waits for calls that have timed out to return. gRPC ends a call at its deadline whatever the
// provider does, so only the provider can say what became of them.
func infoAfterTimeouts(ctx context.Context, provider *child.Instance) (*pb.GetInfoResponse, error) {
	select {
	case <-ctx.Done():
	case <-time.After(maxOverrun):
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	info, err := provider.CurrentInfo(ctx)
	if err != nil {
		return nil, fmt.Errorf("it must keep responding while its cloud is down: %w", err)
	}
	return info, nil
}

func (s *suite) outageAnswers(ctx context.Context) error {
	if len(s.OutageConfig) == 0 {
		return notCheckedWithoutOutage("a guessed answer, or an outage reported as not found,")
	}
	return s.duringOutage(ctx, func(ctx context.Context, provider *child.Instance, calls []*cloudCall) error {
		if err := s.checkIdentitiesDuringOutage(ctx, provider); err != nil {
			return err
		}
		results, err := callAll(ctx, calls, outageTimeout)
		if err != nil {
			return err
		}
		if err := checkNotAnswered(calls, results); err != nil {
			return err
		}
		switch info, err := infoAfterTimeouts(ctx, provider); {
		case err != nil:
			return err
		case info.GetLateAnswers() > 0:
			return fmt.Errorf("with its cloud down, %d calls ended in a guess or in not found once they had timed "+
				"out: return the context's error, or an Unavailable one", info.GetLateAnswers())
		case info.LateAnswers == nil && slices.ContainsFunc(results, timedOut):
			return warning("not checked, as calls timed out and its GetInfo does not set late_answers: " +
				"let --outage-config name an endpoint that refuses connections")
		}
		return nil
	})
}

// checkIdentitiesDuringOutage catches a VolumeLister that hides an outage by saying that a volume has no disk.
// `orphans` would then list that disk. An ID is fine, as most providers read it from the handle.
func (s *suite) checkIdentitiesDuringOutage(ctx context.Context, provider *child.Instance) error {
	if !hasCapability(provider, pluginsdk.CapabilityVolumeLister) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, outageTimeout)
	defer cancel()
	for _, pv := range s.Volumes {
		if !diskExists(pv) {
			continue
		}
		if identity, err := provider.IdentifyVolume(ctx, pv); err == nil && len(identity.IDs) == 0 {
			return fmt.Errorf("with its cloud down, %s must get its disk's ID or an error, but got neither", pv.Name)
		}
	}
	return nil
}

// checkNotAnswered checks the results of calls that were made while the cloud was down.
func checkNotAnswered(calls []*cloudCall, results []error) error {
	var lookups []*cloudCall
	for i, call := range calls {
		switch {
		case wire.IsAnswer(string(pluginsdk.KindOf(results[i]))):
			return fmt.Errorf("with its cloud down, %s must get an Unavailable error, but got %s",
				call.description, describeError(results[i]))
		case results[i] == nil && call.lookup != nil:
			lookups = append(lookups, call)
		case results[i] == nil:
			return fmt.Errorf("with its cloud down, %s must get an Unavailable error, but it succeeded",
				call.description)
		}
	}
	return checkNotGuessed(lookups)
}

// checkNotGuessed checks the lookups that were answered without the cloud. A provider may read the zone from a volume's
// handle, but only right answers for two zones of a region can show that it does.
func checkNotGuessed(answered []*cloudCall) error {
	var volumes []*v1.PersistentVolume
	for _, call := range answered {
		if want := expectedLabels(call.lookup); len(want) == 0 || !maps.Equal(call.labels, want) {
			return guessed(call)
		}
		volumes = append(volumes, call.lookup)
	}
	if len(answered) > 0 && !spanTwoZonesOfARegion(volumes) {
		return guessed(answered[0])
	}
	return nil
}

func guessed(call *cloudCall) error {
	return fmt.Errorf("with its cloud down, %s must get an Unavailable error, but got %s. A guessed zone pins a disk "+
		"for good. If it needs no cloud to know, give samples with the expected labels of two zones in one region",
		call.description, describeLookup(call.labels, nil))
}

func (s *suite) outageDeadlines(ctx context.Context) error {
	if len(s.OutageConfig) == 0 {
		return notCheckedWithoutOutage("a call that ignores its deadline")
	}
	return s.duringOutage(ctx, func(ctx context.Context, provider *child.Instance, calls []*cloudCall) error {
		results, err := callAll(ctx, calls, shortDeadline)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(results, timedOut) {
			return warning("not checked, as every call ended before its deadline: " +
				"let --outage-config name an endpoint that accepts connections and never answers")
		}
		switch info, err := infoAfterTimeouts(ctx, provider); {
		case err != nil:
			return err
		case info.OverdueCalls == nil:
			return warning("not checked, as its GetInfo does not set overdue_calls: in Go, use a newer SDK")
		case info.GetOverdueCalls() > 0:
			return fmt.Errorf("%d calls were still running %s after their deadline: "+
				"pass each call's context to everything that it waits for", info.GetOverdueCalls(), maxOverrun)
		}
		return nil
	})
}
