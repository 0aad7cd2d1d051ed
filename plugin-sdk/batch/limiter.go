package batch

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const (
	initialBackoff = time.Second
	maxBackoff     = 30 * time.Second
)

// Limiter rate-limits requests that cannot be merged. When one is throttled, it backs off exponentially, up to 30
// seconds or for as long as the cloud asks. While it backs off it sends no requests, and calls fail with a throttled
// error.
type Limiter struct {
	requestsPerSecond float64
	burst             int

	mu     sync.Mutex
	quotas map[string]*quota
}

// NewLimiter returns a Limiter whose rate and burst apply to each quota separately.
func NewLimiter(requestsPerSecond float64, burst int) *Limiter {
	return &Limiter{requestsPerSecond: requestsPerSecond, burst: burst, quotas: map[string]*quota{}}
}

// Do makes a request once the rate limit allows it. quota names what the cloud counts it against, such as a project.
func (l *Limiter) Do(ctx context.Context, quota string, request func() error) error {
	q := l.quota(quota)
	if err := q.backoffError(); err != nil {
		return err
	}
	if err := q.limiter.Wait(ctx); err != nil {
		return cmp.Or(ctx.Err(), pluginsdk.Throttledf(0, "the rate limit would delay the request past its deadline"))
	}
	return q.send(request)
}

func (l *Limiter) quota(name string) *quota {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.quotas[name] == nil {
		l.quotas[name] = &quota{limiter: rate.NewLimiter(rate.Limit(l.requestsPerSecond), l.burst)}
	}
	return l.quotas[name]
}

type quota struct {
	limiter *rate.Limiter

	mu           sync.Mutex
	backoff      time.Duration
	backoffUntil time.Time
	backoffCause error
}

// send makes a request unless the quota is backing off, and updates the backoff from the response.
func (q *quota) send(request func() error) error {
	if err := q.backoffError(); err != nil {
		return err
	}
	err := request()
	throttled := pluginsdk.KindOf(err) == pluginsdk.Throttled

	q.mu.Lock()
	// Requests that were in flight at the same time increase the backoff only once.
	switch now := time.Now(); {
	case throttled && !now.Before(q.backoffUntil):
		q.backoff = min(max(2*q.backoff, initialBackoff), maxBackoff)
		q.backoffUntil = now.Add(max(q.backoff, pluginsdk.RetryAfter(err)))
		q.backoffCause = err
	case throttled && now.Add(pluginsdk.RetryAfter(err)).After(q.backoffUntil):
		q.backoffUntil = now.Add(pluginsdk.RetryAfter(err))
	case err == nil && !now.Before(q.backoffUntil):
		q.backoff = 0
	}
	q.mu.Unlock()
	if throttled {
		return cmp.Or(q.backoffError(), err)
	}
	return err
}

// backoffError returns a throttled error during a backoff, and nil otherwise.
func (q *quota) backoffError() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if left := time.Until(q.backoffUntil); left > 0 {
		return pluginsdk.Throttledf(left, "%w", q.backoffCause)
	}
	return nil
}
