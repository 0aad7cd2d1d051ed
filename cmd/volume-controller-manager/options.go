package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	ccmoptions "k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
	componentoptions "k8s.io/component-base/config/options"
	"k8s.io/component-base/featuregate"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/manager"
)

const (
	defaultSecurePort = 10270
	firstContactLimit = 10 * time.Second
)

// options are the command line. Of a cloud-controller-manager's they use the generic, serving, authentication and
// authorization parts.
type options struct {
	*ccmoptions.CloudControllerManagerOptions
	manager *manager.Flags
	logs    *logsapi.LoggingConfiguration
	gates   featuregate.MutableVersionedFeatureGate
	context string
	dryRun  bool
}

func newOptions() (*options, error) {
	ccm, err := ccmoptions.NewCloudControllerManagerOptions()
	if err != nil {
		return nil, err
	}
	ccm.SecureServing.BindPort, ccm.SecureServing.ServerCert.PairName = defaultSecurePort, programName
	ccm.Authentication.TolerateInClusterLookupFailure = true
	ccm.Generic.Debugging.EnableContentionProfiling = false
	// The API server's priority and fairness sets the pace.
	ccm.Generic.ClientConnection.QPS, ccm.Generic.ClientConnection.Burst = -1, 100
	election := &ccm.Generic.LeaderElection
	election.ResourceName, election.ResourceNamespace = programName, ""
	// A standby waits up to 2.2 periods between looks, and a handover should take under 5 seconds.
	election.RetryPeriod.Duration = 1500 * time.Millisecond

	o := &options{CloudControllerManagerOptions: ccm, manager: manager.NewFlags(), logs: logsapi.NewLoggingConfiguration(), gates: featuregate.NewFeatureGate()}
	return o, logsapi.AddFeatureGates(o.gates)
}

// sharedFlags are those that matter to `plan` and `explain` too.
func (o *options) sharedFlags() cliflag.NamedFlagSets {
	var sets cliflag.NamedFlagSets
	for _, name := range o.manager.Sets.Order {
		sets.FlagSet(name).AddFlagSet(o.manager.Sets.FlagSets[name])
	}
	connection, fs := &o.Generic.ClientConnection, sets.FlagSet("cluster")
	fs.StringVar(&connection.Kubeconfig, "kubeconfig", "", "The kubeconfig file. The default is $KUBECONFIG, then the in-cluster configuration.")
	fs.StringVar(&o.context, "context", "", "The kubeconfig's context. The default is its current one.")
	fs.Float32Var(&connection.QPS, "kube-api-qps", connection.QPS, "Requests a second to the API server. 0 or less leaves the pace to its priority and fairness.")
	fs.Int32Var(&connection.Burst, "kube-api-burst", connection.Burst, "Requests that may go ahead of --kube-api-qps.")
	logsapi.AddFlags(o.logs, sets.FlagSet("logging"))
	return sets
}

func (o *options) servingFlags() cliflag.NamedFlagSets {
	var sets cliflag.NamedFlagSets
	sets.FlagSet("manager").BoolVar(&o.dryRun, "dry-run", false,
		"Run, and log each write in place of making it. Takes no Lease, raises no Event, stores no certificate, admits volumes unchanged, and starts no reclaim or rotation.")
	election := sets.FlagSet("leader election")
	componentoptions.BindLeaderElectionFlags(&o.Generic.LeaderElection, election)
	election.Lookup("leader-elect-resource-namespace").Usage = "The Lease's namespace. The default is --manager-namespace."
	o.SecureServing.AddFlags(sets.FlagSet("secure serving"))
	o.Authentication.AddFlags(sets.FlagSet("authentication"))
	o.Authorization.AddFlags(sets.FlagSet("authorization"))
	o.Generic.Debugging.AddFlags(sets.FlagSet("debugging"))
	return sets
}

func (o *options) validateServing() error {
	return errors.Join(slices.Concat(o.Generic.Validate(nil, nil, nil), o.SecureServing.Validate(), o.Authentication.Validate(), o.Authorization.Validate())...)
}

// kubeconfig never reads ~/.kube/config for a manager that writes: whichever cluster happens to be current there is no
// place for irreversible changes. `plan` and `explain` do read it, as kubectl would.
func (o *options) kubeconfig(mode manager.Mode) clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules, rules.WarnIfAllMissing = o.Generic.ClientConnection.Kubeconfig, nil, false
	if mode != manager.Inspect && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		rules.Precedence = nil
	}
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: o.context})
}

// start checks the configuration and the way to the API server, and only then launches the providers.
func (o *options) start(ctx context.Context, mode manager.Mode) (*manager.Manager, *config.Configuration, error) {
	c, err := o.manager.Load()
	if err != nil {
		return nil, nil, err
	}
	cluster, err := o.kubeconfig(mode).ClientConfig()
	source := cmp.Or(o.Generic.ClientConnection.Kubeconfig, os.Getenv(clientcmd.RecommendedConfigPathEnvVar))
	switch {
	case clientcmd.IsEmptyConfig(err) && source == "":
		return nil, nil, errors.New("no cluster to talk to: pass --kubeconfig, set $KUBECONFIG, or run in a pod")
	case clientcmd.IsEmptyConfig(err):
		return nil, nil, fmt.Errorf("the kubeconfig %s is missing or empty, or has no current context", source)
	case err != nil:
		return nil, nil, fmt.Errorf("reading the kubeconfig %s: %w", source, err)
	}
	cluster.UserAgent = fmt.Sprintf("%s/%s (%s/%s)", programName, strings.Trim(version(), "()"), runtime.GOOS, runtime.GOARCH)
	cluster.DisableCompression = mode != manager.Inspect
	if cluster.QPS, cluster.Burst = o.Generic.ClientConnection.QPS, int(o.Generic.ClientConnection.Burst); cluster.QPS == 0 {
		cluster.QPS = -1 // To client-go, 0 means 5.
	}
	if err := contact(ctx, cluster); err != nil {
		return nil, nil, err
	}
	m, err := manager.Start(ctx, manager.Options{Config: c, Cluster: cluster, Mode: mode, Metrics: legacyregistry.Registerer()})
	return m, c, err
}

func contact(ctx context.Context, cluster *rest.Config) error {
	client, err := discovery.NewDiscoveryClientForConfig(cluster)
	if err != nil {
		return fmt.Errorf("using the kubeconfig: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, firstContactLimit)
	defer cancel()
	// Unlike /version, this path needs credentials.
	switch err := client.RESTClient().Get().AbsPath("/api").Do(ctx).Error(); {
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err):
		return fmt.Errorf("the API server at %s refuses the kubeconfig's credentials: %w", cluster.Host, err)
	case err != nil:
		return fmt.Errorf("cannot reach the API server at %s: %w", cluster.Host, err)
	}
	return nil
}
