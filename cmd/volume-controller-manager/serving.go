package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	apiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/controller-manager/app"
)

// serve starts the HTTPS endpoint: /healthz, /livez and /readyz for anyone, and /metrics and the profiles for those whom
// the API server authorizes. The channel is closed once it has stopped, after ctx ends.
func (o *options) serve(ctx context.Context, ready []healthz.HealthChecker) (<-chan struct{}, error) {
	if o.SecureServing.BindPort == 0 {
		return ctx.Done(), nil
	}
	if err := o.SecureServing.MaybeDefaultWithSelfSignedCerts("localhost", nil, []net.IP{net.IPv4(127, 0, 0, 1)}); err != nil {
		return nil, fmt.Errorf("making a certificate for --secure-port: %w", err)
	}
	var (
		serving        *apiserver.SecureServingInfo
		authentication apiserver.AuthenticationInfo
		authorization  apiserver.AuthorizationInfo
	)
	if err := o.SecureServing.SecureServingOptions.ApplyTo(&serving); err != nil {
		return nil, fmt.Errorf("--secure-port: %w", err)
	}
	// Outside a pod these would have no API server to ask, and refuse every scraper. They can take only one file, and
	// only its current context.
	kubeconfig := cmp.Or(o.Generic.ClientConnection.Kubeconfig, os.Getenv(clientcmd.RecommendedConfigPathEnvVar))
	if len(filepath.SplitList(kubeconfig)) == 1 && o.context == "" {
		o.Authentication.RemoteKubeConfigFile = cmp.Or(o.Authentication.RemoteKubeConfigFile, kubeconfig)
		o.Authorization.RemoteKubeConfigFile = cmp.Or(o.Authorization.RemoteKubeConfigFile, kubeconfig)
	}
	if err := o.Authentication.ApplyTo(&authentication, serving, nil); err != nil {
		return nil, fmt.Errorf("setting up authentication: %w", err)
	}
	if err := o.Authorization.ApplyTo(&authorization); err != nil {
		return nil, fmt.Errorf("setting up authorization: %w", err)
	}

	alive := http.NewServeMux()
	healthz.InstallHandler(alive, healthz.PingHealthz)
	mux := app.NewBaseHandler(o.Generic.Debugging.DebuggingConfiguration, alive)
	healthz.InstallLivezHandler(mux, healthz.PingHealthz)
	healthz.InstallReadyzHandler(mux, ready...)
	stopped, _, err := serving.Serve(app.BuildHandlerChain(mux, &authorization, &authentication), time.Second, ctx.Done())
	return stopped, err
}
