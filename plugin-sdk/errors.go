package pluginsdk

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// ErrorKind tells the manager how to handle an error. An error without a kind is retried with backoff.
type ErrorKind string

const (
	// NotFound means that a complete search of the storage system did not find the volume.
	NotFound ErrorKind = "not_found"
	// InvalidVolume means that the volume's ID is malformed or ambiguous. It is not retried until the volume changes.
	InvalidVolume ErrorKind = "invalid_volume"
	// PermissionDenied means that the provider's credentials are missing or lack a permission.
	PermissionDenied ErrorKind = "permission_denied"
	// Throttled means that the storage system asked for fewer requests. See [Throttledf].
	Throttled ErrorKind = "throttled"
	// Unavailable means that the same call may succeed later.
	Unavailable ErrorKind = "unavailable"
	// Unsupported means that the operation can never succeed on this volume. It fails a Job at once.
	Unsupported ErrorKind = "unsupported"
)

type kindError struct {
	error
	kind       ErrorKind
	retryAfter time.Duration
}

func (e *kindError) Unwrap() error             { return e.error }
func (e *kindError) RetryAfter() time.Duration { return e.retryAfter }

// retryError also matches api.RetryError of k8s.io/cloud-provider, which this package must not import.
type retryError interface {
	error
	RetryAfter() time.Duration
}

// Errorf is like [fmt.Errorf], but gives the error a kind. The kind is preserved when the error is wrapped and when it
// is sent to the manager. Users read the message in Events, so state the cause and do not include secrets.
func Errorf(kind ErrorKind, format string, args ...any) error {
	return &kindError{error: fmt.Errorf(format, args...), kind: kind}
}

// Throttledf returns a [Throttled] error that asks the manager to wait for retryAfter before it retries.
func Throttledf(retryAfter time.Duration, format string, args ...any) error {
	return &kindError{error: fmt.Errorf(format, args...), kind: Throttled, retryAfter: retryAfter}
}

// KindOf returns an error's kind, or "" if it has none. A RetryError of k8s.io/cloud-provider is [Throttled].
func KindOf(err error) ErrorKind {
	if typed, ok := errors.AsType[*kindError](err); ok {
		return typed.kind
	}
	if _, ok := errors.AsType[retryError](err); ok {
		return Throttled
	}
	return ""
}

// RetryAfter returns the retry delay that a [Throttled] error asks for, or 0.
func RetryAfter(err error) time.Duration {
	if retry, ok := errors.AsType[retryError](err); ok {
		return retry.RetryAfter()
	}
	return 0
}

// HTTPErrorf is like [Errorf], with the kind that an HTTP error response usually means. A 404 is [NotFound], so use it
// only where that can be said of the volume. A 429 asks for the delay in its Retry-After header. A request that the
// server finds invalid has no kind.
func HTTPErrorf(status int, header http.Header, format string, args ...any) error {
	var kind ErrorKind
	switch {
	case status == http.StatusTooManyRequests:
		seconds, _ := strconv.ParseInt(header.Get("Retry-After"), 10, 32)
		delay := time.Duration(seconds) * time.Second
		if until, err := http.ParseTime(header.Get("Retry-After")); err == nil {
			delay = time.Until(until)
		}
		return Throttledf(max(delay, 0), format, args...)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		kind = PermissionDenied
	case status == http.StatusNotFound:
		kind = NotFound
	case status != http.StatusBadRequest:
		kind = Unavailable
	}
	return Errorf(kind, format, args...)
}

// Redact returns an error of the same kind whose message has none of some secrets, which a server may have echoed. It
// returns nil for nil.
func Redact(err error, secrets ...string) error {
	if err == nil {
		return nil
	}
	message := err.Error()
	for _, secret := range secrets {
		if secret != "" {
			quoted := strconv.Quote(secret)
			inJSON := quoted[1 : len(quoted)-1]
			message = strings.NewReplacer(inJSON, "[redacted]", secret, "[redacted]").Replace(message)
		}
	}
	if message == err.Error() {
		return err
	}
	return &kindError{error: errors.New(message), kind: KindOf(err), retryAfter: RetryAfter(err)}
}
