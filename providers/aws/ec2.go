package aws

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// maxFilterValues is EC2's limit.
const maxFilterValues = 200

type volume struct{ zone, outpostARN string }

// describe uses a filter, because with VolumeIds one missing volume fails the whole call.
func (p *Provider) describe(ctx context.Context, region string, ids []string) (map[string]volume, error) {
	if p.sdk.Credentials != nil {
		if _, err := p.sdk.Credentials.Retrieve(ctx); err != nil {
			return nil, pluginsdk.Errorf(pluginsdk.PermissionDenied, "no AWS credentials: %w", err)
		}
	}
	pages := ec2.NewDescribeVolumesPaginator(p.client, &ec2.DescribeVolumesInput{
		Filters:                 []types.Filter{{Name: aws.String("volume-id"), Values: ids}},
		IncludeManagedResources: aws.Bool(true),
		MaxResults:              aws.Int32(500),
	})
	found := make(map[string]volume, len(ids))
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx, func(o *ec2.Options) { o.Region = region })
		if err != nil {
			return nil, classify(region, err)
		}
		for _, v := range page.Volumes {
			found[aws.ToString(v.VolumeId)] = volume{zone: aws.ToString(v.AvailabilityZone), outpostARN: aws.ToString(v.OutpostArn)}
		}
	}
	return found, nil
}

// plainBodies hides a request body's WriteTo. The SDK closes the body once the answer's header is in, after which its
// WriteTo fails; if net/http gets to its last look at the body only then, it drops the connection under the answer.
type plainBodies struct{ ec2.HTTPClient }

func (c plainBodies) Do(request *http.Request) (*http.Response, error) {
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = struct{ io.ReadCloser }{request.Body}
	}
	return c.HTTPClient.Do(request)
}

func classify(region string, err error) error {
	kind, status := pluginsdk.Unavailable, 0
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		status = response.HTTPStatusCode()
	}
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		_, throttled := retry.DefaultThrottleErrorCodes[refusal.ErrorCode()]
		switch {
		case throttled, status == http.StatusTooManyRequests:
			kind = pluginsdk.Throttled
		case status == http.StatusUnauthorized, status == http.StatusForbidden, refusal.ErrorCode() == "UnauthorizedOperation", refusal.ErrorCode() == "AuthFailure":
			kind = pluginsdk.PermissionDenied
		}
		err = refusal
	}
	return pluginsdk.Errorf(kind, "ec2:DescribeVolumes in %s: %w", region, err)
}
