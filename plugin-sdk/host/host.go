// Package host starts providers as child processes, keeps them running, and routes each volume to the provider that
// supports it. It must not know about any controller or cloud.
package host

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
)

// Provider says how to start one provider.
type Provider struct {
	Name string
	// Path is the path of the binary.
	Path string
	// SHA256, in hex, is checked at every launch if it is set.
	SHA256 string
	// Env adds to the inherited environment, and overrides variables of the same name.
	Env map[string]string
	// Config is the provider's own configuration, as JSON.
	Config []byte
	// Attach is the socket of a provider running in `debug` mode. The host does not start, health-check or kill it.
	Attach string
}

// Options apply to every provider of a Host.
type Options struct {
	// Kubeconfig is passed to the providers that ask for it.
	Kubeconfig       []byte
	ManagerNamespace string
	// ReadOnly tells providers not to write anything.
	ReadOnly bool
	// UnlinkSockets removes each provider's socket as soon as it is connected. It is for a program that may exit
	// without calling [Host.Stop].
	UnlinkSockets bool
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// Host is a set of running providers. It implements each capability by calling the provider that supports the volume.
type Host struct {
	routes
	settings child.Settings
	metrics  *metrics

	stop        context.CancelFunc
	supervisors sync.WaitGroup
}

// Start launches the providers, and returns once each is configured and has sent its first list of supported drivers
// and in-tree sources. If any provider fails to start, all are stopped. ctx applies only to startup: the providers run
// until [Host.Stop].
func Start(ctx context.Context, providers []Provider, options Options) (*Host, error) {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	h := &Host{
		settings: child.Settings{
			Kubeconfig:       options.Kubeconfig,
			ManagerNamespace: options.ManagerNamespace,
			ReadOnly:         options.ReadOnly,
		},
		metrics: newMetrics(options.Metrics),
		stop:    stop,
	}
	if len(providers) == 0 {
		return h, nil
	}
	if !options.UnlinkSockets {
		var err error
		if h.settings.Sockets, err = child.NewSocketDir(); err != nil {
			stop()
			return nil, err
		}
	}
	for _, provider := range providers {
		h.providers = append(h.providers, &providerState{Provider: provider})
	}

	failures := make([]error, len(providers))
	var starts sync.WaitGroup
	for i, s := range h.providers {
		starts.Go(func() {
			first, err := child.Launch(ctx, child.Spec(s.Provider), h.settings)
			if err != nil {
				failures[i] = fmt.Errorf("provider %q: %w", s.Name, err)
				return
			}
			h.markUp(running, s, first)
			h.supervisors.Go(func() { h.supervise(running, s, first) })
		})
	}
	starts.Wait()
	if err := errors.Join(append(failures, h.conflict())...); err != nil {
		h.Stop()
		return nil, err
	}
	return h, nil
}

// Stop terminates every provider and its process group, and removes their sockets.
func (h *Host) Stop() {
	h.stop()
	h.supervisors.Wait()
	if h.settings.Sockets != nil {
		h.settings.Sockets.Remove()
	}
}
