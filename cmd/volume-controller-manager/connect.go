package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/manager"
)

// kubeconfig falls back to ~/.kube/config only for the commands, as kubectl would. A running manager makes
// irreversible changes, so it must not pick up whichever cluster happens to be current in that file.
func (o *options) kubeconfig(mode manager.Mode) clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.Generic.ClientConnection.Kubeconfig
	rules.MigrationRules = nil
	rules.WarnIfAllMissing = false
	if mode != manager.Inspect && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		rules.Precedence = nil
	}
	overrides := &clientcmd.ConfigOverrides{CurrentContext: o.context}
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
}

// connect returns the configuration and a connection to the API server, once it has checked both.
func (o *options) connect(ctx context.Context, mode manager.Mode) (*config.Configuration, *rest.Config, error) {
	c, err := o.manager.Load()
	if err != nil {
		return nil, nil, err
	}
	cluster, err := o.kubeconfig(mode).ClientConfig()
	source := cmp.Or(o.Generic.ClientConnection.Kubeconfig, os.Getenv(clientcmd.RecommendedConfigPathEnvVar))
	switch {
	case clientcmd.IsEmptyConfig(err) && source == "":
		return nil, nil, errors.New("no cluster is configured: pass --kubeconfig, set $KUBECONFIG, or run in a pod")
	case clientcmd.IsEmptyConfig(err):
		return nil, nil, fmt.Errorf("the kubeconfig %s is missing or empty, or has no current context", source)
	case err != nil:
		return nil, nil, fmt.Errorf("reading the kubeconfig %s: %w", source, err)
	}
	cluster.UserAgent = fmt.Sprintf("%s/%s (%s/%s)",
		programName, strings.Trim(version(), "()"), runtime.GOOS, runtime.GOARCH)
	cluster.DisableCompression = mode != manager.Inspect
	cluster.QPS = o.Generic.ClientConnection.QPS
	cluster.Burst = int(o.Generic.ClientConnection.Burst)
	if cluster.QPS == 0 {
		cluster.QPS = -1 // client-go would treat 0 as its default of 5.
	}
	if err := checkConnection(ctx, cluster); err != nil {
		return nil, nil, err
	}
	if o.fromCluster == "" {
		return c, cluster, nil
	}
	installed, installation, err := o.manager.LoadFromCluster(ctx, cluster, o.fromCluster)
	switch {
	case apierrors.IsForbidden(err) && o.forNamespaceAdmin:
		o.installation = &manager.Installation{Notes: []string{
			"You may not read the manager's Deployment or ConfigMap, so --from-cluster has no effect.",
		}}
		return c, cluster, nil
	case err != nil:
		return nil, nil, fmt.Errorf("--from-cluster: %w", err)
	}
	o.installation = installation
	return installed, cluster, nil
}

// start connects, and launches the providers.
func (o *options) start(ctx context.Context, mode manager.Mode) (*manager.Manager, *config.Configuration, error) {
	c, cluster, err := o.connect(ctx, mode)
	if err != nil {
		return nil, nil, err
	}
	m, err := manager.Start(ctx, manager.Options{
		Config:  c,
		Cluster: cluster,
		Mode:    mode,
		Metrics: legacyregistry.Registerer(),

		Installation: o.installation,
	})
	return m, c, err
}

func checkConnection(ctx context.Context, cluster *rest.Config) error {
	client, err := discovery.NewDiscoveryClientForConfig(cluster)
	if err != nil {
		return fmt.Errorf("using the kubeconfig: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, connectionCheckTimeout)
	defer cancel()
	// Unlike /version, this path needs credentials.
	err = client.RESTClient().Get().AbsPath("/api").Do(ctx).Error()
	switch {
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err):
		return fmt.Errorf("the API server at %s refuses the kubeconfig's credentials: %w", cluster.Host, err)
	case err != nil:
		return fmt.Errorf("cannot reach the API server at %s: %w", cluster.Host, err)
	}
	return nil
}

// namespaceOf returns a command's --namespace, or else the namespace of the kubeconfig context.
func (o *options) namespaceOf(command *cobra.Command) string {
	if namespace := command.Flag("namespace").Value.String(); namespace != "" {
		return namespace
	}
	namespace, _, _ := o.kubeconfig(manager.Inspect).Namespace() // Connecting reports an invalid kubeconfig.
	return namespace
}
