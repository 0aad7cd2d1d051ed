// Package aws says where EBS volumes are. It knows EC2 and the SDK for providers, and nothing of the manager.
package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/batch"
)

const (
	ebsDriver      = "ebs.csi.aws.com"
	autoModeDriver = "ebs.csi.eks.amazonaws.com"
	outpostLabel   = "topology.ebs.csi.aws.com/outpost-id"
)

var regionName = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-[0-9]+$`)

// Info describes the provider.
func Info() pluginsdk.Info {
	return pluginsdk.Info{
		Name:   "aws",
		Claims: pluginsdk.Claims{CSIDrivers: []string{ebsDriver, autoModeDriver}, InTreeSources: []string{"awsElasticBlockStore"}},
	}
}

// Provider is a PVLabeler. Its zero value is ready to be configured.
type Provider struct {
	sdk     aws.Config
	client  *ec2.Client
	volumes *batch.Batcher[map[string]volume]

	mu      sync.Mutex
	regions []string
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
	for _, region := range settings.Regions {
		if !regionName.MatchString(region) {
			return fmt.Errorf("config: regions: %q is no region's name, such as us-east-1", region)
		}
		if !slices.Contains(p.regions, region) {
			p.regions = append(p.regions, region)
		}
	}
	// The credential chain needs a region too, for STS.
	var options []func(*awsconfig.LoadOptions) error
	if len(p.regions) > 0 {
		options = append(options, awsconfig.WithDefaultRegion(p.regions[0]))
	}
	var err error
	if p.sdk, err = awsconfig.LoadDefaultConfig(ctx, options...); err != nil {
		return fmt.Errorf("loading the AWS SDK's configuration: %w", err)
	}
	if len(p.regions) == 0 && p.sdk.Region != "" {
		p.regions = []string{p.sdk.Region}
	}
	if len(p.regions) == 0 && strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		return errNoRegion
	}
	p.client = ec2.NewFromConfig(p.sdk, func(o *ec2.Options) {
		// The batcher and the manager retry. The SDK's own retries would raise the rate just when it is throttled.
		o.Retryer = aws.NopRetryer{}
		o.HTTPClient = plainBodies{o.HTTPClient}
		if settings.Endpoint != "" {
			o.BaseEndpoint = aws.String(string(settings.Endpoint))
		}
	})
	// The account shares one bucket of 100 requests that refills at 20 a second. The batcher's defaults take 40% of each.
	p.volumes = batch.New(batch.Options{MaxKeys: maxFilterValues}, p.describe)
	return nil
}

var errNoRegion = errors.New("no region: set regions in the provider's config, or AWS_REGION")

// regionsToAsk falls back on the instance's region. It does so here, as a slow metadata service must not fail the start.
func (p *Provider) regionsToAsk(ctx context.Context) ([]string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.regions) == 0 {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		instance, err := imds.NewFromConfig(p.sdk).GetRegion(ctx, nil)
		if err != nil {
			return nil, pluginsdk.Errorf(pluginsdk.Unavailable, "%w; the instance's metadata gave none: %w", errNoRegion, err)
		}
		p.regions = []string{instance.Region}
	}
	return p.regions, nil
}

// GetLabelsForVolume implements [pluginsdk.PVLabeler].
func (p *Provider) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	id, err := volumeID(pv)
	if id == "" {
		return nil, err
	}
	regions, err := p.regionsToAsk(ctx)
	if err != nil {
		return nil, err
	}
	// An ID belongs to one volume, so a region that fails matters only if no other has it.
	var failure error
	for _, region := range regions {
		volumes, err := p.volumes.Do(ctx, region, id)
		failure = cmp.Or(failure, err)
		found, ok := volumes[id]
		if !ok {
			continue
		}
		if found.zone == "" {
			return nil, pluginsdk.Errorf(pluginsdk.Unavailable, "EC2 gave no zone for %s", id)
		}
		labels := map[string]string{v1.LabelTopologyZone: found.zone, v1.LabelTopologyRegion: region}
		if _, outpost, ok := strings.Cut(found.outpostARN, "outpost/"); ok && pluginsdk.SourceOf(pv).CSIDriver != autoModeDriver {
			labels[outpostLabel] = outpost
		}
		return labels, nil
	}
	return nil, cmp.Or(failure, pluginsdk.Errorf(pluginsdk.NotFound, "%s is not in %s", id, strings.Join(regions, " or ")))
}
