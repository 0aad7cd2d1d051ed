package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// resourceManager makes the requests to Azure Resource Manager. It is a [batch.Source] of disks.
type resourceManager struct {
	credential azcore.TokenCredential
	options    *arm.ClientOptions
	secrets    []string
	tags       *armresources.TagsClient

	mu sync.Mutex
	// disks has a client for each subscription.
	disks map[string]*armcompute.DisksClient
}

func newResourceManager(s settings, transport policy.Transporter) (*resourceManager, error) {
	environment, _ := cloudNamed(s.Cloud)
	service := environment.Services[cloud.ResourceManager]
	service.Endpoint = cmp.Or(string(s.Endpoint), service.Endpoint)
	environment.Services = map[cloud.ServiceName]cloud.ServiceConfiguration{cloud.ResourceManager: service}
	options := azcore.ClientOptions{
		Cloud:     environment,
		Transport: transport,
		// The manager already retries. The Azure SDK's own retries would add requests just when Azure is throttling.
		Retry:                           policy.RetryOptions{MaxRetries: -1},
		InsecureAllowCredentialWithHTTP: strings.HasPrefix(service.Endpoint, "http://"),
	}
	credential, err := newCredential(s, options)
	if err != nil {
		return nil, err
	}
	r := &resourceManager{
		credential: classifiedCredential{credential},
		options:    &arm.ClientOptions{ClientOptions: options, DisableRPRegistration: true},
		secrets:    []string{s.file.ClientSecret, s.file.CertificatePassword},
		disks:      map[string]*armcompute.DisksClient{},
	}
	r.tags, err = armresources.NewTagsClient(s.Subscription, r.credential, r.options)
	return r, err
}

func (r *resourceManager) disksClient(subscription string) (client *armcompute.DisksClient, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.disks[subscription] == nil {
		r.disks[subscription], err = armcompute.NewDisksClient(subscription, r.credential, r.options)
	}
	return r.disks[subscription], err
}

// Get implements [batch.Source].
func (r *resourceManager) Get(ctx context.Context, _, id string) (disk, error) {
	ref := matchHandle(handlePattern, id)
	client, err := r.disksClient(ref.subscription)
	if err != nil {
		return disk{}, err
	}
	response, err := client.Get(ctx, ref.group, ref.name, nil)
	if err != nil {
		return disk{}, r.classify("Microsoft.Compute/disks/read of "+ref.group+"/"+ref.name, err)
	}
	return newDisk(&response.Disk), nil
}

// List implements [batch.Source]. A page token is the link to that page.
func (r *resourceManager) List(ctx context.Context, scope, pageToken string) (map[string]disk, string, error) {
	subscription, group, _ := strings.Cut(scope, "/")
	client, err := r.disksClient(subscription)
	if err != nil {
		return nil, "", err
	}
	var page armcompute.DiskList
	if group == "" {
		var response armcompute.DisksClientListResponse
		response, err = fetchPage(ctx, client.NewListPager(nil), pageToken)
		page = response.DiskList
	} else {
		var response armcompute.DisksClientListByResourceGroupResponse
		response, err = fetchPage(ctx, client.NewListByResourceGroupPager(group, nil), pageToken)
		page = response.DiskList
	}
	if err != nil {
		return nil, "", r.classify("Microsoft.Compute/disks/read in "+scope, err)
	}
	disks := make(map[string]disk, len(page.Value))
	for _, item := range page.Value {
		d := newDisk(item)
		disks[d.ID] = d
	}
	return disks, valueOf(page.NextLink), nil
}

// fetchPage returns the page at a link, or the first. A pager cannot start at a link, so it is given an empty first
// page that points there.
func fetchPage[Page any](ctx context.Context, pager *runtime.Pager[Page], link string) (page Page, err error) {
	if link != "" {
		first, _ := json.Marshal(map[string]string{"nextLink": link}) // Strings always encode.
		if err := pager.UnmarshalJSON(first); err != nil {
			return page, err
		}
		if _, err := pager.NextPage(ctx); err != nil {
			return page, err
		}
	}
	return pager.NextPage(ctx)
}

// patchTags merges tags into a disk's, or deletes them. It never replaces them all, as a disk has no etag.
func (r *resourceManager) patchTags(
	ctx context.Context, ref diskRef, operation armresources.TagsPatchOperation, tags map[string]string,
) error {
	patch := armresources.TagsPatchResource{Operation: &operation, Properties: &armresources.Tags{}}
	patch.Properties.Tags = map[string]*string{}
	for key, value := range tags {
		patch.Properties.Tags[key] = &value
	}
	poller, err := r.tags.BeginUpdateAtScope(ctx, strings.TrimPrefix(ref.path(), "/"), patch, nil)
	if err == nil {
		_, err = poller.PollUntilDone(ctx, &runtime.PollUntilDoneOptions{Frequency: time.Second})
	}
	if err != nil {
		return r.classify("Microsoft.Resources/tags/write of "+ref.group+"/"+ref.name, err)
	}
	return nil
}

// classify gives the error of a request its [pluginsdk.ErrorKind].
func (r *resourceManager) classify(call string, err error) error {
	failure, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		// A failure to get a token already has a kind.
		err = pluginsdk.Errorf(cmp.Or(pluginsdk.KindOf(err), pluginsdk.Unavailable), "%s: %w", call, err)
		return pluginsdk.Redact(err, r.secrets...)
	}
	var body struct{ Error struct{ Message string } }
	_ = runtime.UnmarshalAsJSON(failure.RawResponse, &body) // Without a message, the code must do.
	message := fmt.Sprintf("%s: %d %s %s", call, failure.StatusCode, failure.ErrorCode, body.Error.Message)
	missingCodes := []string{"NotFound", "ResourceNotFound", "ResourceGroupNotFound"}
	switch {
	case failure.ErrorCode == "RequestDisallowedByPolicy": // It is about these tags, and not about our permissions.
		return errors.New(message)
	case failure.StatusCode == http.StatusNotFound && !slices.Contains(missingCodes, failure.ErrorCode):
		// The endpoint or the tenant is wrong, and the disk may well exist.
		return pluginsdk.Errorf(pluginsdk.Unavailable, "%s", message)
	}
	return pluginsdk.HTTPErrorf(failure.StatusCode, failure.RawResponse.Header, "%s", message)
}
