// Package sim simulates EC2, Compute Engine, Azure, OpenStack and the csi-addons sidecar. Its servers listen on
// loopback, speak the real wire protocols, and reproduce the real limits and failure modes. No shipped binary
// links it.
package sim

import (
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"time"
)

// Fault is a way for a cloud to fail every request.
type Fault int

// The faults.
const (
	Healthy Fault = iota
	Throttling
	Outage
	Denied
	// Hanging accepts a request and never responds.
	Hanging
)

// Request is one API request that a cloud received.
type Request struct {
	At time.Time
	// Scope is the region or the project.
	Scope string
	// Keys are the volume IDs or disk names in the request.
	Keys []string
	// Write is the name of a call that changes tags, and TagKeys are the keys that it has.
	Write   string
	TagKeys []string
}

// cloud holds the state that the simulated clouds have in common.
type cloud struct {
	// URL is the endpoint.
	URL string

	mu    sync.Mutex
	fault Fault
	// healthyFor is how many more requests succeed before the fault applies.
	healthyFor int
	latency    time.Duration
	pageSize   int
	requests   []Request
	refused    []string
	intercept  func(Request)

	writeFault Fault
	denied     []string
	readLag    time.Duration
	pastTags   map[string][]pastTags
}

// Service is a cloud's metadata or token service. It has its own faults and requests, apart from the cloud's API.
type Service struct{ cloud }

// Refuse makes every request that names one of these volume IDs or disk names a bad request.
func (c *cloud) Refuse(keys ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refused = keys
}

// refuses reports whether Refuse applies to a request. The caller holds the lock.
func (c *cloud) refuses(keys []string) bool {
	return slices.ContainsFunc(c.refused, func(key string) bool { return slices.Contains(keys, key) })
}

// Fail sets the fault of all later requests.
func (c *cloud) Fail(fault Fault) { c.FailAfter(0, fault) }

// FailAfter lets n more requests succeed, and sets the fault of all later ones. It breaks a listing off midway.
func (c *cloud) FailAfter(n int, fault Fault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.healthyFor, c.fault = n, fault
}

// SetLatency delays every response.
func (c *cloud) SetLatency(latency time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latency = latency
}

// SetPageSize overrides the page size that the client asks for. A real cloud may return shorter pages too.
func (c *cloud) SetPageSize(size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pageSize = size
}

// Requests returns all requests so far, including the rejected ones.
func (c *cloud) Requests() []Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.requests)
}

// statusOf returns the HTTP status with which a Service that has no error format of its own reports a fault.
func statusOf(fault Fault) int {
	switch fault {
	case Healthy:
		return http.StatusOK
	case Throttling:
		return http.StatusTooManyRequests
	case Denied:
		return http.StatusForbidden
	}
	return http.StatusServiceUnavailable
}

// receive records a request, waits for the configured latency, and returns the fault to respond with.
func (c *cloud) receive(r *http.Request, scope string, keys []string) Fault {
	return c.receiveRequest(r, Request{Scope: scope, Keys: keys})
}

func (c *cloud) receiveRequest(r *http.Request, request Request) Fault {
	c.mu.Lock()
	request.At = time.Now()
	c.requests = append(c.requests, request)
	fault, wait, intercept := c.fault, c.latency, c.intercept
	if request.Write != "" {
		fault = cmp.Or(fault, c.writeFault)
		if slices.ContainsFunc(c.denied, func(key string) bool { return slices.Contains(request.Keys, key) }) {
			fault = Denied
		}
	}
	if c.healthyFor > 0 {
		c.healthyFor--
		fault = Healthy
	}
	c.mu.Unlock()
	if intercept != nil {
		intercept(request)
	}
	if fault == Hanging {
		wait = time.Hour
		// The server notices that a client has gone only once the body has been read.
		_, _ = io.Copy(io.Discard, r.Body)
	}
	select {
	case <-time.After(wait):
	case <-r.Context().Done():
	}
	return fault
}

// page returns the bounds of one page of n items, and the token of the next page. A token is an offset.
func (c *cloud) page(n int, token, requestedSize string) (from, to int, next string) {
	size, _ := strconv.Atoi(requestedSize)
	size = cmp.Or(c.pageSize, size, 500)
	from, _ = strconv.Atoi(token)
	from = min(from, n)
	to = min(from+size, n)
	if to < n {
		next = strconv.Itoa(to)
	}
	return from, to, next
}

// Cleaner is the part of testing.TB that a simulator needs to stop its server after the test.
type Cleaner interface{ Cleanup(func()) }

func (c *cloud) serve(t Cleaner, handler http.Handler) {
	server := httptest.NewServer(handler)
	c.URL = server.URL
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
}
