// Package aws lists and tags EBS volumes, and looks up their zones and region. It depends on the EC2 API and the plugin
// SDK, and must not know about the manager.
package aws

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/sync/singleflight"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/batch"
)

const (
	ebsDriver      = "ebs.csi.aws.com"
	autoModeDriver = "ebs.csi.eks.amazonaws.com"
	outpostLabel   = "topology.ebs.csi.aws.com/outpost-id"
)

var regionPattern = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-[0-9]+$`)

// Info describes the provider.
func Info() pluginsdk.Info {
	return pluginsdk.Info{
		Name: "aws",
		Claims: pluginsdk.Claims{
			CSIDrivers:    []string{ebsDriver, autoModeDriver},
			InTreeSources: []string{"awsElasticBlockStore"},
		},
	}
}

// Provider is a PVLabeler, a VolumeLister and a VolumeTagger. Its zero value is ready to be configured.
type Provider struct {
	awsConfig aws.Config
	client    *ec2.Client
	// Tags are read apart from zones, so that their backlog or their backoff delays no zone.
	volumes, tagReads *batch.Batcher[volumesByID]
	tagWrites         *batch.Batcher[struct{}]
	// timeout replaces requestTimeout in tests.
	timeout time.Duration

	// account is nil until the region is known.
	account       atomic.Pointer[account]
	findingRegion singleflight.Group
}

// Configure implements [pluginsdk.Configurer].
func (p *Provider) Configure(ctx context.Context, config pluginsdk.Config) error {
	var settings struct {
		Regions  []string           `json:"regions"`
		Endpoint pluginsdk.Endpoint `json:"endpoint"`
	}
	if err := config.Decode(&settings); err != nil {
		return err
	}
	var regions []string
	for _, region := range settings.Regions {
		if !regionPattern.MatchString(region) {
			return fmt.Errorf("config: regions: %q is not a valid region name, such as us-east-1", region)
		}
		if !slices.Contains(regions, region) {
			regions = append(regions, region)
		}
	}
	var defaultRegion string
	if len(regions) > 0 {
		defaultRegion = regions[0]
	}
	awsConfig, err := p.loadSDKConfig(ctx, defaultRegion)
	if err != nil {
		return err
	}
	p.awsConfig = awsConfig
	if len(regions) == 0 && awsConfig.Region != "" {
		regions = []string{awsConfig.Region}
	}
	if len(regions) > 0 {
		p.account.Store(&account{regions: regions, credentials: awsConfig.Credentials})
	} else if strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		return errNoRegion
	}
	p.client = ec2.NewFromConfig(p.awsConfig, func(o *ec2.Options) {
		// The batcher and the manager already retry. The AWS SDK's own retries would raise the request rate just when
		// EC2 is throttling.
		o.Retryer = aws.NopRetryer{}
		o.HTTPClient = plainBodyClient{o.HTTPClient}
		if settings.Endpoint != "" {
			o.BaseEndpoint = aws.String(string(settings.Endpoint))
		}
	})
	// EC2 limits the whole account with one token bucket, which holds 100 requests and refills at 20 a second. The
	// batcher's defaults use 40% of both the burst and the rate, and the tags get another 20%.
	p.volumes = batch.New(batch.Options{MaxKeys: maxFilterValues}, p.describeVolumes)
	p.tagReads = batch.New(batch.Options{MaxKeys: maxFilterValues, RequestsPerSecond: 4, Burst: 20}, p.describeVolumes)
	p.tagWrites = p.newTagWriter()
	return nil
}

// GetLabelsForVolume implements [pluginsdk.PVLabeler].
func (p *Provider) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	id, err := volumeID(pv)
	if id == "" {
		return nil, err
	}
	found, region, err := p.findVolume(ctx, p.volumes, id)
	if err != nil {
		return nil, err
	}
	zones, err := zonesOf(found)
	if err != nil {
		return nil, pluginsdk.Errorf(pluginsdk.Unavailable, "the zones of volume %s are uncertain: %w", id, err)
	}
	labels := map[string]string{v1.LabelTopologyZone: strings.Join(zones, "__"), v1.LabelTopologyRegion: region}
	_, outpostID, onOutpost := strings.Cut(aws.ToString(found.OutpostArn), "outpost/")
	if onOutpost && pluginsdk.SourceOf(pv).CSIDriver != autoModeDriver {
		labels[outpostLabel] = outpostID
	}
	return labels, nil
}

// findVolume looks in each region in turn.
func (p *Provider) findVolume(
	ctx context.Context, reads *batch.Batcher[volumesByID], id string,
) (found *types.Volume, region string, err error) {
	account, err := p.loadAccount(ctx)
	if err != nil {
		return nil, "", err
	}
	// Volume IDs are unique, so an error in one region matters only if no other region has the volume.
	var firstErr error
	for _, region := range account.regions {
		volumes, err := reads.Do(ctx, region, id)
		if found, ok := volumes[id]; ok {
			return found, region, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	if firstErr != nil {
		return nil, "", firstErr
	}
	return nil, "", pluginsdk.Errorf(pluginsdk.NotFound,
		"volume %s was not found in %s", id, strings.Join(account.regions, " or "))
}
