// Package calllimits has the limits on a call to a cloud, whether that is a provider binary or embedded in the same
// process. It knows neither.
package calllimits

import (
	"context"
	"fmt"
	"time"
)

// MaxRetryAfter keeps a bug in a provider from delaying a volume for days.
const MaxRetryAfter = time.Hour

// Shorten cuts a provider's message to what fits in an Event or a Job's status.
func Shorten(message string) string { return fmt.Sprintf("%.700s", message) }

// WithTimeout is like [context.WithTimeout], but 0 means no deadline.
func WithTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}
