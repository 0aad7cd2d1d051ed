package host

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc/health/grpc_health_v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

const (
	// A frozen provider is noticed after at most healthEvery + healthDeadline.
	healthEvery    = 3 * time.Second
	healthDeadline = 8 * time.Second

	firstRestart = 100 * time.Millisecond
	mostRestart  = 10 * time.Second
	// A run of this length ends a crash loop.
	stableAfter = 30 * time.Second
)

func (h *Host) up(ctx context.Context, s *slot, running *instance) {
	h.update(func() {
		s.running, s.info = running, running.info
		s.setClaims(running.firstClaims)
	})
	h.metrics.up.WithLabelValues(s.Name).Set(1)
	h.metrics.restarts.WithLabelValues(s.Name).Add(0)
	klog.FromContext(ctx).Info("Provider is up", "provider", s.Name, "version", running.info.GetVersion(), "capabilities", running.info.GetCapabilities())
}

// supervise keeps one provider running until ctx ends.
func (h *Host) supervise(ctx context.Context, s *slot, running *instance) {
	logger := klog.FromContext(ctx).WithValues("provider", s.Name)
	delay := firstRestart
	for {
		since := time.Now()
		cause := h.watch(ctx, s, running)
		h.update(func() { s.running = nil })
		h.metrics.up.WithLabelValues(s.Name).Set(0)
		if ctx.Err() != nil {
			running.stop()
			return
		}
		cause = running.abort(cause)
		if time.Since(since) > stableAfter {
			delay = firstRestart
		}
		for cause != nil {
			logger.Error(cause, "Provider is down; restarting it", "after", delay)
			select {
			case <-ctx.Done():
				return
			case <-time.After(wait.Jitter(delay, 0.25)):
			}
			delay = min(2*delay, mostRestart)
			running, cause = h.launch(ctx, s.Provider)
		}
		h.metrics.restarts.WithLabelValues(s.Name).Inc()
		h.up(ctx, s, running)
	}
}

// watch follows a run's claims and health, and returns why the run is over.
func (h *Host) watch(ctx context.Context, s *slot, running *instance) error {
	ctx, end := context.WithCancelCause(ctx)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer running.endClaims()
	defer end(nil)
	reader.Go(func() {
		for {
			message, err := running.claims.Recv()
			if err != nil {
				end(fmt.Errorf("its stream of claims ended: %w", running.decodeError(ctx, err)))
				return
			}
			h.update(func() { s.setClaims(message) })
		}
	})
	if running.process == nil {
		// A provider that stands at a breakpoint is not frozen.
		<-ctx.Done()
		return context.Cause(ctx)
	}

	health := grpc_health_v1.NewHealthClient(running.conn)
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-running.process.exited:
			return errors.New("it exited")
		case <-time.After(healthEvery):
		}
		check, cancel := context.WithTimeout(ctx, healthDeadline)
		answer, err := health.Check(check, &grpc_health_v1.HealthCheckRequest{Service: plugin.GRPCServiceName})
		cancel()
		if err != nil {
			return fmt.Errorf("it answered no health check within %s: %w", healthDeadline, err)
		}
		if answer.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
			return fmt.Errorf("its health is %s", answer.GetStatus())
		}
	}
}
