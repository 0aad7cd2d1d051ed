package host

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
)

const (
	firstRestart = 100 * time.Millisecond
	mostRestart  = 10 * time.Second
	// A run of this length ends a crash loop.
	stableAfter = 30 * time.Second
)

func (h *Host) up(ctx context.Context, s *slot, running *child.Instance) {
	h.update(func() {
		s.running, s.info = running, running.Info
		s.setClaims(running.FirstClaims)
	})
	h.metrics.noteClaims(s.Name, running.FirstClaims)
	h.metrics.up.WithLabelValues(s.Name).Set(1)
	h.metrics.restarts.WithLabelValues(s.Name).Add(0)
	klog.FromContext(ctx).Info("Provider is up", "provider", s.Name, "version", running.Info.GetVersion(), "capabilities", running.Info.GetCapabilities())
}

// supervise keeps one provider running until ctx ends.
func (h *Host) supervise(ctx context.Context, s *slot, running *child.Instance) {
	logger := klog.FromContext(ctx).WithValues("provider", s.Name)
	delay := firstRestart
	for {
		since := time.Now()
		cause := running.Watch(ctx, func(claims *pb.WatchClaimsResponse) {
			h.update(func() { s.setClaims(claims) })
			h.metrics.noteClaims(s.Name, claims)
		})
		h.update(func() { s.running = nil })
		h.metrics.up.WithLabelValues(s.Name).Set(0)
		if ctx.Err() != nil {
			running.Stop()
			return
		}
		cause = running.Abort(cause)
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
			running, cause = child.Launch(ctx, child.Spec(s.Provider), h.settings)
		}
		h.metrics.restarts.WithLabelValues(s.Name).Inc()
		h.up(ctx, s, running)
	}
}
