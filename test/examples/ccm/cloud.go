package main

import (
	"context"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
)

const driver = "disk.acme.example"

// cloud stands for the vendor's existing cloud provider.
type cloud struct {
	mu   sync.Mutex
	tags map[string]map[string]string
}

func newCloud() *cloud { return &cloud{tags: map[string]map[string]string{}} }

// GetLabelsForVolume reads handles of the form ZONE/NUMBER.
func (*cloud) GetLabelsForVolume(_ context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	disk, err := diskOf(pv)
	zone, _, found := strings.Cut(disk, "/")
	switch {
	case err != nil:
		return nil, nil
	case !found:
		return nil, cloudprovider.DiskNotFound
	case zone == "busy":
		return nil, api.NewRetryError("the zone is busy", time.Minute)
	}
	return map[string]string{v1.LabelFailureDomainBetaZone: zone}, nil
}

func (*cloud) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {}
func (*cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool)                  { return nil, false }
func (*cloud) Instances() (cloudprovider.Instances, bool)                        { return nil, false }
func (*cloud) InstancesV2() (cloudprovider.InstancesV2, bool)                    { return nil, false }
func (*cloud) Zones() (cloudprovider.Zones, bool)                                { return nil, false }
func (*cloud) Clusters() (cloudprovider.Clusters, bool)                          { return nil, false }
func (*cloud) Routes() (cloudprovider.Routes, bool)                              { return nil, false }
func (*cloud) ProviderName() string                                              { return "acme" }
func (*cloud) HasClusterID() bool                                                { return true }
