// Package rights notices which rights the manager lacks, by reading the API server's refusals on their way back. It
// knows no controller, so that none needs code for this.
package rights

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"
)

type right struct{ verb, group, resource, namespace string }

// Tracker logs each missing right once, and holds its gauge up until a request that needs it succeeds.
type Tracker struct {
	logger klog.Logger
	gauge  *prometheus.GaugeVec
	parser request.RequestInfoFactory

	mu      sync.Mutex
	missing sets.Set[right]
}

// NewTracker returns a Tracker. The gauge has the labels verb, group and resource.
func NewTracker(logger klog.Logger, gauge *prometheus.GaugeVec) *Tracker {
	return &Tracker{
		logger: logger, gauge: gauge, missing: sets.New[right](),
		parser: request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")},
	}
}

// Wrap is for rest.Config.Wrap.
func (t *Tracker) Wrap(next http.RoundTripper) http.RoundTripper { return &transport{t, next} }

type transport struct {
	*Tracker
	next http.RoundTripper
}

func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err != nil || resp.StatusCode == http.StatusUnauthorized || resp.StatusCode >= http.StatusTooManyRequests {
		return resp, err
	}
	refused := false
	if resp.StatusCode == http.StatusForbidden {
		body, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		if err != nil {
			return nil, err
		}
		resp.Body = io.NopCloser(bytes.NewReader(body))
		refused = IsRefusal(string(body))
	}
	t.note(req, refused)
	return resp, nil
}

// IsRefusal reports whether the text of a 403 is an authorizer's. Quotas and admission policies answer 403 too, but do
// not say who "cannot" do what.
func IsRefusal(text string) bool {
	return strings.Contains(text, "forbidden: User ") && strings.Contains(text, " cannot ")
}

func (t *Tracker) note(req *http.Request, refused bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !refused && len(t.missing) == 0 {
		return
	}
	info, err := t.parser.NewRequestInfo(req)
	if err != nil || !info.IsResourceRequest {
		return
	}
	r := right{info.Verb, info.APIGroup, info.Resource, info.Namespace}
	if info.Subresource != "" {
		r.resource += "/" + info.Subresource
	}
	values := []any{"verb", r.verb, "group", r.group, "resource", r.resource, "namespace", r.namespace}
	switch {
	case refused && !t.missing.Has(r):
		t.missing.Insert(r)
		t.gauge.WithLabelValues(r.verb, r.group, r.resource).Inc()
		t.logger.Info("Missing right: the API server forbids this, and whatever needs it waits until it is granted", values...)
	case !refused && t.missing.Has(r):
		t.missing.Delete(r)
		t.gauge.WithLabelValues(r.verb, r.group, r.resource).Dec()
		t.logger.Info("A right that was missing is granted", values...)
	}
}
