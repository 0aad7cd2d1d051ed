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
	// A worker waits this long at most for the caches to show its writes, before it takes the next key.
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

	mu      sync.Mutex
	records map[string]*record
}

// record is what is remembered of a key. Only the worker that holds the key touches it.
type record struct {
	state string
	// told identifies the warnings that stand, and under --dry-run the writes that were logged.
	told    []string
	writes  []caches.Write
	wroteAt time.Time
}

// New returns a Loop, which must be run.
func New(env *controller.Env, name, operation string, decide Decide) *Loop {
	queueName := name
	if operation != "" {
		queueName += "-" + operation
	}
	return &Loop{Queue: NewQueue(queueName, env.Clock), env: env, name: name, operation: operation, decide: decide, records: map[string]*record{}}
}

// Run works until ctx ends, and returns when the last write has.
func (l *Loop) Run(ctx context.Context) {
	defer context.AfterFunc(ctx, l.ShutDown)()
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for {
				key, closed := l.Get()
				if closed || ctx.Err() != nil {
					return
				}
				l.sync(ctx, key)
				l.Done(key)
			}
		})
	}
	running.Wait()
	l.env.Metrics.Objects.DeletePartialMatch(prometheus.Labels{"controller": l.name, "operation": l.operation})
}

func (l *Loop) sync(ctx context.Context, key string) {
	defer func() {
		if cause := recover(); cause != nil {
			klog.FromContext(ctx).Error(fmt.Errorf("%v", cause), "Deciding panicked", "key", key, "stack", string(debug.Stack()))
			l.AddRateLimited(key)
		}
	}()
	l.mu.Lock()
	rec, known := l.records[key]
	l.mu.Unlock()
	if !known {
		rec = &record{}
	}
	if !l.caughtUp(rec) && time.Since(rec.wroteAt) < cacheLagMost {
		// The cache's own event normally brings the key back sooner. The lag is real, whatever clock the schedules run on.
		time.AfterFunc(cacheLagPoll, func() { l.Add(key) })
		return
	}
	rec.writes = nil

	d, ready := l.decide(ctx, key)
	if !ready {
		return
	}
	decidedAt := l.env.Clock.Now()
	l.remember(key, rec, d)
	made, err := l.apply(ctx, rec, d)
	if ctx.Err() != nil {
		return
	}
	if failure, ok := l.explain(ctx, key, err); ok {
		d.Findings = append(d.Findings, failure)
	}
	told := l.report(ctx, rec, d, made, known)
	if err != nil || !told {
		l.AddRateLimited(key)
	} else {
		l.Forget(key)
	}
	if d.RecheckAfter > 0 {
		l.AddAfter(key, d.RecheckAfter-l.env.Clock.Since(decidedAt))
	}
	// Otherwise bulk work can outrun the watches by thousands of events, behind which every user's edit then waits.
	for pause := 2 * time.Millisecond; !l.caughtUp(rec) && time.Since(rec.wroteAt) < paceByCache && ctx.Err() == nil; pause = min(2*pause, 32*time.Millisecond) {
		time.Sleep(pause)
	}
}

// caughtUp reports whether the caches show all of a key's writes.
func (l *Loop) caughtUp(rec *record) bool {
	if rec.writes = slices.DeleteFunc(rec.writes, l.env.Caches.Shows); len(rec.writes) == 0 {
		rec.writes = nil
	}
	return rec.writes == nil
}

func (l *Loop) remember(key string, rec *record, d decision.Decision) {
	if rec.state != d.State {
		if rec.state != "" {
			l.env.Metrics.Objects.WithLabelValues(l.name, l.operation, rec.state).Dec()
		}
		if rec.state = d.State; rec.state != "" {
			l.env.Metrics.Objects.WithLabelValues(l.name, l.operation, rec.state).Inc()
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if d.Object.Name == "" {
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
			rec.writes, rec.wroteAt = append(rec.writes, caches.Write{Object: change.Object, ResourceVersion: version}), time.Now()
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
