package aws

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/batch"
)

const (
	// maxFilterValues is the most values that EC2 accepts in a filter.
	maxFilterValues = 200
	pageSize        = 500
)

// volumesByID is the result of one batch.
type volumesByID map[string]*types.Volume

// requestOptions returns the options that send a request to a region. It gets the credentials first, so that a failure
// to get them is not reported as one of EC2.
func (p *Provider) requestOptions(ctx context.Context, region string) (func(*ec2.Options), error) {
	account, err := p.loadAccount(ctx)
	if err != nil {
		return nil, err
	}
	if account.credentials != nil {
		if _, err := account.credentials.Retrieve(ctx); err != nil {
			return nil, pluginsdk.Errorf(credentialsErrorKind(err), "no AWS credentials: %w", err)
		}
	}
	return func(o *ec2.Options) {
		o.Region = region
		o.Credentials = account.credentials
	}, nil
}

// describeVolumes returns the volumes that exist in a region, by ID. It uses a filter rather than VolumeIds, with
// which one missing volume would fail the whole call.
func (p *Provider) describeVolumes(ctx context.Context, region string, ids []string) (volumesByID, error) {
	inRegion, err := p.requestOptions(ctx, region)
	if err != nil {
		return nil, err
	}
	pages := ec2.NewDescribeVolumesPaginator(p.client, &ec2.DescribeVolumesInput{
		Filters:                 []types.Filter{{Name: aws.String("volume-id"), Values: ids}},
		IncludeManagedResources: aws.Bool(true),
		MaxResults:              aws.Int32(pageSize),
	})
	found := make(volumesByID, len(ids))
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx, inRegion)
		if err != nil {
			return nil, classifyError("DescribeVolumes", region, err)
		}
		for _, v := range page.Volumes {
			found[aws.ToString(v.VolumeId)] = &v
		}
	}
	return found, nil
}

// plainBodyClient hides the WriteTo method of request bodies from net/http. The AWS SDK closes a request's body as
// soon as the response headers arrive, and WriteTo fails from then on. If net/http makes its final read of the body
// after that, it closes the connection while the response is still being read.
type plainBodyClient struct{ ec2.HTTPClient }

func (c plainBodyClient) Do(request *http.Request) (*http.Response, error) {
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = struct{ io.ReadCloser }{request.Body}
	}
	return c.HTTPClient.Do(request)
}

// classifyError gives the error of an action its [pluginsdk.ErrorKind]. It marks a bad request with [batch.Split], so
// that one bad ID fails only its own caller.
func classifyError(action, region string, err error) error {
	status, code := statusAndCode(err)
	if apiErr, ok := errors.AsType[smithy.APIError](err); ok {
		err = apiErr
	}
	withKind := func(kind pluginsdk.ErrorKind) error {
		return pluginsdk.Errorf(kind, "ec2:%s in %s: %w", action, region, err)
	}
	// EC2 sends some of these with a 400, although no smaller request would succeed.
	deniedCodes := []string{
		"AuthFailure", "Blocked", "ExpiredToken", "InvalidClientTokenId", "OptInRequired", "PendingVerification",
		"RequestExpired", "SignatureDoesNotMatch", "UnauthorizedOperation",
	}
	switch {
	case isThrottled(status, code):
		return withKind(pluginsdk.Throttled)
	case status == http.StatusUnauthorized, status == http.StatusForbidden, slices.Contains(deniedCodes, code):
		return withKind(pluginsdk.PermissionDenied)
	case code == "TagPolicyViolation": // It is the same for every volume of the batch, and is not transient.
		return withKind("")
	case code == "InvalidVolume.NotFound":
		return batch.Split(withKind(pluginsdk.NotFound))
	case status == http.StatusBadRequest, status == http.StatusRequestEntityTooLarge:
		return batch.Split(withKind(pluginsdk.Unavailable))
	}
	return withKind(pluginsdk.Unavailable)
}

// statusAndCode returns the HTTP status and the AWS error code of an error, or zero values where it has none.
func statusAndCode(err error) (status int, code string) {
	var response interface{ HTTPStatusCode() int }
	if errors.As(err, &response) {
		status = response.HTTPStatusCode()
	}
	if apiErr, ok := errors.AsType[smithy.APIError](err); ok {
		code = apiErr.ErrorCode()
	}
	return status, code
}

func isThrottled(status int, code string) bool {
	_, throttled := retry.DefaultThrottleErrorCodes[code]
	return throttled || status == http.StatusTooManyRequests
}
