package harness

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"sync"

	"k8s.io/client-go/rest"
)

// Proxy stands between a manager and the API server. It can hold back the watch of one resource while every other
// request goes through, so that one cache is stale and the others are not.
type Proxy struct {
	// Kubeconfig leads through the proxy at URL, as ManagerAccount.
	Kubeconfig, URL string

	mu sync.Mutex
	// held has a channel for each resource whose watch is held back. Closing it lets the events through.
	held map[string]chan struct{}
}

// StartProxy starts a Proxy that holds nothing back yet.
func (c *Cluster) StartProxy() *Proxy {
	c.T.Helper()
	c.ManagerKubeconfig()
	p := &Proxy{held: map[string]chan struct{}{}}
	forward := httputil.NewSingleHostReverseProxy(Must(url.Parse(c.Config.Host))(c.T))
	forward.Transport = Must(rest.TransportFor(rest.AnonymousClientConfig(c.Config)))(c.T)
	forward.FlushInterval = -1
	forward.ErrorLog = log.New(io.Discard, "", 0)
	forward.ModifyResponse = func(response *http.Response) error {
		request := response.Request
		if request.URL.Query().Get("watch") == "true" {
			resource := path.Base(request.URL.Path)
			response.Body = heldBody{response.Body, func() { p.waitWhileHeld(request.Context(), resource) }}
		}
		return nil
	}

	p.URL = ServeTLS(c.T, forward)
	p.Kubeconfig = c.KubeconfigFor(p.URL, c.Token(ManagerAccount))
	return p
}

// ServeTLS serves a handler on loopback, with the same certificate as the API server, and returns its URL.
func ServeTLS(t T, handler http.Handler) string {
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{LoopbackCertificate(t)}}
	server.EnableHTTP2 = true
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// HoldWatch holds back the watch events of a resource, such as "namespaces", until release is called. No event is
// lost.
func (p *Proxy) HoldWatch(resource string) (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	released := make(chan struct{})
	p.held[resource] = released
	return sync.OnceFunc(func() { close(released) })
}

func (p *Proxy) waitWhileHeld(ctx context.Context, resource string) {
	p.mu.Lock()
	released := p.held[resource]
	p.mu.Unlock()
	if released == nil {
		return
	}
	select {
	case <-released:
	case <-ctx.Done():
	}
}

// heldBody waits after it has read, because a read is usually already blocked when a hold begins.
type heldBody struct {
	io.ReadCloser
	wait func()
}

func (b heldBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	b.wait()
	return n, err
}
