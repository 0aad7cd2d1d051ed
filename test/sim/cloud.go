// Package sim has servers that speak the real wire protocols of EC2, Compute Engine and the csi-addons sidecar on
// loopback, with their limits and their ways of failing. No shipped binary links it.
package sim

import (
	"cmp"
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
	// Hanging never answers.
	Hanging
)

// Request is one API request that a cloud received.
type Request struct {
	At time.Time
	// Scope is the region or the project.
	Scope string
	// Keys are the IDs or names that it asked about.
	Keys []string
}

// cloud is what the two clouds share.
type cloud struct {
	// URL is the endpoint.
	URL string

	mu       sync.Mutex
	fault    Fault
	latency  time.Duration
	pageSize int
	requests []Request
}

// Fail sets the fault of all later requests.
func (c *cloud) Fail(fault Fault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fault = fault
}

// SetLatency delays every answer.
func (c *cloud) SetLatency(latency time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latency = latency
}

// SetPageSize makes pages shorter than the client asks for, as a cloud may.
func (c *cloud) SetPageSize(size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pageSize = size
}

// Requests returns all requests so far, refused ones too.
func (c *cloud) Requests() []Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.requests)
}

// receive records a request, waits out the latency, and returns the fault to answer with.
func (c *cloud) receive(r *http.Request, scope string, keys []string) Fault {
	c.mu.Lock()
	c.requests = append(c.requests, Request{At: time.Now(), Scope: scope, Keys: keys})
	fault, wait := c.fault, c.latency
	c.mu.Unlock()
	if fault == Hanging {
		wait = time.Hour
	}
	select {
	case <-time.After(wait):
	case <-r.Context().Done():
	}
	return fault
}

// page cuts one page out of n items. The token is the offset.
func (c *cloud) page(n int, token, asked string) (from, to int, next string) {
	size, _ := strconv.Atoi(asked)
	size = cmp.Or(c.pageSize, size, 500)
	from, _ = strconv.Atoi(token)
	from = min(from, n)
	if to = min(from+size, n); to < n {
		next = strconv.Itoa(to)
	}
	return from, to, next
}

// Cleaner is the part of testing.TB that ends a server.
type Cleaner interface{ Cleanup(func()) }

func (c *cloud) serve(t Cleaner, handler http.Handler) {
	server := httptest.NewServer(handler)
	c.URL = server.URL
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
}
