package openstack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/config"
	"github.com/gophercloud/gophercloud/v2/pagination"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/batch"
)

const (
	// requestTimeout allows for a page of 1,000 volumes, which takes a large Cinder many seconds.
	requestTimeout = 40 * time.Second
	pageSize       = 1000
)

// cinder makes the requests to Cinder. It is a [batch.Source] of volumes, whose only scope is the account's project.
type cinder struct {
	// client signs in on first use, because Keystone may be unreachable at startup, and again when its token expires.
	client  *batch.Lazy[*gophercloud.ServiceClient]
	secrets []string
}

func newCinder(a account) *cinder {
	c := &cinder{secrets: []string{a.auth.Password, a.auth.ApplicationCredentialSecret, a.auth.TokenID}}
	c.client = batch.NewLazy(nil, func(ctx context.Context) (*gophercloud.ServiceClient, error) {
		provider, err := config.NewProviderClient(ctx, a.auth,
			config.WithHTTPClient(http.Client{Timeout: requestTimeout}), config.WithTLSConfig(a.tls))
		if err != nil {
			return nil, c.classify("signing in to Keystone", err)
		}
		client, err := openstack.NewBlockStorageV3(provider, a.endpoint)
		if err != nil {
			return nil, c.classify(fmt.Sprintf("finding the %s endpoint of Cinder in the region %q",
				a.endpoint.Availability, a.endpoint.Region), err)
		}
		return client, nil
	})
	return c
}

// Get implements [batch.Source].
func (c *cinder) Get(ctx context.Context, _, id string) (volume, error) {
	client, err := c.client.Get(ctx)
	if err != nil {
		return volume{}, err
	}
	item, err := volumes.Get(ctx, client, id).Extract()
	if err != nil {
		return volume{}, c.classify("getting the volume "+id, err)
	}
	return newVolume(item), nil
}

// List implements [batch.Source]. A page token is the ID of the last volume before that page.
func (c *cinder) List(ctx context.Context, _, pageToken string) (found map[string]volume, next string, err error) {
	client, err := c.client.Get(ctx)
	if err != nil {
		return nil, "", err
	}
	found = map[string]volume{}
	readPage := func(_ context.Context, page pagination.Page) (more bool, err error) {
		items, err := volumes.ExtractVolumes(page)
		if err != nil {
			return false, err
		}
		for i := range items {
			v := newVolume(&items[i])
			found[v.ID] = v
		}
		// The link itself is not followed: behind a proxy, it often has an address that we cannot reach.
		link, err := page.NextPageURL()
		if link != "" {
			next = items[len(items)-1].ID
		}
		return false, err
	}
	err = volumes.List(client, volumes.ListOpts{Limit: pageSize, Marker: pageToken}).EachPage(ctx, readPage)
	if err != nil {
		return nil, "", c.classify("listing the volumes", err)
	}
	return found, next, nil
}

// classify gives the error of a request its [pluginsdk.ErrorKind]. It returns nil for nil.
func (c *cinder) classify(call string, err error) error {
	// These two errors do not unwrap.
	if failure, ok := errors.AsType[*gophercloud.ErrUnableToReauthenticate](err); ok {
		call, err = "signing in to Keystone again", failure.ErrReauth
	} else if failure, ok := errors.AsType[*gophercloud.ErrErrorAfterReauthentication](err); ok {
		err = failure.ErrOriginal
	}
	response, ok := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
	switch {
	case err == nil:
		return nil
	case !ok:
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			err = urlErr.Err
		}
		err = pluginsdk.Errorf(pluginsdk.Unavailable, "%s: %w", call, err)
	default:
		// Both services wrap the message in an object that is named after the error.
		var body map[string]struct{ Message string }
		_ = json.Unmarshal(response.Body, &body) // Without a message, the status must do.
		var message string
		for _, failure := range body {
			message = failure.Message
		}
		status := response.Actual
		_, isMissingItem := body["itemNotFound"]
		switch {
		case status == http.StatusNotFound && !isMissingItem: // The URL is wrong, and the volume may well exist.
			status = http.StatusBadGateway
		case status == http.StatusRequestEntityTooLarge && response.ResponseHeader.Get("Retry-After") != "":
			status = http.StatusTooManyRequests
		}
		err = pluginsdk.HTTPErrorf(status, response.ResponseHeader, "%s: %d %s",
			call, response.Actual, cmp.Or(strings.TrimSpace(message), http.StatusText(response.Actual)))
	}
	return pluginsdk.Redact(err, c.secrets...)
}
