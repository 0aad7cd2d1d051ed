package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/permissions"
)

// A refused change is repeated after 2 seconds, doubling to 2 minutes, however often its key is decided meanwhile.
const (
	firstRefusalBackoff = 2 * time.Second
	maxRefusalBackoff   = 2 * time.Minute
)

// errDeferred says that a change has not failed, but must wait: for its grace period, a slot, its turn, or a fight
// to cool down.
var errDeferred = errors.New("the change is deferred")

// errTooLate says that a change was not confirmed before its [Change.NotAfter].
var errTooLate = errors.New("the time for the change ran out while it was being confirmed")

// ErrNotPermitted is what [Change.Done] gets for a change that is left out for lack of a permission.
var ErrNotPermitted = errors.New("the manager lacks the permission for this change")

// refusal is the backoff of one change that the API server has refused.
type refusal struct {
	err     error
	backoff time.Duration
	retryAt time.Time
}

// applier makes one attempt at a decision's changes.
type applier struct {
	env        *Env
	writer     *Writer
	controller string
	// calls and key are needed only for a change with an Operation or Limits.
	calls *callStage
	key   string
	// fights is nil for a caller that retries by itself.
	fights *fights
	// earlier is what the last applier for this key left behind.
	earlier history
	// priority is the one at which the key was queued, and othersQueued says that other keys wait for a worker.
	priority     Priority
	othersQueued bool

	made int
	// replaced maps each object version that this applier has overwritten to the resourceVersion that it wrote.
	replaced map[objectVersion]string
	// refusals and expected are those of the next history.
	refusals map[string]refusal
	expected []<-chan struct{}
	// refused and failed are the first error of each class: one that will last, and one that may be transient.
	refused, failed error
	// retryAt is when a refused or deferred change is next due.
	retryAt time.Time
	// started is the operation that was started.
	started *Operation
	// yielded says that a background change was left for later.
	yielded bool
	// keepsReservation says that a change is waiting for a slot.
	keepsReservation bool
	// occupies are the limits of a write that was made.
	occupies []Limit
	// contested is a change that was put off because someone keeps undoing it.
	contested *Change
	// counted has this applier's writes that fights has counted.
	counted []fightID
}

type objectVersion struct {
	resource             schema.GroupResource
	key, resourceVersion string
}

// ApplyOnce makes a decision's changes and records its Report, for a caller that retries by itself. It returns how
// many it made, and the first error that a stale cache does not explain.
func ApplyOnce(ctx context.Context, env *Env, writer *Writer, controller string, d Decision) (int, error) {
	a := &applier{env: env, writer: writer, controller: controller}
	a.run(ctx, d)
	if isOutdated(a.failed) {
		return a.made, a.refused
	}
	return a.made, cmp.Or(a.refused, a.failed)
}

func (a *applier) run(ctx context.Context, d Decision) {
	for _, change := range d.Changes {
		if a.writer.dryRun {
			a.log(ctx, change)
			continue
		}
		err := a.attemptUnlessContested(ctx, d.Object, change)
		if (err != nil && !change.Independent) || ctx.Err() != nil {
			break
		}
	}
	if a.made > 0 && d.Report != nil && !a.writer.dryRun {
		for _, event := range d.Report(a.made) {
			if err := a.record(ctx, d, event, true); err != nil {
				klog.FromContext(ctx).Error(err, "Failed to record an Event")
			}
		}
	}
}

// log stands in for attempt under --dry-run. Nothing changes then, so the same changes keep coming back.
func (a *applier) log(ctx context.Context, change Change) {
	if !slices.Contains(a.earlier.reported, changeID(change)) {
		_, _ = a.writer.Write(ctx, a.controller, change.Change) // It only logs.
		a.made++
	}
	if change.Done != nil {
		change.Done(ctx, errDryRun)
	}
}

// attemptUnlessContested backs off from a change that someone keeps undoing.
func (a *applier) attemptUnlessContested(ctx context.Context, subject decision.Object, change Change) error {
	if a.fights == nil || change.isBareCall() {
		return a.attempt(ctx, change)
	}
	id := a.fights.identify(subject, change)
	if change.Operation != nil {
		id = a.fights.identify(subject, Change{Change: change.Operation.Start})
	}
	// Changes of one decision with the same intent, such as the deletion of several duplicates, count as one.
	if slices.Contains(a.counted, id) {
		return a.attempt(ctx, change)
	}
	if notBefore := a.fights.notBefore(id); a.env.Clock.Now().Before(notBefore) {
		a.contested, a.retryAt = &change, earliest(a.retryAt, notBefore)
		return errDeferred
	}
	err := a.attempt(ctx, change)
	if err == nil {
		a.counted = append(a.counted, id)
		if a.fights.wrote(id, a.env.Clock.Now()) {
			a.env.Metrics.CompetingWrites.Inc()
		}
	}
	return err
}

// attempt makes one change, unless it is backing off, and sorts its error.
func (a *applier) attempt(ctx context.Context, change Change) error {
	var last refusal
	if len(a.earlier.refusals) > 0 {
		last = a.earlier.refusals[changeID(change)]
	}
	if a.env.Clock.Now().Before(last.retryAt) {
		a.keepRefusal(change, last)
		a.retryAt = earliest(a.retryAt, last.retryAt)
		return last.err
	}

	err := a.apply(ctx, change)
	switch {
	case err == nil, errors.Is(err, errDeferred):
	case isRefusal(err):
		backoff := min(max(2*last.backoff, firstRefusalBackoff), maxRefusalBackoff)
		last = refusal{err: err, backoff: backoff, retryAt: a.env.Clock.Now().Add(backoff)}
		a.retryAt = earliest(a.retryAt, last.retryAt)
	case a.failed == nil || isOutdated(a.failed):
		a.failed = err
	}
	// Until a refused change succeeds, it keeps its backoff and its Event.
	if err != nil && last.err != nil {
		a.keepRefusal(change, last)
	}
	return err
}

func (a *applier) keepRefusal(change Change, r refusal) {
	if a.refusals == nil {
		a.refusals = map[string]refusal{}
	}
	a.refusals[changeID(change)] = r
	a.refused = cmp.Or(a.refused, r.err)
}

func (a *applier) apply(ctx context.Context, change Change) error {
	// A background change has its turn once it is the first change of a key that has waited at low priority.
	if change.Background && a.othersQueued && (a.made > 0 || a.priority == High) {
		a.yielded = true
		return errDeferred
	}
	if change.GracePeriod > 0 {
		age := time.Duration(a.env.Caches.Now() - caches.LastReceived(change.Confirm))
		if age < change.GracePeriod {
			a.retryAt = earliest(a.retryAt, a.env.Clock.Now().Add(change.GracePeriod-age))
			return errDeferred
		}
	}
	write, limits := change.Change, change.Limits
	var namespace string
	if change.Operation != nil {
		write, limits, namespace = change.Operation.Start, change.Operation.Limits, change.Operation.Namespace
	}
	if len(limits) > 0 && !a.calls.reserve(a.key, namespace, change.Object.UID, limits) {
		a.keepsReservation = true
		return errDeferred
	}
	if err := a.confirm(ctx, change); err != nil {
		return err
	}
	if change.isBareCall() {
		a.made++
		a.started = change.Operation
		return nil
	}

	written, err := a.writeWhileJustified(ctx, change, write)
	if change.IfPermitted && apierrors.IsForbidden(err) && permissions.IsAuthorizerRefusal(err.Error()) {
		err = ErrNotPermitted
	}
	if change.Done != nil {
		change.Done(ctx, err)
	}
	if errors.Is(err, ErrNotPermitted) || (write.Verb == decision.Delete && apierrors.IsNotFound(err)) {
		return nil
	}
	if err != nil {
		return err
	}
	a.made++
	a.occupies = append(a.occupies, change.Limits...)
	if change.Operation != nil {
		// The start gets no expectation, so that a lagging watch cannot keep the result from being written.
		change.Operation.Started(written.ResourceVersion)
		a.started = change.Operation
	} else if a.env.Caches != nil {
		if observed := a.env.Caches.Expect(written); observed != nil {
			a.expected = append(a.expected, observed)
		}
	}
	return nil
}

func (a *applier) confirm(ctx context.Context, change Change) error {
	if len(change.Confirm) > 0 {
		inputs := slices.Clone(change.Confirm)
		for i, input := range inputs {
			// An earlier change of this decision has confirmed the input through its precondition.
			if a.replaced[objectVersion{input.Resource.GroupResource(), input.Key, input.ResourceVersion}] != "" {
				inputs[i] = input.Precondition()
			}
		}
		if err := a.env.Caches.Confirm(ctx, inputs); err != nil {
			return err
		}
	}
	if change.Verify != nil {
		return change.Verify(ctx)
	}
	return nil
}

// writeWhileJustified makes the write of a change that has just been confirmed. It gives up at the change's NotAfter,
// and confirms the change again before each retry.
func (a *applier) writeWhileJustified(ctx context.Context, change Change, write decision.Change) (caches.Write, error) {
	if !change.NotAfter.IsZero() {
		timeLeft := change.NotAfter.Sub(a.env.Clock.Now())
		if timeLeft <= 0 {
			return caches.Write{}, errTooLate
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeLeft)
		defer cancel()
	}
	ctx = withRetryCheck(ctx, func(ctx context.Context) error { return a.confirm(ctx, change) })
	return a.write(ctx, write)
}

func (a *applier) write(ctx context.Context, change decision.Change) (caches.Write, error) {
	object := change.Object
	group := schema.FromAPIVersionAndKind(object.APIVersion, object.Kind).Group
	decidedOn := objectVersion{
		resource:        schema.GroupResource{Group: group, Resource: object.Resource},
		key:             caches.KeyOf(object.Namespace, object.Name),
		resourceVersion: change.ResourceVersion,
	}
	// A second change to one object builds on the first.
	change.ResourceVersion = cmp.Or(a.replaced[decidedOn], change.ResourceVersion)

	written, err := a.writer.Write(ctx, a.controller, change)
	if err != nil {
		return caches.Write{}, err
	}
	if change.ResourceVersion != "" {
		if a.replaced == nil {
			a.replaced = map[objectVersion]string{}
		}
		a.replaced[decidedOn] = written
	}
	write := caches.Write{Resource: decidedOn.resource, Key: decidedOn.key, UID: object.UID, ResourceVersion: written}
	return write, nil
}

// record stores one Event, and counts it if it is a Warning. Without the permission to record Events, the log and the
// metric must do.
func (a *applier) record(ctx context.Context, d Decision, event Event, recurred bool) error {
	if a.writer.dryRun || d.MayRecord == nil || d.MayRecord(ctx, event) {
		if err := a.writer.record(ctx, event, recurred); err != nil && !apierrors.IsForbidden(err) {
			return err
		}
	}
	if event.Type == decision.Warning {
		a.env.Metrics.Warnings.WithLabelValues(a.controller, event.Reason).Inc()
	}
	return nil
}

// isOutdated reports whether a change failed only because its decision was made on a stale cache.
func isOutdated(err error) bool { return IsConflict(err) || errors.Is(err, caches.ErrStale) }

// changeID is the same for a change that a later decision repeats.
func changeID(change Change) string {
	return string(change.Verb) + change.Object.String() + string(change.Object.UID) + change.Summary
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || b.Before(a) {
		return b
	}
	return a
}
