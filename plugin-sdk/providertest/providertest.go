// Package providertest runs a provider inside its own `go test`, so that coverage, the race detector and a debugger see
// it. It must not know about any controller or cloud.
package providertest

import (
	"cmp"
	"testing"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/host"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
)

// Start serves a provider until the test ends, and configures it with config, which is JSON or empty. info and provider
// are the arguments of [pluginsdk.Serve]. Calls on the Host go through the manager's own routing, protocol and
// validation, so they return what the manager would get.
func Start(t testing.TB, info pluginsdk.Info, provider any, config string) *host.Host {
	t.Helper()
	socket, stop, err := child.ServeInProcess(info, provider)
	if err != nil {
		t.Fatal(err)
	}
	providers := []host.Provider{{Name: info.Name, Attach: socket, Config: []byte(config)}}
	running, err := host.Start(t.Context(), providers, host.Options{UnlinkSockets: true})
	if err != nil {
		t.Fatal(cmp.Or(stop(), err))
	}
	t.Cleanup(func() {
		running.Stop()
		if err := stop(); err != nil {
			t.Error(err)
		}
	})
	return running
}
