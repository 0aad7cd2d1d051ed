package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/apply"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/controller"
)

// issuer keeps our own certificates in their Secret, and in the caBundle. Every replica runs one: the writes are
// guarded, so one wins and the others follow it.
type issuer struct {
	env            *controller.Env
	secretName     string
	secrets        *caches.Cache[*v1.Secret]
	configurations *caches.Cache[*admissionv1.MutatingWebhookConfiguration]
	serving        *atomic.Pointer[tls.Certificate]
}

func newIssuer(env *controller.Env, serving *atomic.Pointer[tls.Certificate]) *issuer {
	secretName := env.Config.Webhook.Name + "-webhook"
	return &issuer{
		env: env, secretName: secretName, serving: serving,
		secrets:        env.Caches.Secret(env.Config.ManagerNamespace, secretName),
		configurations: env.Caches.WebhookConfiguration(env.Config.Webhook.Name),
	}
}

// run calls tried once there is a certificate to serve, trusted or not.
func (i *issuer) run(ctx context.Context, tried func()) {
	changed := make(chan struct{}, 1)
	poke := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	i.secrets.OnChange(ctx, func(_, _ *v1.Secret) { poke() })
	i.configurations.OnChange(ctx, func(_, _ *admissionv1.MutatingWebhookConfiguration) { poke() })
	lastProblem := ""
	for ctx.Err() == nil {
		err := i.sync(ctx)
		if err == nil {
			lastProblem = ""
		} else if !apply.Raced(err) || apierrors.IsNotFound(err) {
			if problem := err.Error(); problem != lastProblem && ctx.Err() == nil {
				lastProblem = problem
				klog.FromContext(ctx).Error(err, "The webhook's certificate is not in order; volumes are left to the controller")
			}
			i.serveUnstored(ctx)
		}
		if i.serving.Load() != nil {
			tried()
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(min(i.env.Config.Webhook.CertValidity/30, 5*time.Second)):
		}
	}
}

func (i *issuer) sync(ctx context.Context) error {
	if err := caches.TrySync(ctx, i.secrets, i.configurations); err != nil {
		return err
	}
	namespace, now := i.env.Config.ManagerNamespace, i.env.Clock.Now()
	secret, configuration := i.secrets.Get(caches.KeyOf(namespace, i.secretName)), i.configurations.Get(i.env.Config.Webhook.Name)
	hosts := i.hosts(configuration)
	var ring keyring
	if secret != nil {
		ring = secret.Data
	}
	if current := ring.serving(hosts, now); current != nil {
		i.serving.Store(current)
	}
	switch {
	case i.env.DryRun:
		i.serveUnstored(ctx)
		return nil
	case ring.needsRenewal(hosts, now):
		renewed, err := ring.renewed(hosts, now, i.env.Config.Webhook.CertValidity)
		if err != nil {
			return fmt.Errorf("making a certificate: %w", err)
		}
		// The rest follows when the cache shows whose certificate was stored.
		_, err = i.env.Applier.Apply(ctx, storeChange(namespace, i.secretName, secret, renewed))
		return err
	case configuration == nil:
		return fmt.Errorf("there is no MutatingWebhookConfiguration %s (--webhook-name) to put the certificate in", i.env.Config.Webhook.Name)
	}
	hooks, stale := slices.Clone(configuration.Webhooks), false
	for n := range hooks {
		if hostOf(hooks[n]) != "" && !bytes.Equal(hooks[n].ClientConfig.CABundle, ring.bundle()) {
			hooks[n].ClientConfig.CABundle, stale = ring.bundle(), true
		}
	}
	if !stale {
		return nil
	}
	kind := controller.Kind{GroupVersionKind: admissionv1.SchemeGroupVersion.WithKind("MutatingWebhookConfiguration"), Resource: "mutatingwebhookconfigurations"}
	change := kind.Change(decision.Patch, configuration, "set the caBundle", "the API server must trust the webhook")
	change.Set(hooks, "webhooks")
	_, err := i.env.Applier.Apply(ctx, change)
	return err
}

func storeChange(namespace, name string, existing *v1.Secret, ring keyring) decision.Change {
	const summary, reason = "store a new certificate", "the webhook's is missing, names other hosts or ends soon"
	kind := controller.CoreKind("Secret", "secrets")
	if existing != nil {
		change := kind.Change(decision.Patch, existing, summary, reason)
		change.Set(ring, "data")
		return change
	}
	secret := &v1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: kind.Kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Type:       v1.SecretTypeTLS, Data: ring,
	}
	change := kind.Change(decision.Create, secret, summary, reason)
	change.New = secret
	return change
}

// serveUnstored gives the server a certificate that nobody trusts, unless it has a better one.
func (i *issuer) serveUnstored(ctx context.Context) {
	if i.serving.Load() != nil {
		return
	}
	ring, err := keyring{}.renewed(i.hosts(i.configurations.Get(i.env.Config.Webhook.Name)), i.env.Clock.Now(), i.env.Config.Webhook.CertValidity)
	if err != nil {
		klog.FromContext(ctx).Error(err, "Making a certificate for the webhook")
		return
	}
	i.serving.Store(ring.certificate(""))
}

// hosts returns the names by which the API server calls us. Without a configuration, that is the Service of our name.
func (i *issuer) hosts(configuration *admissionv1.MutatingWebhookConfiguration) []string {
	var hosts []string
	if configuration != nil {
		for _, hook := range configuration.Webhooks {
			if host := hostOf(hook); host != "" {
				hosts = append(hosts, host)
			}
		}
	}
	if len(hosts) == 0 {
		return []string{i.env.Config.Webhook.Name + "." + i.env.Config.ManagerNamespace + ".svc"}
	}
	return hosts
}

// hostOf returns "" for a webhook with another path, which is someone else's.
func hostOf(hook admissionv1.MutatingWebhook) string {
	if service := hook.ClientConfig.Service; service != nil && ptr.Deref(service.Path, "") == path {
		return service.Name + "." + service.Namespace + ".svc"
	}
	if address, err := url.Parse(ptr.Deref(hook.ClientConfig.URL, "")); err == nil && address.Path == path {
		return address.Hostname()
	}
	return ""
}
