//go:build soak

package soak

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

// proxy sits between the managers and the API server. While faulty is set, it randomly delays a request, drops it, or
// forwards it and drops the response.
type proxy struct {
	*h.Proxy
	// faultyURL leads through the faults to the Proxy.
	faultyURL string
	faulty    atomic.Bool
}

func forwardTo(t h.T, target string) http.Handler {
	forward := httputil.NewSingleHostReverseProxy(h.Must(url.Parse(target))(t))
	transport := h.InsecureClient().Transport.(*http.Transport)
	transport.DisableKeepAlives, transport.ForceAttemptHTTP2 = false, true
	forward.Transport = transport
	forward.FlushInterval = -1
	forward.ErrorLog = log.New(io.Discard, "", 0)
	return forward
}

func startProxy(w *h.World, seed uint64) *proxy {
	p := &proxy{Proxy: w.StartProxy()}
	forward := forwardTo(w.T, p.URL)
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 1))
	p.faultyURL = h.ServeTLS(w.T, http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		mu.Lock()
		dice := random.IntN(10)
		delay := time.Duration(random.IntN(700)) * time.Millisecond
		mu.Unlock()
		switch {
		case !p.faulty.Load() || dice > 4:
		case dice == 0:
			panic(http.ErrAbortHandler)
		case dice == 1 && request.Method != http.MethodGet:
			forward.ServeHTTP(httptest.NewRecorder(), request)
			panic(http.ErrAbortHandler)
		default:
			time.Sleep(delay)
		}
		forward.ServeHTTP(writer, request)
	}))
	return p
}

// registerWebhook stands in for the webhook's Service, and sends each request to the next replica.
func registerWebhook(w *h.World, ports [replicas]int) {
	var backends []http.Handler
	for _, port := range ports {
		backends = append(backends, forwardTo(w.T, fmt.Sprint("https://127.0.0.1:", port)))
	}
	var requests atomic.Int64
	service := h.ServeTLS(w.T, http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		backends[requests.Add(1)%replicas].ServeHTTP(writer, request)
	}))
	w.Apply(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: soak}
webhooks:
- name: pv-label.volume-manager.io
  clientConfig: {url: "%s/mutate-persistentvolume", caBundle: %q}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [persistentvolumes]}]
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 1
`, service, base64.StdEncoding.EncodeToString(w.Config.CAData))
}
