package reconcile

import (
	"context"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

// throttledWriter returns a Writer whose first requests are answered as an API server does that is overloaded or
// shutting down.
func throttledWriter(t *testing.T, env *Env, throttled int32) *Writer {
	forward := httputil.NewSingleHostReverseProxy(h.Must(url.Parse(env.Cluster.Host))(t))
	forward.Transport = env.HTTPClient.Transport
	var requests atomic.Int32
	proxied := *env
	proxied.Cluster = rest.CopyConfig(env.Cluster)
	proxied.Cluster.Host = h.ServeTLS(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) > throttled {
			forward.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Retry-After", "1")
		http.Error(w, "try again later", http.StatusTooManyRequests)
	}))
	return h.Must(NewWriter(&proxied, false))(t)
}

func TestADelayedChangeIsMadeOnlyIfItIsStillJustified(t *testing.T) {
	cluster, env, clock := newTestEnv(t)
	for name, c := range map[string]struct {
		// timeLeft is how long after the decision the change may still be made, or 0 for no limit.
		timeLeft time.Duration
		// confirming is how long each confirmation takes. Only so many succeed.
		confirming    time.Duration
		confirmations int
		throttled     int32
		wantMade      bool
	}{
		"in time":                        {timeLeft: time.Hour, confirming: time.Minute, confirmations: 1, wantMade: true},
		"confirmed too late":             {timeLeft: time.Minute, confirming: time.Hour, confirmations: 1},
		"throttled":                      {throttled: 1, confirmations: 2, wantMade: true},
		"throttled until it is too late": {throttled: 1, confirmations: 2, timeLeft: time.Second / 2},
		"throttled until it is stale":    {throttled: 1, confirmations: 1},
	} {
		t.Run(name, func(t *testing.T) {
			obj := cluster.Owner("shop/" + strings.ReplaceAll(name, " ", "-"))
			change := CoreKind("ConfigMap", "configmaps").Change(decision.Delete, obj, "", "")
			if c.timeLeft > 0 {
				change.NotAfter = clock.Now().Add(c.timeLeft)
			}
			change.Verify = func(context.Context) error {
				clock.Step(c.confirming)
				c.confirmations--
				if c.confirmations < 0 {
					return caches.ErrStale
				}
				return nil
			}

			writer := throttledWriter(t, env, c.throttled)
			made, err := ApplyOnce(t.Context(), env, writer, "test", Decision{Changes: []Change{change}})
			deleted := cluster.Get(h.RefOf(obj.Unstructured)) == nil
			if deleted != c.wantMade || (made == 1) != c.wantMade || (err == nil) != c.wantMade {
				t.Errorf("made %d changes, with the error %v; deleted: %t, want %t", made, err, deleted, c.wantMade)
			}
		})
	}
}
