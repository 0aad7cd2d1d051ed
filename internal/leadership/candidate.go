// Package leadership runs a function while this process holds a Lease, and lets that function check that it still
// does. It knows nothing of what the leader does.
package leadership

import (
	"context"
	"fmt"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
	componentconfig "k8s.io/component-base/config"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
)

const releaseTimeout = 2 * time.Second

// Candidate stands for election.
type Candidate struct {
	elector *leaderelection.LeaderElector
	lock    *resourcelock.LeaseLock
	leases  *leaseClient
	// elected carries a context that ends when the elector gives the Lease up.
	elected chan context.Context
}

// NewCandidate makes no request. program labels the Lease and the leader election metrics.
func NewCandidate(
	cluster *rest.Config, program string, settings componentconfig.LeaderElectionConfiguration,
) (*Candidate, error) {
	// A renewal must never queue behind the controllers' requests, nor hang for the whole renew deadline.
	cluster = rest.CopyConfig(cluster)
	cluster.RateLimiter, cluster.QPS = nil, -1
	cluster.Timeout = max(time.Second, settings.RenewDeadline.Duration/2)
	client, err := coordinationv1client.NewForConfig(cluster)
	if err != nil {
		return nil, fmt.Errorf("making a client for the Lease: %w", err)
	}
	hostname, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("getting the host name for the Lease: %w", err)
	}

	// The Lease stores whole seconds. Stopping somewhat before it expires allows for clocks that run at different
	// rates, and for the time between a check and the call that follows it.
	duration := settings.LeaseDuration.Truncate(time.Second)
	leases := &leaseClient{
		LeaseInterface: client.Leases(settings.ResourceNamespace),
		name:           settings.ResourceName,
		identity:       hostname + "_" + string(uuid.NewUUID()),
		validFor:       (settings.RenewDeadline.Duration + duration) / 2,
		clock:          clock.RealClock{},
	}
	c := &Candidate{leases: leases, elected: make(chan context.Context)}
	c.lock = &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: settings.ResourceNamespace, Name: settings.ResourceName},
		Client:     leases,
		Labels:     map[string]string{managedByLabel: program},
		LockConfig: resourcelock.ResourceLockConfig{Identity: leases.identity},
	}
	// ReleaseOnCancel stays off: after a failed renewal it would release the Lease before the controllers stop.
	c.elector, err = leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name:          program,
		Lock:          c.lock,
		LeaseDuration: settings.LeaseDuration.Duration,
		RenewDeadline: settings.RenewDeadline.Duration,
		RetryPeriod:   settings.RetryPeriod.Duration,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(held context.Context) {
				select {
				case c.elected <- held:
				case <-held.Done():
				}
			},
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return nil, fmt.Errorf("--leader-elect flags: %w", err)
	}
	return c, nil
}

// Run calls lead each time that it wins the Lease, until ctx ends or lead fails. The context of lead carries the
// [Term], and ends with it. Losing the Lease does not end the process, whose webhook must outlast an outage of the
// API server.
func (c *Candidate) Run(ctx context.Context, lead func(context.Context) error) error {
	defer c.release(ctx)
	for {
		if err := c.runTerm(ctx, lead); err != nil || ctx.Err() != nil {
			return err
		}
		klog.FromContext(ctx).Info("Lost the Lease; the controllers have stopped until it is won again")
	}
}

// runTerm keeps renewing the Lease until lead has returned.
func (c *Candidate) runTerm(ctx context.Context, lead func(context.Context) error) error {
	leading, stopLeading := context.WithCancel(ctx)
	defer stopLeading()
	term := c.leases.newTerm(stopLeading)

	electing, stopElecting := context.WithCancel(context.WithoutCancel(ctx))
	electorStopped := make(chan struct{})
	go func() {
		defer close(electorStopped)
		c.elector.Run(electing)
	}()
	defer func() {
		stopElecting()
		<-electorStopped
	}()

	select {
	case <-ctx.Done():
	case <-electorStopped:
	case held := <-c.elected:
		defer context.AfterFunc(held, term.expire)()
		return lead(context.WithValue(leading, termKey{}, term))
	}
	return nil
}

// release lets a standby take over at once.
func (c *Candidate) release(ctx context.Context) {
	if !c.elector.IsLeader() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	// A renewal that was cancelled in flight may still land between the read and the write.
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, _, err := c.lock.Get(ctx)
		if err != nil || record.HolderIdentity != c.lock.Identity() {
			return err
		}
		record.HolderIdentity = ""
		record.LeaseDurationSeconds = 1
		record.RenewTime = metav1.Now()
		return c.lock.Update(ctx, *record)
	})
	if err != nil {
		klog.FromContext(ctx).Error(err, "Could not release the Lease, which will expire by itself")
		return
	}
	klog.FromContext(ctx).Info("Released the Lease")
}
