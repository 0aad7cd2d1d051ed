package reconcile

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"
	"unique"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/leadership"
)

const (
	workers = 32
	// maxPacingWait is how long a worker pauses when the caches have fallen behind its writes.
	maxPacingWait = time.Second
	// drainTimeout is how long a shutdown waits for the results of finished operations to be written. Losing a result
	// would repeat the operation.
	drainTimeout = 2 * time.Second

	// A write may fail this often for a transient cause (about 5 seconds), or find a stale cache this often (about 80
	// seconds), before it gets an Event.
	quietFailures      = 8
	quietStaleFailures = 12
)

// reconciler runs one Controller.
type reconciler struct {
	env        *Env
	writer     *Writer
	name       Name
	controller Controller
	queue      *workQueue
	calls      *callStage
	keys       *keyStore
	fights     *fights
	shared     *sharedEvents
}

// Run runs a Controller, which must have synced, until ctx ends. It returns after its last write and its last provider
// call. The caches should outlast ctx until then.
func Run(ctx context.Context, env *Env, writer *Writer, name Name, controller Controller) {
	labels := prometheus.Labels{"controller": name.Controller, "operation": name.Operation}
	defer env.Metrics.Objects.DeletePartialMatch(labels)
	queue := newWorkQueue(strings.TrimSuffix(name.Controller+"-"+name.Operation, "-"), env.Clock)
	r := &reconciler{
		env:        env,
		writer:     writer,
		name:       name,
		controller: controller,
		queue:      queue,
		calls:      newCallStage(ctx, env.Limiter, queue.enqueue),
		fights:     newFights(),
		shared:     newSharedEvents(),
		keys: &keyStore{
			gauge:     env.Metrics.Objects.MustCurryWith(labels),
			states:    map[string]unique.Handle[string]{},
			histories: map[string]history{},
		},
	}

	working, stopWorking := context.WithCancel(context.WithoutCancel(ctx))
	controller.Watch(working, queue.enqueue)
	if occupier, ok := controller.(Occupier); ok {
		for key, limits := range occupier.Occupied() {
			r.calls.occupy(key, limits)
			queue.enqueue(key, Low)
		}
	}
	Enqueue(queue.enqueue).All(controller.Keys())
	var running sync.WaitGroup
	for range workers {
		running.Go(func() { r.work(working, ctx) })
	}

	<-ctx.Done()
	if leadership.FromContext(ctx).Check() == nil {
		draining, cancel := context.WithTimeout(working, drainTimeout)
		r.calls.waitForResults(draining)
		cancel()
	}
	stopWorking()
	queue.ShutDown()
	running.Wait()
	r.calls.close()
	if stopper, ok := controller.(Stopper); ok {
		stopper.Stop()
	}
}

// work reconciles keys until ctx ends. Once accepting has ended, it only writes the results of operations.
//
// A worker stays at most one key ahead of the caches. Otherwise bulk work can outrun the watches by thousands of
// events, behind which every user's edit then waits.
func (r *reconciler) work(ctx, accepting context.Context) {
	var previousKey []<-chan struct{} // The expectations of the last key for which this worker wrote.
	for {
		key, priority, shutDown := r.queue.next()
		if shutDown || ctx.Err() != nil {
			return
		}
		var expected []<-chan struct{}
		if accepting.Err() == nil || r.calls.hasUnwrittenResult(key) {
			expected = r.reconcile(ctx, key, priority)
		}
		r.queue.Done(key)
		if len(expected) > 0 {
			r.waitForCaches(accepting, previousKey)
			previousKey = expected
		}
	}
}

func (r *reconciler) waitForCaches(ctx context.Context, expected []<-chan struct{}) {
	if pendingExpectation(expected) == nil {
		return
	}
	timeout := r.env.Clock.NewTimer(maxPacingWait)
	defer timeout.Stop()
	for _, observed := range expected {
		select {
		case <-observed:
		case <-timeout.C():
			return
		case <-ctx.Done():
			return
		}
	}
}

// reconcile decides for one key and applies the decision. It returns the expectations of the writes that it made.
func (r *reconciler) reconcile(ctx context.Context, key string, priority Priority) []<-chan struct{} {
	earlier, known := r.keys.load(key)
	if observed := pendingExpectation(earlier.expected); observed != nil {
		go func() {
			select {
			case <-observed:
				r.queue.enqueue(key, priority)
			case <-ctx.Done():
			}
		}()
		return nil
	}

	// This is read first: if the call ended during Decide, the decision might not have seen its result.
	call := r.calls.activeCall(key)
	decidedAt := r.env.Clock.Now()
	d, err := decide(ctx, r.controller, key)
	if call != nil {
		if err == nil && d.Object.UID != call.uid {
			r.calls.cancel(key, call)
		}
		return nil
	}
	if err != nil {
		r.calls.unreserve(key)
		r.postpone(ctx, key, priority, d, earlier, err)
		return nil
	}
	r.keys.setState(key, d)

	a := &applier{
		env:          r.env,
		writer:       r.writer,
		controller:   r.name.Controller,
		calls:        r.calls,
		key:          key,
		fights:       r.fights,
		earlier:      earlier,
		priority:     priority,
		othersQueued: r.queue.Len() > 0,
	}
	a.run(ctx, d)
	if a.contested != nil {
		d.State = stateContested
		d.Findings = append(d.Findings, fightFinding(r.name.Controller, *a.contested))
		r.keys.setState(key, d)
	}
	r.settleOperation(key, d, a)
	if ctx.Err() != nil {
		return nil
	}
	reported, allRecorded := r.report(ctx, key, d, a, known)
	r.keys.setHistory(key, history{reported: reported, refusals: a.refusals, expected: a.expected})

	if a.failed != nil || !allRecorded {
		r.queue.AddRateLimited(key)
	} else {
		r.queue.Forget(key)
	}
	if a.yielded {
		r.queue.enqueue(key, Low)
	}
	next := a.retryAt
	if d.RecheckAfter > 0 {
		next = earliest(next, decidedAt.Add(d.RecheckAfter))
	}
	if !next.IsZero() {
		r.queue.AddAfter(key, next.Sub(r.env.Clock.Now()))
	}
	return a.expected
}

// decide turns a panic into an error, so that one object cannot stop the manager.
func decide(ctx context.Context, controller Controller, key string) (d Decision, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the controller panicked: %v", cause)
			klog.FromContext(ctx).Error(err, "Recovered from a panic", "key", key, "stack", string(debug.Stack()))
		}
	}()
	return controller.Decide(ctx, key)
}

// postpone handles an error from Decide.
func (r *reconciler) postpone(ctx context.Context, key string, priority Priority, d Decision, h history, err error) {
	if notReady, ok := errors.AsType[*NotReadyError](err); ok {
		if notReady.Lookup != nil {
			r.calls.lookUp(key, d.Object.UID, priority, notReady.Lookup)
		} else if notReady.RetryAfter > 0 {
			r.queue.AddAfter(key, notReady.RetryAfter)
		}
		return
	}
	if d.Object.Name != "" {
		r.keys.setState(key, d)
	}
	if err.Error() != h.lastError && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Failed to decide; retrying with backoff", "key", key)
		h.lastError = err.Error()
		r.keys.setHistory(key, h)
	}
	r.queue.AddRateLimited(key)
}

// settleOperation starts the operation whose start was written, and frees slots that the decision did not use.
func (r *reconciler) settleOperation(key string, d Decision, a *applier) {
	if a.failed == nil && a.refused == nil {
		r.calls.markResultWritten(key)
	}
	switch {
	case a.started != nil:
		d.State = a.started.State
		r.keys.setState(key, d)
		r.calls.start(key, &a.started.Call)
	case len(a.occupies) > 0:
		r.calls.occupy(key, a.occupies)
	case len(d.Occupies) > 0:
		r.calls.occupy(key, d.Occupies)
	case !a.keepsReservation:
		r.calls.unreserve(key)
	}
}

// report records the findings that are new since the last decision. It returns those that now stand, and false if one
// must be tried again.
func (r *reconciler) report(
	ctx context.Context, key string, d Decision, a *applier, known bool,
) (reported []string, allRecorded bool) {
	allRecorded = r.shared.record(ctx, d, a)
	for _, finding := range append(d.Findings, r.writeFailure(ctx, key, a)...) {
		id := string(d.Object.UID) + finding.Reason + finding.Message
		isNew := !slices.Contains(a.earlier.reported, id)
		switch finding.Type {
		case decision.Normal:
			isNew = a.made > 0
		case decision.Note:
			if !r.writer.dryRun {
				continue
			}
		}
		if isNew && d.Object.Name != "" {
			if err := a.record(ctx, d, Event{On: d.Object, Finding: finding}, known); err != nil {
				klog.FromContext(ctx).V(2).Info("Failed to record an Event", "err", err)
				allRecorded = false
				continue
			}
		}
		if finding.Type != decision.Normal {
			reported = append(reported, id)
		}
	}
	if r.writer.dryRun {
		for _, change := range d.Changes {
			reported = append(reported, changeID(change))
		}
	}
	return reported, allRecorded
}

// writeFailure returns a Warning for a change that was refused, or that has kept failing.
func (r *reconciler) writeFailure(ctx context.Context, key string, a *applier) []decision.Finding {
	err, quiet := a.refused, 0
	switch {
	case err != nil:
	case a.failed == nil:
		return nil
	case errors.Is(a.failed, caches.ErrStale):
		err, quiet = a.failed, quietStaleFailures
	default:
		err, quiet = a.failed, quietFailures
	}
	klog.FromContext(ctx).V(2).Info("A change was not made; retrying with backoff", "key", key, "err", err)
	if r.queue.NumRequeues(key) < quiet || apierrors.HasStatusCause(err, v1.NamespaceTerminatingCause) {
		return nil
	}
	return []decision.Finding{{
		Type:    decision.Warning,
		Reason:  "WriteFailed",
		Message: "The " + r.name.Controller + " controller could not write",
		Cause:   err.Error(),
		Remedy:  "Check the manager's permissions, and any quota or admission policy. The write is retried.",
	}}
}
