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
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

const (
	// issuerName labels the issuer's metrics, and issuerKey is its only key.
	issuerName = "webhook"
	issuerKey  = "certificate"
	// maxRenewalCheckInterval applies to a long-lived certificate. A short-lived one is checked 30 times in its life.
	maxRenewalCheckInterval = time.Minute
)

// issuer is a controller that keeps our own certificates in their Secret, and in the caBundle. Every replica runs one:
// the writes have preconditions, so one replica wins and the others follow it.
type issuer struct {
	env            *reconcile.Env
	secretName     string
	secrets        *caches.Cache[*caches.Secret]
	configurations *caches.Cache[*caches.WebhookConfiguration]
	serving        *atomic.Pointer[tls.Certificate]
	// attempted marks the webhook as ready. It is called once there is a certificate, even an untrusted one, unless the
	// cache is about to bring a better one.
	attempted func()
}

func newIssuer(env *reconcile.Env, serving *atomic.Pointer[tls.Certificate], attempted func()) *issuer {
	secretName := env.Config.Webhook.Name + "-webhook"
	return &issuer{
		env:            env,
		secretName:     secretName,
		secrets:        env.Caches.Secret(env.Config.ManagerNamespace, secretName),
		configurations: env.Caches.WebhookConfiguration(env.Config.Webhook.Name),
		serving:        serving,
		attempted:      attempted,
	}
}

// Sync leaves the caches to Decide, as the webhook must serve even if they cannot be filled.
func (*issuer) Sync(context.Context) error { return nil }

func (*issuer) Keys() []string { return []string{issuerKey} }

func (i *issuer) Watch(ctx context.Context, enqueue reconcile.Enqueue) {
	i.secrets.OnChange(ctx, func(_, _ *caches.Secret) { enqueue(issuerKey, reconcile.High) })
	i.configurations.OnChange(ctx, func(_, _ *caches.WebhookConfiguration) { enqueue(issuerKey, reconcile.High) })
	go func() {
		if caches.Sync(ctx, i.secrets, i.configurations) == nil {
			enqueue(issuerKey, reconcile.High)
		}
	}()
}

// Decide also switches the server to the stored certificate that is due.
func (i *issuer) Decide(ctx context.Context, _ string) (reconcile.Decision, error) {
	d := reconcile.Decision{RecheckAfter: min(i.env.Config.Webhook.CertValidity/30, maxRenewalCheckInterval)}
	change, err := i.nextChange(ctx)
	if change == nil {
		i.serveAnyCertificate(ctx)
		if err != nil {
			err = fmt.Errorf("the webhook's certificate is not set up, so volumes are left to the controller: %w", err)
		}
		return d, err
	}
	change.Done = func(ctx context.Context, err error) {
		// After a first certificate or a conflict, the next decision follows as soon as the cache has the Secret.
		lostRace := reconcile.IsConflict(err) && !apierrors.IsNotFound(err)
		if i.serving.Load() != nil || (err != nil && !lostRace) {
			i.serveAnyCertificate(ctx)
		}
	}
	d.Object, d.Changes = change.Object, []reconcile.Change{*change}
	return d, nil
}

// nextChange stores a certificate if one is needed, and only then has the API server trust what is stored.
func (i *issuer) nextChange(ctx context.Context) (*reconcile.Change, error) {
	if err := caches.TrySync(ctx, i.secrets, i.configurations); err != nil {
		return nil, err
	}
	secret := i.secrets.Get(caches.KeyOf(i.env.Config.ManagerNamespace, i.secretName))
	configuration := i.configurations.Get(i.env.Config.Webhook.Name)
	hosts, now := i.hosts(configuration), i.env.Clock.Now()
	var ring keyring
	if secret != nil {
		ring = secret.Object.Data
	}
	if current := ring.serving(hosts, now); current != nil {
		i.serving.Store(current)
	}

	if ring.needsRenewal(hosts, now) {
		renewed, err := ring.renewed(hosts, now, i.env.Config.Webhook.CertValidity)
		if err != nil {
			return nil, fmt.Errorf("making a certificate: %w", err)
		}
		return i.storeChange(secret, renewed), nil
	}
	if configuration == nil {
		return nil, fmt.Errorf("there is no MutatingWebhookConfiguration %s (--webhook-name) to put the certificate in",
			i.env.Config.Webhook.Name)
	}
	change := trustChange(configuration, ring.bundle())
	if change != nil {
		// With a stale Secret, this replica would undo the bundle of one that has just renewed the certificate.
		change.Confirm = []caches.Input{i.secrets.Input(secret.Key, secret)}
	}
	return change, nil
}

func (i *issuer) storeChange(existing *caches.Secret, ring keyring) *reconcile.Change {
	const summary, reason = "store a new certificate", "the webhook's is missing, names other hosts or expires soon"
	kind := reconcile.CoreKind("Secret", "secrets")
	if existing != nil {
		change := kind.Change(decision.Patch, existing, summary, reason)
		change.Set(ring, "data")
		return &change
	}
	secret := &v1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: kind.Kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: i.env.Config.ManagerNamespace, Name: i.secretName},
		Type:       v1.SecretTypeTLS,
		Data:       ring,
	}
	change := kind.Change(decision.Create, secret, summary, reason)
	change.New = secret
	return &change
}

// trustChange returns nil if our webhooks have the bundle already.
func trustChange(configuration *caches.WebhookConfiguration, bundle []byte) *reconcile.Change {
	hooks, outdated := slices.Clone(configuration.Object.Webhooks), false
	for n := range hooks {
		if hostOf(hooks[n]) != "" && !bytes.Equal(hooks[n].ClientConfig.CABundle, bundle) {
			hooks[n].ClientConfig.CABundle = bundle
			outdated = true
		}
	}
	if !outdated {
		return nil
	}
	kind := reconcile.Kind{
		GroupVersionKind: admissionv1.SchemeGroupVersion.WithKind("MutatingWebhookConfiguration"),
		Resource:         "mutatingwebhookconfigurations",
	}
	change := kind.Change(decision.Patch, configuration, "set the caBundle", "the API server must trust the webhook")
	change.Set(hooks, "webhooks")
	return &change
}

// serveAnyCertificate gives the server a certificate that nobody trusts, unless it has a better one.
func (i *issuer) serveAnyCertificate(ctx context.Context) {
	if i.serving.Load() == nil {
		hosts := i.hosts(i.configurations.Get(i.env.Config.Webhook.Name))
		ring, err := keyring{}.renewed(hosts, i.env.Clock.Now(), i.env.Config.Webhook.CertValidity)
		if err != nil {
			klog.FromContext(ctx).Error(err, "Failed to make a certificate for the webhook")
			return
		}
		i.serving.Store(ring.certificate(""))
	}
	i.attempted()
}

// hosts returns the names by which the API server calls us. Without a configuration, that is the Service of our name.
func (i *issuer) hosts(configuration *caches.WebhookConfiguration) []string {
	var hosts []string
	if configuration != nil {
		for _, hook := range configuration.Object.Webhooks {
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
