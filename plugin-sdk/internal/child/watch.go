package child

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc/health/grpc_health_v1"

	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
)

// A frozen provider is detected within the sum of these two. Even with the host's longest restart backoff, it is
// replaced within 30 seconds.
const (
	healthInterval = 3 * time.Second
	healthTimeout  = 8 * time.Second
)

// Watch checks the provider's health, and calls onUpdate with each new list of supported drivers and in-tree sources.
// It blocks until the provider fails or ctx is done, and returns the cause.
func (i *Instance) Watch(ctx context.Context, onUpdate func(*pb.WatchClaimsResponse)) error {
	ctx, end := context.WithCancelCause(ctx)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer i.stopSupportStream()
	defer end(nil)
	reader.Go(func() {
		for {
			message, err := i.supportStream.Recv()
			if err != nil {
				end(fmt.Errorf("its WatchClaims stream ended: %w", i.decodeError(ctx, err)))
				return
			}
			onUpdate(message)
		}
	})
	if i.process == nil {
		// Skip health checks for an attached provider, which may be paused at a breakpoint.
		<-ctx.Done()
		return context.Cause(ctx)
	}

	health := grpc_health_v1.NewHealthClient(i.conn)
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-i.process.exited:
			return errors.New("it exited")
		case <-time.After(healthInterval):
		}
		check, cancel := context.WithTimeout(ctx, healthTimeout)
		response, err := health.Check(check, &grpc_health_v1.HealthCheckRequest{Service: plugin.GRPCServiceName})
		cancel()
		if err != nil {
			return fmt.Errorf("its health check failed (the timeout is %s): %w", healthTimeout, err)
		}
		if response.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
			return fmt.Errorf("its health status is %s", response.GetStatus())
		}
	}
}
