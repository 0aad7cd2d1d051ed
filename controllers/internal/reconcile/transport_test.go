package reconcile

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	componentconfig "k8s.io/component-base/config"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/leadership"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

// shuttingDown answers as an API server does while it stops. Only the header says that the request can be repeated.
func shuttingDown(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Retry-After", "1")
	w.WriteHeader(http.StatusServiceUnavailable)
	_, _ = io.WriteString(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 503}`)
}

func hanging(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// throughProxy returns an Env whose requests go to the API server, unless intercept returns a handler for them.
func throughProxy(t *testing.T, env *Env, intercept func() http.HandlerFunc) *Env {
	forward := httputil.NewSingleHostReverseProxy(h.Must(url.Parse(env.Cluster.Host))(t))
	forward.Transport = env.HTTPClient.Transport
	proxied := *env
	proxied.Cluster = rest.CopyConfig(env.Cluster)
	proxied.Cluster.Host = h.ServeTLS(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if handler := intercept(); handler != nil {
			handler(w, r)
		} else {
			forward.ServeHTTP(w, r)
		}
	}))
	return &proxied
}

func TestADelayedChangeIsMadeOnlyIfItIsStillJustified(t *testing.T) {
	cluster, env, clock := newTestEnv(t)
	notFound := apierrors.NewNotFound(schema.GroupResource{Resource: "inputs"}, "gone")
	for name, c := range map[string]struct {
		// timeLeft is how long after the decision the change may still be made, or 0 for no limit.
		timeLeft time.Duration
		// confirmTakes is how far each confirmation moves the clock.
		confirmTakes time.Duration
		// firstResponse, if set, stands in for the API server once.
		firstResponse http.HandlerFunc
		// secondConfirm is the result of confirming the change again.
		secondConfirm error
		// wantErr is part of the error, or empty if the change is to be made.
		wantErr string
	}{
		"in time":            {timeLeft: time.Hour, confirmTakes: time.Minute},
		"confirmed too late": {timeLeft: time.Minute, confirmTakes: time.Hour, wantErr: "ran out"},
		"unanswered":         {timeLeft: time.Second, firstResponse: hanging, wantErr: "deadline"},
		"retried":            {firstResponse: shuttingDown},
		"too late to retry":  {timeLeft: time.Second / 2, firstResponse: shuttingDown, wantErr: "deadline"},
		"stale by the retry": {firstResponse: shuttingDown, secondConfirm: caches.ErrStale, wantErr: "stale"},
		// A deletion that gets a 404 counts as done.
		"a failed read is not the result": {firstResponse: shuttingDown, secondConfirm: notFound, wantErr: "gone"},
	} {
		t.Run(name, func(t *testing.T) {
			obj := cluster.Owner("shop/" + strings.ReplaceAll(name, " ", "-"))
			change := CoreKind("ConfigMap", "configmaps").Change(decision.Delete, obj, "", "")
			if c.timeLeft > 0 {
				change.NotAfter = clock.Now().Add(c.timeLeft)
			}
			var confirmation error
			change.Verify = func(context.Context) error {
				clock.Step(c.confirmTakes)
				result := confirmation
				confirmation = c.secondConfirm
				return result
			}
			var requests atomic.Int32
			proxied := throughProxy(t, env, func() http.HandlerFunc {
				if requests.Add(1) == 1 {
					return c.firstResponse
				}
				return nil
			})

			a := &applier{env: env, writer: h.Must(NewWriter(proxied, false))(t), controller: "test"}
			err := a.apply(t.Context(), change)
			if (err == nil) != (c.wantErr == "") || (err != nil && !strings.Contains(err.Error(), c.wantErr)) {
				t.Errorf("got the error %v, want %q", err, c.wantErr)
			}
			if deleted := cluster.Get(h.RefOf(obj.Unstructured)) == nil; deleted != (c.wantErr == "") {
				t.Errorf("deleted: %t", deleted)
			}
		})
	}
}

func TestAWriteIsNotRetriedOnceTheLeaseMayHaveExpired(t *testing.T) {
	cluster, env, _ := newTestEnv(t)
	obj := cluster.Owner("shop/app")
	var isDown atomic.Bool
	proxied := throughProxy(t, env, func() http.HandlerFunc {
		if isDown.Load() {
			return shuttingDown
		}
		return nil
	})
	candidate := h.Must(leadership.NewCandidate(proxied.Cluster, "test", componentconfig.LeaderElectionConfiguration{
		ResourceNamespace: "shop",
		ResourceName:      "test",
		LeaseDuration:     metav1.Duration{Duration: 3 * time.Second},
		RenewDeadline:     metav1.Duration{Duration: 2 * time.Second},
		RetryPeriod:       metav1.Duration{Duration: time.Second},
	}))(t)

	writer := h.Must(NewWriter(proxied, false))(t)
	change := CoreKind("ConfigMap", "configmaps").Change(decision.Delete, obj, "", "")
	err := candidate.Run(t.Context(), func(ctx context.Context) error {
		isDown.Store(true)
		// A process that has been frozen can retry before it sees that its context has ended.
		_, err := writer.Write(context.WithoutCancel(ctx), "test", change.Change)
		return err
	})
	if !errors.Is(err, leadership.ErrExpired) {
		t.Errorf("got %v, want %v", err, leadership.ErrExpired)
	}
}
