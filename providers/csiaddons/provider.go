// Package csiaddons reclaims space and rotates keys through the unmodified csi-addons sidecars of CSI drivers such as
// Ceph-CSI. It knows those sidecars and the SDK for providers, and nothing of the manager.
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

// Info describes the provider. Its claims are the drivers whose sidecars it finds.
func Info() pluginsdk.Info { return pluginsdk.Info{Name: "csi-addons", NeedsCluster: true} }

// Provider is a SpaceReclaimer and a KeyRotator. Its zero value is ready to be configured.
type Provider struct {
	kube     kubernetes.Interface
	dialer   *dialer
	registry *registry
}

// Configure implements [pluginsdk.Configurer].
func (p *Provider) Configure(ctx context.Context, config pluginsdk.Config) error {
	var settings struct {
		// Namespaces are trusted: whoever can create a CSIAddonsNode in one receives our calls.
		Namespaces []string `json:"namespaces"`
		// ServiceAccount is NAME or NAMESPACE/NAME of the account, with no rights, whose tokens the sidecars get.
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
			return fmt.Errorf("config: namespaces: %q is no namespace name", namespace)
		}
	}
	namespace, account, qualified := strings.Cut(cmp.Or(settings.ServiceAccount, defaultServiceAccount), "/")
	if !qualified {
		namespace, account = config.ManagerNamespace, namespace
	}
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(account)) > 0 {
		return fmt.Errorf("config: serviceAccount: %q is neither NAME nor NAMESPACE/NAME", settings.ServiceAccount)
	}

	cluster, err := clientcmd.RESTConfigFromKubeConfig(config.Kubeconfig)
	if err != nil {
		return fmt.Errorf("reading the manager's kubeconfig: %w", err)
	}
	cluster.QPS, cluster.UserAgent = -1, "volume-provider-csi-addons"
	if p.kube, err = kubernetes.NewForConfig(cluster); err != nil {
		return err
	}
	custom, err := dynamic.NewForConfig(cluster)
	if err != nil {
		return err
	}
	p.dialer = &dialer{kube: p.kube, namespace: namespace, account: account, plaintext: settings.Plaintext}
	p.registry = newRegistry(p.kube, custom, slices.Compact(slices.Sorted(slices.Values(settings.Namespaces))), p.dialer, config.ReadOnly)
	go p.registry.run(context.WithoutCancel(ctx))
	return nil
}

// WatchClaims implements [pluginsdk.ClaimWatcher].
func (p *Provider) WatchClaims(ctx context.Context, update func(map[pluginsdk.Capability]pluginsdk.Claims, bool)) error {
	var last string
	for {
		current := p.registry.current.Load()
		claims := current.claims()
		if text := fmt.Sprint(claims, current.synced); text != last {
			last = text
			update(claims, current.synced)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-current.outdated:
		}
	}
}
