package manager

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	cloudprovider "k8s.io/cloud-provider"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/host"
)

// Each of the two interfaces satisfies the other, so they are identical.
var (
	_ cloudprovider.PVLabeler = pluginsdk.PVLabeler(nil)
	_ pluginsdk.PVLabeler     = cloudprovider.PVLabeler(nil)
)

// binaryOf returns an absolute path. A bare name would be looked up in $PATH, and so not be the file whose checksum
// was checked.
func binaryOf(c *config.Configuration, provider config.Provider) (string, error) {
	if provider.Path != "" {
		return filepath.Abs(provider.Path)
	}
	dir := c.PluginDir
	if dir == "" {
		self, err := os.Executable()
		if err == nil {
			self, err = filepath.EvalSymlinks(self) // krew puts a link into $PATH.
		}
		if err != nil {
			return "", fmt.Errorf("finding the manager's directory; set --plugin-dir: %w", err)
		}
		dir = filepath.Dir(self)
	}
	return filepath.Abs(filepath.Join(dir, "volume-provider-"+provider.Name))
}

func startProviders(ctx context.Context, options Options, kubeconfig []byte) (*host.Host, error) {
	var providers []host.Provider
	for _, p := range options.Config.Providers {
		if options.Installation.lacks(p.Name) {
			continue
		}
		binary, err := binaryOf(options.Config, p)
		if err != nil {
			return nil, fmt.Errorf("provider %q: %w", p.Name, err)
		}
		provider := host.Provider{Name: p.Name, Path: binary, SHA256: p.SHA256, Env: p.Env, Attach: p.Attach}
		if p.Config != nil {
			if provider.Config, err = json.Marshal(p.Config); err != nil {
				return nil, fmt.Errorf("provider %q: its config must be expressible as JSON: %w", p.Name, err)
			}
		}
		providers = append(providers, provider)
	}
	return host.Start(ctx, providers, host.Options{
		Kubeconfig:       kubeconfig,
		ManagerNamespace: options.Config.ManagerNamespace,
		ReadOnly:         options.Mode != Write,
		// A cloud-controller-manager usually dies of SIGTERM without cleaning up.
		UnlinkSockets: options.Cloud != nil,
		Metrics:       options.Metrics,
	})
}
