package reconcile

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/leadership"
)

// checkingTransport checks each request of a write just before it is sent. client-go repeats a request that is
// answered with Retry-After, and by then the Lease may have expired, or the change may no longer be justified.
type checkingTransport struct{ next http.RoundTripper }

func withChecks(client *http.Client) *http.Client {
	checking := *client
	checking.Transport = checkingTransport{next: cmp.Or(client.Transport, http.DefaultTransport)}
	return &checking
}

// RoundTrip implements [http.RoundTripper].
func (t checkingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	if retries, ok := ctx.Value(retryCheckKey{}).(*retryCheck); ok {
		if err := retries.beforeRequest(ctx); err != nil {
			return nil, err
		}
	}
	if err := leadership.FromContext(ctx).Check(); err != nil {
		return nil, err
	}
	return t.next.RoundTrip(request)
}

// retryCheck confirms one write again before each of its requests but the first.
type retryCheck struct {
	confirm func(context.Context) error
	isRetry bool
}

type retryCheckKey struct{}

// withRetryCheck returns the context for a write that has just been confirmed.
func withRetryCheck(ctx context.Context, confirm func(context.Context) error) context.Context {
	return context.WithValue(ctx, retryCheckKey{}, &retryCheck{confirm: confirm})
}

func (c *retryCheck) beforeRequest(ctx context.Context) error {
	if !c.isRetry {
		c.isRetry = true
		return nil
	}
	err := c.confirm(ctx)
	if err == nil || errors.Is(err, caches.ErrStale) {
		return err
	}
	// Only the text is kept, so that the status of a failed read is not taken for that of the write.
	return errors.New(err.Error())
}
