package main

import (
	"errors"
	"slices"
	"time"

	ccmoptions "k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
	componentoptions "k8s.io/component-base/config/options"
	"k8s.io/component-base/featuregate"
	logsapi "k8s.io/component-base/logs/api/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/manager"
)

const (
	defaultSecurePort      = 10270
	connectionCheckTimeout = 10 * time.Second
)

// options holds the command-line flags. It reuses the generic, serving, authentication and authorization options of a
// cloud-controller-manager.
type options struct {
	*ccmoptions.CloudControllerManagerOptions
	manager *manager.Flags
	logs    *logsapi.LoggingConfiguration
	gates   featuregate.MutableVersionedFeatureGate
	context string
	dryRun  bool

	fromCluster string
	// forNamespaceAdmin says that the command must work with the permissions of a namespace's admin, who may not be
	// able to read the installed configuration.
	forNamespaceAdmin bool
	// installation is set by connect, under --from-cluster.
	installation *manager.Installation
}

func newOptions() (*options, error) {
	ccm, err := ccmoptions.NewCloudControllerManagerOptions()
	if err != nil {
		return nil, err
	}
	ccm.SecureServing.BindPort = defaultSecurePort
	ccm.SecureServing.ServerCert.PairName = programName
	ccm.Authentication.TolerateInClusterLookupFailure = true
	ccm.Generic.Debugging.EnableContentionProfiling = false
	// Leave rate limiting to API Priority and Fairness.
	ccm.Generic.ClientConnection.QPS = -1
	ccm.Generic.ClientConnection.Burst = 100
	election := &ccm.Generic.LeaderElection
	election.ResourceName = programName
	election.ResourceNamespace = ""
	// A standby waits up to 2.2 periods between attempts, and a handover should take under 5 seconds.
	election.RetryPeriod.Duration = 1500 * time.Millisecond

	o := &options{
		CloudControllerManagerOptions: ccm,
		manager:                       manager.NewFlags(),
		logs:                          logsapi.NewLoggingConfiguration(),
		gates:                         featuregate.NewFeatureGate(),
	}
	return o, logsapi.AddFeatureGates(o.gates)
}

// sharedFlags returns the flags that also apply to the commands.
func (o *options) sharedFlags() cliflag.NamedFlagSets {
	var sets cliflag.NamedFlagSets
	for _, name := range o.manager.Sets.Order {
		sets.FlagSet(name).AddFlagSet(o.manager.Sets.FlagSets[name])
	}
	connection := &o.Generic.ClientConnection
	fs := sets.FlagSet("cluster")
	fs.StringVar(&connection.Kubeconfig, "kubeconfig", "",
		"Path to the kubeconfig file. Defaults to $KUBECONFIG, then to the in-cluster configuration.")
	fs.StringVar(&o.context, "context", "", "The kubeconfig context to use. Defaults to the current context.")
	fs.Float32Var(&connection.QPS, "kube-api-qps", connection.QPS,
		"Maximum requests per second to the API server. 0 or less leaves rate limiting to API Priority and Fairness.")
	fs.Int32Var(&connection.Burst, "kube-api-burst", connection.Burst,
		"Maximum burst of requests above --kube-api-qps.")
	logsapi.AddFlags(o.logs, sets.FlagSet("logging"))
	return sets
}

// servingFlags returns the flags that apply only to a running manager.
func (o *options) servingFlags() cliflag.NamedFlagSets {
	var sets cliflag.NamedFlagSets
	sets.FlagSet("dry run").BoolVar(&o.dryRun, "dry-run", false,
		"Log each write instead of making it. The manager does not take the Lease, record Events, store a "+
			"certificate, or start a reclaim or rotation, and its webhook admits PersistentVolumes unchanged.")
	election := sets.FlagSet("leader election")
	componentoptions.BindLeaderElectionFlags(&o.Generic.LeaderElection, election)
	leaseNamespace := election.Lookup("leader-elect-resource-namespace")
	leaseNamespace.Usage = "Namespace of the Lease. Defaults to --manager-namespace."
	o.SecureServing.AddFlags(sets.FlagSet("secure serving"))
	o.Authentication.AddFlags(sets.FlagSet("authentication"))
	o.Authorization.AddFlags(sets.FlagSet("authorization"))
	o.Generic.Debugging.AddFlags(sets.FlagSet("debugging"))
	return sets
}

func (o *options) validateServing() error {
	return errors.Join(slices.Concat(
		o.Generic.Validate(nil, nil, nil),
		o.SecureServing.Validate(),
		o.Authentication.Validate(),
		o.Authorization.Validate(),
	)...)
}
