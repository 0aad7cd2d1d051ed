// Package batch merges concurrent calls into one request to a cloud API, and rate-limits those requests. It must not
// know what the requests are for.
package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const (
	// A batch is sent when no call has joined it for a quiet period, which grows with the group's calls in
	// flight. A single call should barely wait. In a backlog, a gap between calls is only a scheduling delay.
	minQuietPeriod     = 2 * time.Millisecond
	quietPeriodPerCall = time.Millisecond
	maxQuietPeriod     = 60 * time.Millisecond
	maxBatchDelay      = 500 * time.Millisecond
)

// Options are a Batcher's limits. They apply to each group separately. A zero value selects the default.
type Options struct {
	// MaxKeys is the maximum number of distinct keys in one request. The default is 200.
	MaxKeys int
	// MaxBytes is the maximum length of one request's keys, when they are joined with a separator of one byte. A key
	// that is longer than this is sent alone. By default there is no limit.
	MaxBytes int
	// RequestsPerSecond is the sustained rate, 8 by default. Calls can still join a batch that waits for the limit.
	RequestsPerSecond float64
	// Burst is how many requests may be sent at once before that rate applies. The default is 40.
	Burst int
	// Timeout bounds one request. The default is 20 seconds.
	Timeout time.Duration
	// QuietPeriod, if set, holds a batch until no call has joined it for this long, and for at most 10 times as long.
	// It is for requests that are scarce and not urgent. By default a single call waits for about 2 milliseconds.
	QuietPeriod time.Duration
	// Quota, if set, names the quota that a group's requests count against. The groups of one quota share the rate
	// limit and the backoff.
	Quota QuotaNamer
}

// QuotaNamer names the quota of a group. It is an interface so that [Options] stay comparable.
type QuotaNamer interface {
	QuotaOf(group string) string
}

// QuotaFunc makes a function a [QuotaNamer].
type QuotaFunc func(group string) string

// QuotaOf calls f.
func (f QuotaFunc) QuotaOf(group string) string { return f(group) }

func (o *Options) setDefaults() {
	o.MaxKeys = cmp.Or(o.MaxKeys, 200)
	o.RequestsPerSecond = cmp.Or(o.RequestsPerSecond, 8)
	o.Burst = cmp.Or(o.Burst, 40)
	o.Timeout = cmp.Or(o.Timeout, 20*time.Second)
	if o.Quota == nil {
		o.Quota = QuotaFunc(func(group string) string { return group })
	}
}

// Fetch makes one request for one or more distinct keys of a group, such as a region or a project. An error is returned
// to every caller in the batch, so report a missing key in the result, not as an error. See also [Split].
type Fetch[R any] func(ctx context.Context, group string, keys []string) (R, error)

// Split marks an error of a [Fetch] that the request's size or one of its keys may have caused, such as an HTTP 400.
// The Batcher then fetches each half of the keys separately, within its rate limit, and so on down to single keys. Only
// the callers of a key that also fails alone get the error, which keeps its kind. Split returns nil if err is nil.
func Split(err error) error {
	if err == nil {
		return nil
	}
	return splitError{err}
}

type splitError struct{ error }

func (e splitError) Unwrap() error { return e.error }

// Batcher merges concurrent calls to [Batcher.Do]. When a request is throttled, it backs off for that group as a
// [Limiter] does.
type Batcher[R any] struct {
	options Options
	fetch   Fetch[R]
	limiter *Limiter

	mu sync.Mutex
	// groups holds the groups that have a waiting caller.
	groups map[string]*group[R]
}

type group[R any] struct {
	*quota
	name string
	open *batch[R]
	// waiters counts the callers of all its batches.
	waiters int
}

type batch[R any] struct {
	answers map[string]*answer[R]
	// bytes is the length of the keys, with a separator after each.
	bytes   int
	waiters int
	joined  chan struct{}
	cancel  context.CancelFunc
	// splitCause is the error that made the Batcher split this batch, if it did.
	splitCause error
}

// answer is what the callers of one key wait for. The keys of a batch that is split are answered at different times.
type answer[R any] struct {
	done   chan struct{}
	result R
	err    error
}

// New returns a Batcher. It runs no goroutine while it is idle, so it does not need to be closed.
func New[R any](options Options, fetch Fetch[R]) *Batcher[R] {
	options.setDefaults()
	limiter := NewLimiter(options.RequestsPerSecond, options.Burst)
	return &Batcher[R]{options: options, fetch: fetch, limiter: limiter, groups: map[string]*group[R]{}}
}

// Do adds key to the group's next request, and returns that request's whole result. The callers of a batch share the
// result, and must not change it. A request is cancelled once the contexts of all its callers are done.
func (b *Batcher[R]) Do(ctx context.Context, group, key string) (R, error) {
	var none R
	g, joined, a, err := b.join(ctx, group, key)
	if err != nil {
		return none, err
	}
	defer b.leave(g, joined)
	select {
	case <-a.done:
		return a.result, a.err
	case <-ctx.Done():
		b.mu.Lock()
		defer b.mu.Unlock()
		if joined.splitCause != nil {
			return none, fmt.Errorf("%w while splitting a batch that failed: %w", ctx.Err(), joined.splitCause)
		}
		return none, ctx.Err()
	}
}

func (b *Batcher[R]) leave(g *group[R], joined *batch[R]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	g.waiters--
	joined.waiters--
	if joined.waiters == 0 {
		g.seal(joined)
		joined.cancel()
	}
	if g.waiters == 0 {
		delete(b.groups, g.name)
	}
}

func (b *Batcher[R]) join(ctx context.Context, name, key string) (*group[R], *batch[R], *answer[R], error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.limiter.quota(b.options.Quota.QuotaOf(name))
	if err := cmp.Or(ctx.Err(), q.backoffError()); err != nil {
		return nil, nil, nil, err
	}
	g := b.groups[name]
	if g == nil {
		g = &group[R]{quota: q, name: name}
		b.groups[name] = g
	}
	if g.open != nil && !g.open.hasRoomFor(key, b.options.MaxBytes) {
		g.seal(g.open)
	}
	if g.open == nil {
		shared, cancel := context.WithCancel(context.WithoutCancel(ctx))
		g.open = &batch[R]{answers: map[string]*answer[R]{}, joined: make(chan struct{}, 1), cancel: cancel}
		go b.send(shared, g, g.open)
	}
	joined := g.open
	if joined.answers[key] == nil {
		joined.answers[key] = &answer[R]{done: make(chan struct{})}
		joined.bytes += len(key) + 1
	}
	g.waiters++
	joined.waiters++
	if len(joined.answers) >= b.options.MaxKeys {
		g.seal(joined)
	}
	joined.wake()
	return g, joined, joined.answers[key], nil
}

func (b *batch[R]) hasRoomFor(key string, maxBytes int) bool {
	return maxBytes == 0 || b.answers[key] != nil || b.bytes+len(key) <= maxBytes
}

// wake makes waitForMoreCalls look at the batch again.
func (b *batch[R]) wake() {
	select {
	case b.joined <- struct{}{}:
	default:
	}
}

func (b *Batcher[R]) send(ctx context.Context, g *group[R], sent *batch[R]) {
	defer sent.cancel()
	b.waitForMoreCalls(g, sent)
	// The batch stays open while it waits for the rate limiter.
	waitErr := g.limiter.Wait(ctx)
	b.mu.Lock()
	g.seal(sent)
	b.mu.Unlock()
	b.answerKeys(ctx, g, sent, slices.Sorted(maps.Keys(sent.answers)), waitErr)
}

// answerKeys fetches some keys of a sealed batch, and answers their callers. waitErr is the outcome of waiting for the
// rate limiter. The halves of a split are fetched one after the other, so that other batches can be sent in between.
func (b *Batcher[R]) answerKeys(ctx context.Context, g *group[R], sent *batch[R], keys []string, waitErr error) {
	var result R
	err := waitErr
	if err == nil {
		fetch := func(ctx context.Context) (err error) {
			// The keys are copied because a Fetch may change its slice.
			result, err = b.fetch(ctx, g.name, slices.Clone(keys))
			return err
		}
		err = g.send(func() error { return attempt(ctx, b.options.Timeout, fetch) })
	}
	_, split := errors.AsType[splitError](err)
	if split && len(keys) > 1 && pluginsdk.KindOf(err) != pluginsdk.Throttled {
		b.mu.Lock()
		sent.splitCause = err
		b.mu.Unlock()
		for half := range slices.Chunk(keys, (len(keys)+1)/2) {
			b.answerKeys(ctx, g, sent, half, g.limiter.Wait(ctx))
		}
		return
	}
	for _, key := range keys {
		a := sent.answers[key]
		a.result, a.err = result, err
		close(a.done)
	}
}

func (b *Batcher[R]) waitForMoreCalls(g *group[R], open *batch[R]) {
	deadline := time.After(cmp.Or(10*b.options.QuietPeriod, maxBatchDelay))
	for {
		b.mu.Lock()
		sealed := g.open != open
		quiet := min(minQuietPeriod+time.Duration(g.waiters-1)*quietPeriodPerCall, maxQuietPeriod)
		b.mu.Unlock()
		if sealed {
			return
		}
		select {
		case <-open.joined:
		case <-time.After(cmp.Or(b.options.QuietPeriod, quiet)):
			return
		case <-deadline:
			return
		}
	}
}

// attempt makes a request. It recovers from panics itself, because the SDK only does so on the goroutine of a call.
func attempt(ctx context.Context, timeout time.Duration, request func(context.Context) error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the request panicked: %v", cause)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return request(ctx)
}

// seal stops further calls from joining b.
func (g *group[R]) seal(b *batch[R]) {
	if g.open == b {
		g.open = nil
		b.wake()
	}
}
