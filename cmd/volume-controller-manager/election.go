package main

import (
	"context"
	"fmt"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
	componentconfig "k8s.io/component-base/config"
	"k8s.io/klog/v2"
)

const releaseLimit = 2 * time.Second

// candidate runs the controllers whenever it holds the Lease.
type candidate struct {
	elector *leaderelection.LeaderElector
	lock    *resourcelock.LeaseLock
	// elected carries a context that ends when the Lease is lost.
	elected chan context.Context
	lead    func(context.Context) error
}

func newCandidate(cluster *rest.Config, settings componentconfig.LeaderElectionConfiguration, lead func(context.Context) error) (*candidate, error) {
	// A renewal must never queue behind the controllers' requests, nor hang for the whole deadline.
	cluster.RateLimiter, cluster.QPS, cluster.Timeout = nil, -1, max(time.Second, settings.RenewDeadline.Duration/2)
	client, err := coordinationv1.NewForConfig(cluster)
	if err != nil {
		return nil, err
	}
	hostname, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	c := &candidate{lead: lead, elected: make(chan context.Context), lock: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: settings.ResourceNamespace, Name: settings.ResourceName},
		Client:     client,
		LockConfig: resourcelock.ResourceLockConfig{Identity: hostname + "_" + string(uuid.NewUUID())},
	}}
	// ReleaseOnCancel stays off: after a failed renewal it would try to release before it stops the controllers.
	c.elector, err = leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name: programName, Lock: c.lock,
		LeaseDuration: settings.LeaseDuration.Duration, RenewDeadline: settings.RenewDeadline.Duration, RetryPeriod: settings.RetryPeriod.Duration,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) {
				select {
				case c.elected <- term:
				case <-term.Done():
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

// campaign stands for election until ctx ends. A lost Lease stops the controllers but not the process, whose webhook
// must outlast an outage of the API server.
func (c *candidate) campaign(ctx context.Context) error {
	defer c.release(ctx)
	for {
		if err := c.term(ctx); err != nil || ctx.Err() != nil {
			return err
		}
		klog.FromContext(ctx).Info("Lost the Lease; the controllers have stopped until it is won again")
	}
}

// term keeps renewing the Lease until the controllers have stopped.
func (c *candidate) term(ctx context.Context) error {
	electing, stopElecting := context.WithCancel(context.WithoutCancel(ctx))
	over := make(chan struct{})
	go func() {
		defer close(over)
		c.elector.Run(electing)
	}()
	defer func() {
		stopElecting()
		<-over
	}()
	select {
	case <-ctx.Done():
	case <-over:
	case held := <-c.elected:
		leading, stop := context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(held, stop)()
		return c.lead(leading)
	}
	return nil
}

// release lets a standby take over at once.
func (c *candidate) release(ctx context.Context) {
	if !c.elector.IsLeader() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseLimit)
	defer cancel()
	// A renewal that was cancelled in flight may still land between the read and the write.
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, _, err := c.lock.Get(ctx)
		if err != nil || record.HolderIdentity != c.lock.Identity() {
			return err
		}
		record.HolderIdentity, record.LeaseDurationSeconds, record.RenewTime = "", 1, metav1.Now()
		return c.lock.Update(ctx, *record)
	})
	if err != nil {
		klog.FromContext(ctx).Error(err, "Could not release the Lease, which will run out by itself")
		return
	}
	klog.FromContext(ctx).Info("Released the Lease")
}
