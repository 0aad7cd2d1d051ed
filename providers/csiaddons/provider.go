// Package csiaddons reclaims space and rotates keys through the unmodified csi-addons sidecars of CSI drivers such as
// Ceph-CSI. It depends on the sidecars' protocol and the plugin SDK, and must not know about the manager.
package csiaddons

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const defaultServiceAccount = "volume-controller-manager-sidecar-client"

// Info describes the provider. It lists no drivers: the provider supports those whose sidecars it finds at run time.
func Info() pluginsdk.Info {
	return pluginsdk.Info{Name: "csi-addons", NeedsCluster: true, ReclaimCalls: 2}
}

// Provider is a SpaceReclaimer and a KeyRotator. Its zero value is ready to be configured.
type Provider struct {
	kube       kubernetes.Interface
	namespaces []string
	dialer     *dialer
	registry   *registry
}

// Configure implements [pluginsdk.Configurer].
func (p *Provider) Configure(ctx context.Context, config pluginsdk.Config) error {
	var settings struct {
		// Namespaces are trusted: whoever can create a CSIAddonsNode in one of them receives the provider's calls.
		Namespaces []string `json:"namespaces"`
		// ServiceAccount is NAME or NAMESPACE/NAME. Its tokens are sent to the sidecars, so it must have no
		// permissions.
		ServiceAccount string `json:"serviceAccount"`
		// Plaintext is for sidecars up to v0.11, which have no TLS.
		Plaintext bool `json:"plaintext"`
	}
	if err := config.Decode(&settings); err != nil {
		return err
	}
	if len(settings.Namespaces) == 0 {
		settings.Namespaces = []string{config.ManagerNamespace}
	}
	for _, namespace := range settings.Namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return fmt.Errorf("config: namespaces: %q is not a valid namespace name", namespace)
		}
	}
	namespace, account, qualified := strings.Cut(cmp.Or(settings.ServiceAccount, defaultServiceAccount), "/")
	if !qualified {
		namespace, account = config.ManagerNamespace, namespace
	}
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(account)) > 0 {
		return fmt.Errorf("config: serviceAccount: %q must be NAME or NAMESPACE/NAME", settings.ServiceAccount)
	}

	restConfig, err := clientcmd.RESTConfigFromKubeConfig(config.Kubeconfig)
	if err != nil {
		return fmt.Errorf("reading the manager's kubeconfig: %w", err)
	}
	restConfig.QPS = -1
	restConfig.UserAgent = "volume-provider-csi-addons"
	p.kube, err = kubernetes.NewForConfig(restConfig)
	if err != nil {
		return fmt.Errorf("making a client for the API server: %w", err)
	}
	dynamicClient, err := dynamic.NewForConfig(restConfig)
	if err != nil {
		return fmt.Errorf("making a client for CSIAddonsNodes: %w", err)
	}
	p.dialer = &dialer{
		kube:      p.kube,
		namespace: namespace,
		account:   account,
		plaintext: settings.Plaintext,
	}
	p.namespaces = slices.Compact(slices.Sorted(slices.Values(settings.Namespaces)))
	p.registry = newRegistry(p.kube, dynamicClient, p.namespaces, p.dialer, config.ReadOnly)
	go p.registry.run(context.WithoutCancel(ctx))
	return nil
}

// WatchClaims implements [pluginsdk.ClaimWatcher].
func (p *Provider) WatchClaims(
	ctx context.Context, update func(map[pluginsdk.Capability]pluginsdk.Claims, bool),
) error {
	var last string
	for {
		current := p.registry.current.Load()
		supported := current.supportedDrivers()
		for capability, drivers := range supported {
			drivers.Hint = p.hint(current)
			supported[capability] = drivers
		}
		if text := fmt.Sprint(supported, current.synced); text != last {
			last = text
			update(supported, current.synced)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-current.outdated:
		}
	}
}

// hint names the usual cause of a driver that is not supported.
func (p *Provider) hint(s *snapshot) string {
	const remedy = "set namespaces in the provider's config to those that the CSI drivers run in"
	if len(s.sidecars) == 0 {
		return fmt.Sprintf("no sidecar was found in %v; %s", p.namespaces, remedy)
	}
	return fmt.Sprintf("this driver has no sidecar with that operation in %v; add its csi-addons sidecar, or %s",
		p.namespaces, remedy)
}
