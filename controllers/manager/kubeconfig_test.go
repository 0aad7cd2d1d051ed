package manager

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/transport"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

func TestAProvidersKubeconfigKeepsTheProxyURL(t *testing.T) {
	const proxy = "socks5://127.0.0.1:1080"
	cluster := &rest.Config{Host: "https://127.0.0.1:1", Proxy: http.ProxyURL(h.Must(url.Parse(proxy))(t))}
	loaded := h.Must(clientcmd.Load(h.Must(kubeconfigFor(cluster))(t)))(t)
	if got := loaded.Clusters["manager"].ProxyURL; got != proxy {
		t.Errorf("got the proxy-url %q, want %q", got, proxy)
	}
}

func TestAProviderSharesCredentialsThatAreOnlyInTheTransport(t *testing.T) {
	r := newRig(t)
	cluster := rest.AnonymousClientConfig(r.Config)
	cluster.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport.NewBearerAuthRoundTripper(r.Config.BearerToken, next)
	})
	options := Options{Cluster: cluster, Config: &config.Configuration{Providers: []config.Provider{{Name: "acme"}}}}
	kubeconfig, stop, err := providerKubeconfig(t.Context(), options)
	h.Check(t, err)
	defer stop()
	if strings.Contains(string(kubeconfig), r.Config.BearerToken) {
		t.Error("the kubeconfig has a copy of the token, which would expire")
	}
	list := func(c *rest.Config) error {
		_, err := h.Must(kubernetes.NewForConfig(c))(t).CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{})
		return err
	}
	provider := h.Must(clientcmd.RESTConfigFromKubeConfig(kubeconfig))(t)
	h.Check(t, list(provider))
	for _, token := range []string{"", "wrong"} {
		other := rest.CopyConfig(provider)
		other.BearerToken = token
		if err := list(other); !apierrors.IsUnauthorized(err) {
			t.Errorf("got %v with the token %q, want Unauthorized", err, token)
		}
	}
}
