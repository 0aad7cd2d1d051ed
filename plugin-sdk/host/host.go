// Package host starts providers as child processes, keeps them running, and routes each volume to the one that claims
// it. It knows no controller and no cloud.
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
	// Path is the binary.
	Path string
	// SHA256, in hex, is checked at every launch if it is set.
	SHA256 string
	// Env wins over the inherited environment.
	Env map[string]string
	// Config is the provider's own configuration, as JSON.
	Config []byte
	// Attach is the socket of a provider that runs under `debug`. No process is then started, checked or killed.
	Attach string
}

// Options hold for every provider of a Host.
type Options struct {
	// Kubeconfig is handed to the providers that ask for it.
	Kubeconfig       []byte
	ManagerNamespace string
	// ReadOnly tells providers to write nothing.
	ReadOnly bool
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// Host is a set of running providers. It implements each capability by calling the provider that claims the volume.
type Host struct {
	routes
	settings child.Settings
	metrics  *metrics

	stop        context.CancelFunc
	supervisors sync.WaitGroup
}

// Start launches the providers, and returns once each is configured and has sent its first claims. If one fails, none
// is left running. ctx bounds only the start: the providers run until [Host.Stop].
func Start(ctx context.Context, providers []Provider, options Options) (*Host, error) {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	h := &Host{
		settings: child.Settings{Kubeconfig: options.Kubeconfig, ManagerNamespace: options.ManagerNamespace, ReadOnly: options.ReadOnly},
		metrics:  newMetrics(options.Metrics), stop: stop,
	}
	if len(providers) == 0 {
		return h, nil
	}
	var err error
	if h.settings.Sockets, err = child.NewSocketDir(); err != nil {
		stop()
		return nil, err
	}
	for _, provider := range providers {
		h.slots = append(h.slots, &slot{Provider: provider})
	}

	failures := make([]error, len(providers))
	var starts sync.WaitGroup
	for i, s := range h.slots {
		starts.Go(func() {
			first, err := child.Launch(ctx, child.Spec(s.Provider), h.settings)
			if err != nil {
				failures[i] = fmt.Errorf("provider %q: %w", s.Name, err)
				return
			}
			h.up(running, s, first)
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

// Stop ends every provider and its process group, and removes their sockets.
func (h *Host) Stop() {
	h.stop()
	h.supervisors.Wait()
	if h.settings.Sockets != nil {
		h.settings.Sockets.Remove()
	}
}
