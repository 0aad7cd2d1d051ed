// Package loop is the one work loop: it takes a key, has a controller decide, applies the changes, and turns the
// outcome into Events, metrics and retries. It knows nothing of what is decided.
package loop

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"
	"unique"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/apply"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/controller"
)

const (
	workers = 32
	// A key waits this long at most for the caches to show its last writes. The guards hold after that too.
	cacheLagMost = 30 * time.Second
	cacheLagPoll = time.Second
	// A worker waits this long at most for the caches to show its writes of the key before last.
	paceByCache  = time.Second
	writeTimeout = 40 * time.Second
	// quietTries is how often a write may fail for a passing cause before the user hears of it: about 5 seconds.
	quietTries = 8
)

// Decide returns the decision for a key, or false if the controller is not ready and will add the key again.
type Decide func(ctx context.Context, key string) (decision.Decision, bool)

// Loop is the work loop of one controller.
type Loop struct {
	*Queue
	env             *controller.Env
	name, operation string
	decide          Decide

	mu sync.Mutex
	// states has every key whose object exists, and records only the few with more to remember.
	states  map[string]unique.Handle[string]
	records map[string]record
}

// record is what is remembered of a key. Only the worker that holds the key changes it.
type record struct {
	// told identifies the warnings that stand, and under --dry-run the writes that were logged.
	told []string
	last written
}

// written is the writes of one decision.
type written struct {
	writes []caches.Write
	at     time.Time
}

// awaited reports whether the caches lack one of the writes, and have had less than some time to show it.
func (w written) awaited(set *caches.Set, limit time.Duration) bool {
	return slices.ContainsFunc(w.writes, func(write caches.Write) bool { return !set.Shows(write) }) && time.Since(w.at) < limit
}

// New returns a Loop, which must be run.
func New(env *controller.Env, name, operation string, decide Decide) *Loop {
	queueName := name
	if operation != "" {
		queueName += "-" + operation
	}
	return &Loop{
		Queue: NewQueue(queueName, env.Clock), env: env, name: name, operation: operation, decide: decide,
		states: map[string]unique.Handle[string]{}, records: map[string]record{},
	}
}

// Run works until ctx ends, and returns when the last write has.
func (l *Loop) Run(ctx context.Context) {
	defer context.AfterFunc(ctx, l.ShutDown)()
	var running sync.WaitGroup
	for range workers {
		running.Go(func() { l.work(ctx) })
	}
	running.Wait()
	l.env.Metrics.Objects.DeletePartialMatch(prometheus.Labels{"controller": l.name, "operation": l.operation})
}

// work keeps pace with the caches. Otherwise bulk work can outrun the watches by thousands of events, behind which every
// user's edit then waits. It stays one key ahead of them, so that it never waits for a watch that keeps up.
func (l *Loop) work(ctx context.Context) {
	var earlier written
	for {
		key, closed := l.Get()
		if closed || ctx.Err() != nil {
			return
		}
		latest := l.sync(ctx, key)
		l.Done(key)
		if len(latest.writes) == 0 {
			continue
		}
		for earlier.awaited(l.env.Caches, paceByCache) && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		earlier = latest
	}
}

func (l *Loop) sync(ctx context.Context, key string) written {
	defer func() {
		if cause := recover(); cause != nil {
			klog.FromContext(ctx).Error(fmt.Errorf("%v", cause), "Deciding panicked", "key", key, "stack", string(debug.Stack()))
			l.AddRateLimited(key)
		}
	}()
	l.mu.Lock()
	_, known := l.states[key]
	rec := l.records[key]
	l.mu.Unlock()
	if rec.last.awaited(l.env.Caches, cacheLagMost) {
		// The cache's own event normally brings the key back sooner. The lag is real, whatever clock the schedules run on.
		time.AfterFunc(cacheLagPoll, func() { l.Add(key) })
		return written{}
	}
	rec.last = written{}

	d, ready := l.decide(ctx, key)
	if !ready {
		return written{}
	}
	decidedAt := l.env.Clock.Now()
	l.count(key, d)
	made, err := l.apply(ctx, &rec, d)
	if ctx.Err() != nil {
		return written{}
	}
	if failure, ok := l.explain(ctx, key, err); ok {
		d.Findings = append(d.Findings, failure)
	}
	told := l.report(ctx, &rec, d, made, known)
	l.remember(key, rec)
	if err != nil || !told {
		l.AddRateLimited(key)
	} else {
		l.Forget(key)
	}
	if d.RecheckAfter > 0 {
		l.AddAfter(key, d.RecheckAfter-l.env.Clock.Since(decidedAt))
	}
	return rec.last
}

// count keeps the gauge of objects by their state.
func (l *Loop) count(key string, d decision.Decision) {
	add := func(state string, n float64) {
		if state != "" {
			l.env.Metrics.Objects.WithLabelValues(l.name, l.operation, state).Add(n)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var before string
	if state, known := l.states[key]; known {
		before = state.Value()
	}
	if before != d.State {
		add(before, -1)
		add(d.State, 1)
	}
	if l.states[key] = unique.Make(d.State); d.Object.Name == "" {
		delete(l.states, key)
	}
}

func (l *Loop) remember(key string, rec record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(rec.told)+len(rec.last.writes) == 0 {
		delete(l.records, key)
	} else {
		l.records[key] = rec
	}
}

// apply makes the changes in order, and returns how many it made.
func (l *Loop) apply(ctx context.Context, rec *record, d decision.Decision) (made int, err error) {
	for _, change := range d.Changes {
		if l.env.DryRun && slices.Contains(rec.told, changeID(change)) {
			continue
		}
		bounded, cancel := context.WithTimeout(ctx, writeTimeout)
		version, err := l.env.Applier.Apply(bounded, change)
		cancel()
		if !l.env.DryRun {
			l.env.Metrics.Writes.WithLabelValues(l.name, string(change.Verb), apply.Outcome(err)).Inc()
		}
		switch {
		case change.Verb == decision.Delete && apierrors.IsNotFound(err):
		case err != nil:
			return made, err
		default:
			made++
		}
		if !l.env.DryRun {
			rec.last = written{append(rec.last.writes, caches.Write{Object: change.Object, ResourceVersion: version}), time.Now()}
		}
	}
	return made, nil
}

// explain turns a failed write into a warning, unless it is likely to pass by itself.
func (l *Loop) explain(ctx context.Context, key string, err error) (decision.Finding, bool) {
	if err == nil || apierrors.HasStatusCause(err, v1.NamespaceTerminatingCause) {
		return decision.Finding{}, false
	}
	klog.FromContext(ctx).V(2).Info("A write failed; trying again", "key", key, "err", err)
	refused := !apply.Raced(err) && (apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err))
	return decision.Finding{
		Type: decision.Warning, Reason: "WriteFailed", Message: "The " + l.name + " controller could not write", Cause: err.Error(),
		Remedy: "Check the manager's rights, and any quota or admission policy. The write is tried again.",
	}, refused || l.NumRequeues(key) >= quietTries
}

// report raises the Events that are new, and returns false if one must be tried again.
func (l *Loop) report(ctx context.Context, rec *record, d decision.Decision, made int, recurred bool) bool {
	ok := true
	var told []string
	for _, finding := range d.Findings {
		id := string(d.Object.UID) + finding.Reason + finding.Message
		switch {
		case finding.Type == decision.Note && !l.env.DryRun, finding.Type == decision.Normal && made == 0:
			continue
		case finding.Type != decision.Normal && slices.Contains(rec.told, id):
		default:
			if err := l.env.Applier.Raise(ctx, d.Object, finding, recurred); err != nil {
				klog.FromContext(ctx).V(2).Info("An Event was not stored", "err", err)
				// Without the right to raise Events, the log and the metric must do.
				if !apierrors.IsForbidden(err) {
					ok = false
					continue
				}
			}
			if finding.Type == decision.Warning {
				l.env.Metrics.Warnings.WithLabelValues(l.name, finding.Reason).Inc()
			}
		}
		if finding.Type != decision.Normal {
			told = append(told, id)
		}
	}
	if l.env.DryRun {
		for _, change := range d.Changes {
			told = append(told, changeID(change))
		}
	}
	rec.told = told
	return ok
}

func changeID(change decision.Change) string {
	return string(change.Verb) + change.Object.String() + change.Summary
}
