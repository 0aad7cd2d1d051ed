package pluginsdk

import (
	"net/http"
	"testing"
	"time"
)

func TestHTTPErrorf(t *testing.T) {
	inAnHour := time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)
	for _, c := range []struct {
		status     int
		retryAfter string
		kind       ErrorKind
		delay      time.Duration
	}{
		{status: http.StatusBadRequest},
		{status: http.StatusUnauthorized, kind: PermissionDenied},
		{status: http.StatusForbidden, kind: PermissionDenied},
		{status: http.StatusNotFound, kind: NotFound},
		{status: http.StatusPreconditionFailed, kind: Unavailable},
		{status: http.StatusInternalServerError, kind: Unavailable},
		{status: http.StatusTooManyRequests, kind: Throttled},
		{status: http.StatusTooManyRequests, retryAfter: "600", kind: Throttled, delay: 10 * time.Minute},
		{status: http.StatusTooManyRequests, retryAfter: "-600", kind: Throttled},
		{status: http.StatusTooManyRequests, retryAfter: inAnHour, kind: Throttled, delay: time.Hour},
	} {
		err := HTTPErrorf(c.status, http.Header{"Retry-After": {c.retryAfter}}, "refused")
		if KindOf(err) != c.kind || RetryAfter(err).Round(10*time.Minute) != c.delay {
			t.Errorf("%d with %q: got %q and the delay %s", c.status, c.retryAfter, KindOf(err), RetryAfter(err))
		}
	}
}

func TestRedact(t *testing.T) {
	for message, want := range map[string]string{
		`the password p"w is wrong`:               `the password [redacted] is wrong`,
		`{"password": "p\"w"}`:                    `{"password": "[redacted]"}`,
		`{"error": "the password p\"w is wrong"}`: `{"error": "the password [redacted] is wrong"}`,
		`no secret`: `no secret`,
	} {
		err := Redact(Throttledf(time.Second, "%s", message), "", `p"w`)
		if err.Error() != want || KindOf(err) != Throttled || RetryAfter(err) != time.Second {
			t.Errorf("got %q of the kind %q, want %q", err, KindOf(err), want)
		}
	}
	if err := Redact(nil, "secret"); err != nil {
		t.Errorf("got %v for no error", err)
	}
}
