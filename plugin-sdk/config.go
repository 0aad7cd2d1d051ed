package pluginsdk

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"sigs.k8s.io/json"
)

// Configurer is for a provider that has settings, or clients to make. A provider without it rejects any `config`.
type Configurer interface {
	// Configure is called once, before any other method. An error stops the manager's start, so it is for a bad
	// configuration only: an unreachable cloud is a failing call, not a failing start.
	Configure(ctx context.Context, config Config) error
}

// Config is what the manager hands a provider at its start.
type Config struct {
	// JSON is the provider's `config` from the manager's file, or empty. Use [Config.Decode].
	JSON []byte
	// Kubeconfig reaches the cluster as the manager does. It is set only if [Info].NeedsCluster is.
	Kubeconfig []byte
	// ManagerNamespace is the manager's own namespace.
	ManagerNamespace string
	// ReadOnly is set for `plan`, `explain` and --dry-run: the provider must write nothing.
	ReadOnly bool
}

// Decode fills a struct by its json tags. An unknown or repeated key is an error that names it, and letter case
// matters. Fields that the configuration lacks keep their value, so set defaults first.
func (c Config) Decode(into any) error {
	if len(c.JSON) == 0 {
		return nil
	}
	strict, err := json.UnmarshalStrict(c.JSON, into)
	if err = errors.Join(append(strict, err)...); err != nil {
		return fmt.Errorf("config: %w", err)
	}
	return nil
}

// Endpoint is a setting of the form scheme://host:port, which is checked as it is decoded.
type Endpoint string

// UnmarshalText implements [encoding.TextUnmarshaler].
func (e *Endpoint) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*e = ""
		return nil
	}
	u, err := url.Parse(string(text))
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" ||
		u.User != nil || (u.Path != "" && u.Path != "/") || u.RawQuery != "" {
		// The value is left out, as it may hold a password.
		return errors.New("an endpoint must be http://HOST[:PORT] or https://HOST[:PORT], with no user, path or query")
	}
	*e = Endpoint(u.Scheme + "://" + u.Host)
	return nil
}
