package manager

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"
)

// providerKubeconfig returns a kubeconfig with the manager's access to the cluster. It works until stop is called.
func providerKubeconfig(ctx context.Context, options Options) (kubeconfig []byte, stop func(), err error) {
	cluster, stop := options.Cluster, func() {}
	if len(options.Config.Providers) > 0 && authenticatesInTransport(cluster) {
		if cluster, stop, err = startAPIProxy(ctx, cluster); err != nil {
			return nil, nil, err
		}
	}
	if kubeconfig, err = kubeconfigFor(cluster); err != nil {
		stop()
		return nil, nil, err
	}
	return kubeconfig, stop, nil
}

// authenticatesInTransport reports whether the only credentials are in code, which a kubeconfig cannot hold. That is so
// in a cloud-controller-manager with --use-service-account-credentials.
func authenticatesInTransport(c *rest.Config) bool {
	hasCredentials := c.BearerToken != "" || c.BearerTokenFile != "" || c.Username != "" ||
		c.CertFile != "" || len(c.CertData) > 0 || c.ExecProvider != nil || c.AuthProvider != nil
	return c.WrapTransport != nil && !hasCredentials
}

// startAPIProxy forwards requests from loopback to the API server, through the manager's own transport. It returns a
// configuration with the random token that it requires. A copy of the manager's token would expire within the hour, and
// a file with the current one would outlive a process that is killed.
func startAPIProxy(ctx context.Context, cluster *rest.Config) (proxied *rest.Config, stop func(), err error) {
	const loopback = "127.0.0.1"
	target, _, err := rest.DefaultServerUrlFor(cluster)
	if err != nil {
		return nil, nil, err
	}
	transport, err := rest.TransportFor(cluster)
	if err != nil {
		return nil, nil, err
	}
	certPEM, keyPEM, err := certutil.GenerateSelfSignedCertKeyWithOptions(certutil.SelfSignedCertKeyOptions{
		Host:   loopback,
		MaxAge: 10 * 365 * 24 * time.Hour,
	})
	if err != nil {
		return nil, nil, err
	}
	certificate, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", loopback+":0")
	if err != nil {
		return nil, nil, err
	}

	logger := klog.FromContext(ctx)
	forward := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Authorization")
		},
		Transport:     transport,
		FlushInterval: -1, // A watch must not be buffered.
		ErrorLog:      slog.NewLogLogger(logr.ToSlogHandler(logger), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	}
	token := rand.Text()
	server := &http.Server{
		Handler:           requireToken(token, forward),
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12},
		ReadHeaderTimeout: 10 * time.Second,
		ErrorLog:          forward.ErrorLog,
	}
	go func() {
		if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
			logger.Error(err, "The providers can no longer reach the API server")
		}
	}()
	proxied = &rest.Config{
		Host:            "https://" + listener.Addr().String(),
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: certPEM},
	}
	return proxied, func() { _ = server.Close() }, nil
}

func requireToken(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) != 1 {
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// kubeconfigFor names files where the manager does, so that a provider follows a rotated token too.
func kubeconfigFor(c *rest.Config) ([]byte, error) {
	const name = "manager"
	cluster := &clientcmdapi.Cluster{
		Server:                   c.Host,
		TLSServerName:            c.ServerName,
		InsecureSkipTLSVerify:    c.Insecure,
		CertificateAuthority:     c.CAFile,
		CertificateAuthorityData: c.CAData,
	}
	if c.Proxy != nil {
		server, _, err := rest.DefaultServerUrlFor(c)
		if err != nil {
			return nil, err
		}
		proxy, err := c.Proxy(&http.Request{URL: server})
		if err != nil {
			return nil, err
		}
		if proxy != nil {
			cluster.ProxyURL = proxy.String()
		}
	}
	user := &clientcmdapi.AuthInfo{
		ClientCertificate:     c.CertFile,
		ClientCertificateData: c.CertData,
		ClientKey:             c.KeyFile,
		ClientKeyData:         c.KeyData,
		Token:                 c.BearerToken,
		TokenFile:             c.BearerTokenFile,
		Username:              c.Username,
		Password:              c.Password,
		Impersonate:           c.Impersonate.UserName,
		ImpersonateGroups:     c.Impersonate.Groups,
		Exec:                  c.ExecProvider,
		AuthProvider:          c.AuthProvider,
	}
	if user.TokenFile != "" {
		user.Token = ""
	}
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: user},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}
