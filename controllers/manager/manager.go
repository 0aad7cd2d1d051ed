// Package manager wires the table of controllers to the caches and the plugin host. It knows nothing of serving or
// printing, which belong to the program around it. To embed the controllers in a cloud-controller-manager, use package
// ccm.
package manager

import (
	"context"
	"fmt"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/collector"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/job"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/metrics"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/permissions"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/pvlabel"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/pvtag"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/settings"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/webhook"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/host"
)

// Mode says whether a Manager writes.
type Mode int

const (
	// Write is the ordinary mode.
	Write Mode = iota
	// DryRun runs the controllers, and logs each write in place of making it.
	DryRun
	// Inspect is for a Manager that is only asked questions, such as [Manager.Plan] and [Manager.Status].
	Inspect
)

// Options configure a Manager.
type Options struct {
	// Config comes from [Flags.Load].
	Config  *config.Configuration
	Cluster *rest.Config
	Mode    Mode
	// Metrics may be nil.
	Metrics prometheus.Registerer
	// Labeler is a cloud's in-process PVLabeler. It is asked about every volume if Config has no providers.
	Labeler pluginsdk.PVLabeler
	// Cloud is the cloud of a program that embeds the controllers, and replaces Labeler. It is used for each capability
	// that it implements, and for every volume that no provider supports. It can narrow those as a
	// [pluginsdk.ClaimWatcher], and must do so to label volumes if Config has providers.
	Cloud any
	// Installation is set if Config comes from [Flags.LoadFromCluster].
	Installation *Installation
}

// Manager is the controllers of one process, with their providers and caches.
type Manager struct {
	// env has no caches. Each term as leader, the webhook and each plan get a copy with their own.
	env    *reconcile.Env
	writer *reconcile.Writer
	host   *host.Host
	kube   kubernetes.Interface
	// inspects is true in the mode Inspect.
	inspects bool
	// installation is nil unless the configuration is that of an installed manager.
	installation *Installation

	router *router
	// stopProxy ends the providers' way to the API server.
	stopProxy func()

	settings settings.Memory
	reviews  collector.Reviews

	stopTracking context.CancelFunc
	tracking     sync.WaitGroup
}

// Start launches the providers. ctx bounds only the start: call [Manager.Stop] to end them.
func Start(ctx context.Context, options Options) (*Manager, error) {
	return start(ctx, options, clock.RealClock{})
}

func start(ctx context.Context, options Options, clock clock.WithTickerAndDelayedExecution) (*Manager, error) {
	env, err := newEnv(ctx, options, clock)
	if err != nil {
		return nil, err
	}
	m := &Manager{env: env, inspects: options.Mode == Inspect, installation: options.Installation}
	if m.writer, err = reconcile.NewWriter(env, options.Mode != Write); err != nil {
		return nil, err
	}
	if m.kube, err = kubernetes.NewForConfigAndClient(env.Cluster, env.HTTPClient); err != nil {
		return nil, err
	}
	var kubeconfig []byte
	if kubeconfig, m.stopProxy, err = providerKubeconfig(ctx, options); err != nil {
		return nil, fmt.Errorf("making a kubeconfig for the providers: %w", err)
	}
	if m.host, err = startProviders(ctx, options, kubeconfig); err != nil {
		m.stopProxy()
		return nil, options.Installation.explain(err)
	}
	cloud := embeddedCloudOf(options)
	if _, isLabeler := cloud.cloud.(pluginsdk.PVLabeler); isLabeler && cloud.noLabels {
		klog.FromContext(ctx).Info("Only the providers label volumes, as the cloud does not name its own drivers")
	}
	m.router = &router{Host: m.host, cloud: cloud}
	env.Routes = m.router
	env.CloudRunsJobs = enabled(env.Config, job.Name) &&
		(cloud.implements(pluginsdk.CapabilitySpaceReclaimer) || cloud.implements(pluginsdk.CapabilityKeyRotator))
	lacksProviders := options.Installation != nil && len(options.Installation.absentProviders) > 0
	if lacksProviders {
		env.Routes = incompleteRoutes{env.Routes}
	}
	env.RoutesUnknown = m.inspects && len(options.Config.Providers) == 0 &&
		(options.Installation == nil || lacksProviders)

	tracking, stopTracking := context.WithCancel(context.WithoutCancel(ctx))
	m.stopTracking = stopTracking
	m.tracking.Go(func() { env.Permissions.Run(tracking, m.kube.AuthorizationV1().SelfSubjectAccessReviews()) })
	m.tracking.Go(func() { m.router.run(tracking) })

	// Building the controllers now lets a bad setting stop a standby replica too.
	_, controllers, err := m.buildControllers(ctx, nil)
	if err != nil {
		m.Stop()
		return nil, err
	}
	if len(controllers) == 0 {
		klog.FromContext(ctx).Info("Warning: "+noControllers, "controllers", options.Config.Controllers)
	}
	return m, nil
}

func newEnv(ctx context.Context, options Options, clock clock.WithTickerAndDelayedExecution) (*reconcile.Env, error) {
	filter, err := labelfilter.New(options.Config.LabelsExclusionPattern)
	if err != nil {
		return nil, err
	}
	env := &reconcile.Env{
		Config:    options.Config,
		Cluster:   rest.CopyConfig(options.Cluster),
		Limiter:   &reconcile.Limiter{},
		Schedules: cronspec.NewParser(options.Config.Schedule.MinInterval),
		Labels:    filter,
		Metrics:   metrics.New(options.Metrics),
		Clock:     clock,
	}
	env.Permissions = permissions.NewTracker(klog.FromContext(ctx), env.Metrics.MissingPermissions, clock)

	cluster := env.Cluster
	cluster.ContentType = runtime.ContentTypeProtobuf
	cluster.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	cluster.Timeout = 0 // It would cut the watches.
	if cluster.QPS > 0 && cluster.RateLimiter == nil {
		cluster.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(cluster.QPS, max(cluster.Burst, 1))
	}
	cluster.Wrap(env.Permissions.Wrap)
	if env.HTTPClient, err = rest.HTTPClientFor(cluster); err != nil {
		return nil, fmt.Errorf("making a client for the API server: %w", err)
	}
	return env, nil
}

// envWithCaches returns an Env with new caches, which last until ctx ends. Each term as leader needs its own: those of
// an earlier term could be from before another leader's writes, with nothing to show it.
// With a scope, the caches are a snapshot of it.
func (m *Manager) envWithCaches(ctx context.Context, snapshot *scope) (*reconcile.Env, error) {
	env := *m.env
	tagsDisks := enabled(env.Config, pvtag.Name)
	options := caches.Options{
		Clock:          env.Clock,
		WholePVs:       enabled(env.Config, pvlabel.Name) || enabled(env.Config, job.Name) || tagsDisks,
		IndexDisks:     tagsDisks,
		KeepAnnotation: operation.IsOurAnnotation,
		TrackedManager: operation.CSIAddonsManager,
	}
	if snapshot != nil {
		options.Snapshot, options.Namespace, options.WholePVs = true, snapshot.namespace, true
	}
	var err error
	env.Caches, err = caches.NewSet(ctx, env.Cluster, env.HTTPClient, options)
	return &env, err
}

// Stop ends the providers. Call it after [Manager.Run] has returned.
func (m *Manager) Stop() {
	m.stopTracking()
	m.tracking.Wait()
	m.host.Stop()
	m.stopProxy()
}

// Cluster returns a configuration for the API server that reports missing permissions as the controllers' does.
func (m *Manager) Cluster() *rest.Config { return rest.CopyConfig(m.env.Cluster) }

// Run runs the enabled controllers until ctx ends, and returns once they have stopped writing. It may be called again,
// for each term as leader.
func (m *Manager) Run(ctx context.Context) error {
	// The caches outlast ctx, as the controllers need them to write the results of their last operations.
	caching, stopCaching := context.WithCancel(context.WithoutCancel(ctx))
	defer stopCaching()
	env, controllers, err := m.buildControllers(caching, nil)
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	for _, c := range controllers {
		running.Go(func() {
			ctx := klog.NewContext(ctx, klog.FromContext(ctx).WithValues("controller", c.name.Controller))
			if c.Sync(ctx) == nil { // It fails only when ctx ends.
				klog.FromContext(ctx).Info("Controller started")
				reconcile.Run(ctx, env, m.writer, c.name, c.Controller)
			}
		})
	}
	<-ctx.Done()
	running.Wait()
	return nil
}

// Webhook returns the admission webhook, listening and ready to run, or nil if it is switched off. Its caches last
// until ctx ends.
func (m *Manager) Webhook(ctx context.Context, bindAddress string) (*webhook.Server, error) {
	if m.env.Config.Webhook.Port == 0 {
		return nil, nil
	}
	env, err := m.envWithCaches(ctx, nil)
	if err != nil {
		return nil, err
	}
	admitter, err := pvlabel.New(env, m.router)
	if err != nil {
		return nil, err
	}
	return webhook.New(ctx, env, m.writer, bindAddress, admitter)
}
