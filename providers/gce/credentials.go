package gce

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/metadata"
	"golang.org/x/oauth2"
	"golang.org/x/sync/singleflight"
	"google.golang.org/api/option"
	httptransport "google.golang.org/api/transport/http"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// authenticatedClient returns an HTTP client that uses the Application Default Credentials.
//
// Only a credentials file is left to Google's libraries. Without one they would call metadata.OnGCE, which remembers
// its first answer for the life of the process. That answer is false if GKE's metadata server is still starting.
func (p *Provider) authenticatedClient(ctx context.Context) (*http.Client, error) {
	tokens := &tokenSource{}
	options := []option.ClientOption{option.WithScopes(compute.DefaultAuthScopes()...)}
	if !hasCredentialsFile() {
		instance := instanceTokens{metadata: p.metadata, timeout: p.authTimeout}
		options = append(options, option.WithTokenSource(oauth2.ReuseTokenSourceWithExpiry(nil, instance, time.Minute)))
	}
	// A token request ignores the deadline of the API call that needs the token, so it has its own.
	ctx = context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: tokens, Timeout: p.authTimeout})
	client, _, err := httptransport.NewClient(ctx, options...)
	if err != nil {
		return nil, err
	}
	if transport, ok := client.Transport.(*oauth2.Transport); ok {
		tokens.source = transport.Source
		transport.Source = tokens
	}
	return client, nil
}

// hasCredentialsFile reports whether the environment names a credentials file, or gcloud has written one.
func hasCredentialsFile() bool {
	if os.Getenv("GOOGLE_APPLICATION_CREDENTIALS") != "" {
		return true
	}
	home := os.Getenv("HOME")
	if current, err := user.Current(); home == "" && err == nil {
		home = current.HomeDir
	}
	_, err := os.ReadFile(filepath.Join(home, ".config", "gcloud", "application_default_credentials.json"))
	return err == nil
}

// tokenSource gives the errors of another token source a [pluginsdk.ErrorKind]. Google's libraries turn most of those
// errors into plain text, so it is also the transport of their token requests, and sees how the last one ended.
type tokenSource struct {
	source oauth2.TokenSource
	// refreshing merges concurrent calls, which would otherwise wait for an endpoint that hangs one after the other.
	refreshing singleflight.Group
	// transient is true if the current refresh has made a request, and its last request was not refused.
	transient atomic.Bool
}

func (s *tokenSource) Token() (*oauth2.Token, error) {
	token, err, _ := s.refreshing.Do("", func() (any, error) {
		s.transient.Store(false)
		token, err := s.source.Token()
		if err == nil || pluginsdk.KindOf(err) != "" {
			return token, err
		}
		kind := pluginsdk.PermissionDenied
		if s.transient.Load() {
			kind = pluginsdk.Unavailable
		}
		return token, pluginsdk.Errorf(kind, "getting a token with the credentials file: %w", err)
	})
	return token.(*oauth2.Token), err
}

func (s *tokenSource) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(request)
	s.transient.Store(err != nil || !isRefusal(response.StatusCode))
	return response, err
}

// isRefusal reports whether a token endpoint's status means that it will not give these credentials a token.
func isRefusal(status int) bool {
	return status >= http.StatusBadRequest && status < http.StatusInternalServerError &&
		status != http.StatusRequestTimeout && status != http.StatusTooManyRequests
}

// instanceTokens gets tokens from the metadata server. It remembers no failure.
type instanceTokens struct {
	metadata *metadata.Client
	timeout  time.Duration
}

func (s instanceTokens) Token() (*oauth2.Token, error) {
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout)
	defer cancel()
	query := url.Values{"scopes": {strings.Join(compute.DefaultAuthScopes(), ",")}}
	body, err := s.metadata.GetWithContext(ctx, "instance/service-accounts/default/token?"+query.Encode())
	if err != nil {
		kind := pluginsdk.Unavailable
		_, noServiceAccount := errors.AsType[metadata.NotDefinedError](err)
		if response, ok := errors.AsType[*metadata.Error](err); noServiceAccount || ok && isRefusal(response.Code) {
			kind = pluginsdk.PermissionDenied
		}
		return nil, pluginsdk.Errorf(kind, "no Google Cloud credentials: GOOGLE_APPLICATION_CREDENTIALS is not set, "+
			"and getting a token from the metadata server failed: %w", err)
	}
	var token oauth2.Token
	if json.Unmarshal([]byte(body), &token) != nil || token.AccessToken == "" {
		return nil, pluginsdk.Errorf(pluginsdk.Unavailable, "the metadata server's response contains no token")
	}
	token.Expiry = time.Now().Add(time.Duration(token.ExpiresIn) * time.Second)
	return &token, nil
}
