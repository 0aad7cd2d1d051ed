// Package batch merges calls that arrive together into one request to a cloud, and paces those requests. It knows
// nothing of what is asked.
package batch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const (
	// A batch leaves when no call has joined it for a quiet time. That time grows with the batch: a lone call should
	// hardly wait, while a large batch is part of a backlog, where a pause in arrivals is only the scheduler's doing.
	quietAlone   = 2 * time.Millisecond
	quietPerCall = time.Millisecond
	quietMost    = 60 * time.Millisecond
	lingerMost   = 500 * time.Millisecond

	firstPause = time.Second
	mostPause  = 30 * time.Second
)

// Options are a Batcher's limits. Each holds for one group, and zero means the default.
type Options struct {
	// MaxKeys is the most distinct keys in one request. The default is 200.
	MaxKeys int
	// RequestsPerSecond is the sustained rate, 8 by default. Calls that wait for it keep merging.
	RequestsPerSecond float64
	// Burst is how many requests may go ahead of that rate. The default is 40.
	Burst int
	// Timeout bounds one request. The default is 20 seconds.
	Timeout time.Duration
}

// Fetch makes one request for one or more distinct keys of a group, such as a region or a project. Its error goes to
// every caller in the batch, so a key that is merely missing belongs in the result.
type Fetch[R any] func(ctx context.Context, group string, keys []string) (R, error)

// Batcher merges concurrent calls to [Batcher.Do]. After a throttled request it sends none for that group for a time
// that doubles, up to 30 seconds, and meanwhile answers calls as throttled.
type Batcher[R any] struct {
	options Options
	fetch   Fetch[R]

	mu     sync.Mutex
	groups map[string]*group[R]
}

type group[R any] struct {
	name    string
	limiter *rate.Limiter
	open    *batch[R]

	pause       time.Duration
	pausedUntil time.Time
	pausedBy    error
}

type batch[R any] struct {
	keys    map[string]struct{}
	waiters int
	joined  chan struct{}
	abandon context.CancelFunc

	done   chan struct{}
	result R
	err    error
}

// New returns a Batcher. It holds no goroutine while it is idle, and needs no closing.
func New[R any](options Options, fetch Fetch[R]) *Batcher[R] {
	options.MaxKeys = cmp.Or(options.MaxKeys, 200)
	options.RequestsPerSecond = cmp.Or(options.RequestsPerSecond, 8)
	options.Burst = cmp.Or(options.Burst, 40)
	options.Timeout = cmp.Or(options.Timeout, 20*time.Second)
	return &Batcher[R]{options: options, fetch: fetch, groups: map[string]*group[R]{}}
}

// Do adds key to the group's next request, and returns that request's whole result. The callers of a batch share the
// result, and must not change it. A request is cancelled when the last of its callers has left.
func (b *Batcher[R]) Do(ctx context.Context, group, key string) (R, error) {
	var none R
	g, joined, err := b.join(ctx, group, key)
	if err != nil {
		return none, err
	}
	select {
	case <-joined.done:
		return joined.result, joined.err
	case <-ctx.Done():
		b.mu.Lock()
		defer b.mu.Unlock()
		if joined.waiters--; joined.waiters == 0 {
			g.seal(joined)
			joined.abandon()
		}
		return none, ctx.Err()
	}
}

func (b *Batcher[R]) join(ctx context.Context, name, key string) (*group[R], *batch[R], error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	g := b.groups[name]
	if g == nil {
		g = &group[R]{name: name, limiter: rate.NewLimiter(rate.Limit(b.options.RequestsPerSecond), b.options.Burst)}
		b.groups[name] = g
	}
	if err := cmp.Or(ctx.Err(), g.paused()); err != nil {
		return nil, nil, err
	}
	if g.open == nil {
		shared, abandon := context.WithCancel(context.WithoutCancel(ctx))
		g.open = &batch[R]{keys: map[string]struct{}{}, joined: make(chan struct{}, 1), done: make(chan struct{}), abandon: abandon}
		go b.send(shared, g, g.open)
	}
	joined := g.open
	joined.keys[key] = struct{}{}
	joined.waiters++
	if len(joined.keys) >= b.options.MaxKeys {
		g.seal(joined)
	}
	select {
	case joined.joined <- struct{}{}:
	default:
	}
	return g, joined, nil
}

func (b *Batcher[R]) send(ctx context.Context, g *group[R], sent *batch[R]) {
	defer close(sent.done)
	defer sent.abandon()
	b.linger(g, sent)
	err := g.limiter.Wait(ctx)

	b.mu.Lock()
	g.seal(sent)
	sent.err = cmp.Or(err, g.paused())
	b.mu.Unlock()
	if sent.err != nil {
		return
	}

	sent.result, sent.err = b.request(ctx, g.name, slices.Sorted(maps.Keys(sent.keys)))

	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case pluginsdk.KindOf(sent.err) == pluginsdk.Throttled:
		// Requests that were in flight together count as one refusal.
		if g.paused() == nil {
			g.pause = min(max(2*g.pause, firstPause), mostPause)
			g.pausedUntil, g.pausedBy = time.Now().Add(max(g.pause, pluginsdk.RetryAfter(sent.err))), sent.err
		}
		sent.err = cmp.Or(g.paused(), sent.err)
	case sent.err == nil && g.paused() == nil:
		g.pause = 0
	}
}

func (b *Batcher[R]) linger(g *group[R], open *batch[R]) {
	latest := time.After(lingerMost)
	for {
		b.mu.Lock()
		sealed, quiet := g.open != open, min(quietAlone+time.Duration(open.waiters-1)*quietPerCall, quietMost)
		b.mu.Unlock()
		if sealed {
			return
		}
		select {
		case <-open.joined:
		case <-time.After(quiet):
			return
		case <-latest:
			return
		}
	}
}

// request recovers, as it runs outside the call whose panic the SDK would catch.
func (b *Batcher[R]) request(ctx context.Context, group string, keys []string) (result R, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the request panicked: %v", cause)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, b.options.Timeout)
	defer cancel()
	return b.fetch(ctx, group, keys)
}

func (g *group[R]) seal(b *batch[R]) {
	if g.open == b {
		g.open = nil
	}
}

func (g *group[R]) paused() error {
	if left := time.Until(g.pausedUntil); left > 0 {
		return pluginsdk.Throttledf(left, "%w", g.pausedBy)
	}
	return nil
}
