package reconcile

import (
	"context"
	"errors"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// quietCallFailures is how many transient failures of a provider call in a row get no Event.
const quietCallFailures = 2

// CallFailure is the error of a provider call about one volume. Its zero value stands for success.
type CallFailure struct {
	Err error
	// Count is how many calls in a row have failed with this kind of error, or with any transient one.
	Count int
}

// Then returns the CallFailure after another call, which has ended with err.
func (f CallFailure) Then(err error) CallFailure {
	switch {
	case err == nil:
		return CallFailure{}
	case pluginsdk.KindOf(err) != pluginsdk.KindOf(f.Err) && (!isTransient(err) || !isTransient(f.Err)):
		return CallFailure{Err: err, Count: 1}
	}
	return CallFailure{Err: err, Count: f.Count + 1}
}

// IsQuiet reports whether the error is transient, and has not yet lasted long enough for an Event. A timeout has.
func (f CallFailure) IsQuiet() bool {
	return isTransient(f.Err) && f.Count <= quietCallFailures && !errors.Is(f.Err, context.DeadlineExceeded)
}

func isTransient(err error) bool {
	kind := pluginsdk.KindOf(err)
	return kind == pluginsdk.Throttled || kind == pluginsdk.Unavailable || kind == "" && err != nil
}

// Backoff returns how long to wait before the next call, or 0 if repeating it cannot help. There is no jitter, so that
// the volumes of one batch come back as one batch.
func (f CallFailure) Backoff() time.Duration {
	first, longest := time.Second, 30*time.Second
	switch kind := pluginsdk.KindOf(f.Err); {
	case f.Err == nil, kind == pluginsdk.InvalidVolume, kind == pluginsdk.Unsupported:
		return 0
	case kind == pluginsdk.NotFound:
		first, longest = 5*time.Second, 30*time.Minute
	case kind == pluginsdk.PermissionDenied,
		kind == "" && !errors.Is(f.Err, context.DeadlineExceeded) && f.Count > quietCallFailures:
		first, longest = 5*time.Second, 2*time.Minute
	}
	return max(min(first<<min(f.Count-1, 16), longest), pluginsdk.RetryAfter(f.Err))
}

// VolumeNotFound is the Warning for an error of that kind. Controllers share its text, so that they share its Event.
func VolumeNotFound(err error) decision.Finding {
	return decision.Finding{
		Type:    decision.Warning,
		Reason:  "VolumeNotFound",
		Message: "The cloud has no such disk",
		Cause:   err.Error(),
		Remedy: "Check the volume's ID, and the provider's regions or project. " +
			"A new disk can be invisible at first, so the lookup is retried.",
	}
}

// InvalidVolume is like [VolumeNotFound].
func InvalidVolume(err error) decision.Finding {
	return decision.Finding{
		Type:    decision.Warning,
		Reason:  "InvalidVolume",
		Message: "The volume does not name exactly one disk",
		Cause:   err.Error(),
		Remedy: "Fix its zone label if that is the cause, or re-create the PersistentVolume with the " +
			"correct ID. The lookup is not retried until the volume changes.",
	}
}
