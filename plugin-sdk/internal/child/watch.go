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

// A frozen provider is noticed after at most the sum of these. With the host's longest backoff that is under 30 seconds.
const (
	healthEvery    = 3 * time.Second
	healthDeadline = 8 * time.Second
)

// Watch follows a run's claims and health, and returns why the run is over.
func (i *Instance) Watch(ctx context.Context, claimed func(*pb.WatchClaimsResponse)) error {
	ctx, end := context.WithCancelCause(ctx)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer i.endClaims()
	defer end(nil)
	reader.Go(func() {
		for {
			message, err := i.claims.Recv()
			if err != nil {
				end(fmt.Errorf("its stream of claims ended: %w", i.decodeError(ctx, err)))
				return
			}
			claimed(message)
		}
	})
	if i.process == nil {
		// A provider that stands at a breakpoint is not frozen.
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
