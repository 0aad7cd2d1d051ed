package harness

import (
	"fmt"
	"os"

	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

// The simulated clouds' defaults.
const (
	AWSRegion         = "us-west-2"
	GCEProject        = "shop-beta"
	GCERegion         = "europe-west1"
	AzureSubscription = "00000000-0000-4000-8000-00000000000a"
	AzureGroup        = "MC_shop"

	EBSDriver    = "ebs.csi.aws.com"
	PDDriver     = "pd.csi.storage.gke.io"
	AzureDriver  = "disk.csi.azure.com"
	CinderDriver = "cinder.csi.openstack.org"
)

// Clouds are the simulators.
type Clouds struct {
	EC2    *sim.EC2
	GCE    *sim.GCE
	Azure  *sim.Azure
	Cinder *sim.Cinder
}

// StartClouds starts all the simulators.
func StartClouds(t T) *Clouds {
	return &Clouds{
		EC2:    sim.NewEC2(t),
		GCE:    sim.NewGCE(t, GCEProject, GCERegion+"-b"),
		Azure:  sim.NewAzure(t),
		Cinder: sim.NewCinder(t),
	}
}

// Env gives the cloud SDKs dummy credentials. It keeps them away from the user's credentials and from any real metadata
// service.
func (c *Clouds) Env() []string {
	return []string{
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=simulated",
		"AWS_SECRET_ACCESS_KEY=not-a-real-secret",
		"AWS_SESSION_TOKEN=",
		"AWS_PROFILE=",
		"AWS_REGION=",
		"AWS_DEFAULT_REGION=",
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"GCE_METADATA_HOST=" + c.GCE.Host(),
		"GOOGLE_APPLICATION_CREDENTIALS=",
		"HOME=/nonexistent",
		"CLOUDSDK_CONFIG=/nonexistent",
		"AZURE_TOKEN_CREDENTIALS=ManagedIdentityCredential",
		"IDENTITY_ENDPOINT=" + c.Azure.Auth.URL,
		"IDENTITY_HEADER=simulated",
		"OS_REGION_NAME=",
		"OS_INTERFACE=",
	}
}

// EBSVolumeID returns the nth volume ID.
func EBSVolumeID(n int) string { return fmt.Sprintf("vol-%017x", n) }

// PDHandle returns the CSI handle of a zonal disk.
func PDHandle(zone, name string) string {
	return "projects/" + GCEProject + "/zones/" + zone + "/disks/" + name
}

// AzureHandle returns the resource ID of a disk.
func AzureHandle(name string) string {
	return "/subscriptions/" + AzureSubscription + "/resourceGroups/" + AzureGroup +
		"/providers/Microsoft.Compute/disks/" + name
}

// CinderVolumeID returns the nth volume ID.
func CinderVolumeID(n int) string { return fmt.Sprintf("c1de0000-0000-4000-8000-%012x", n) }

// CloudsFile writes a clouds.yaml for a simulated Cinder, and returns its path.
func CloudsFile(t T, cinder *sim.Cinder) string {
	return WriteFile(t, "clouds.yaml", fmt.Sprintf(`
clouds:
  simulated:
    auth: {auth_url: %q, application_credential_id: test, application_credential_secret: %q}
    region_name: %s
`, cinder.Keystone.URL, sim.KeystoneSecret, sim.CinderRegion))
}

// AzureConfig returns the azure provider's config, in YAML's flow style.
func (c *Clouds) AzureConfig() string {
	return fmt.Sprintf("{endpoint: %q, subscription: %s}", c.Azure.URL, AzureSubscription)
}

// AddAzureAndOpenStack adds those providers to the managers that are started later. Call it before adding anything else
// to ConfigFile.
func (w *World) AddAzureAndOpenStack() {
	w.ConfigFile += fmt.Sprintf("- {name: azure, config: %s}\n- {name: openstack, config: {cloudsFile: %q}}\n",
		w.AzureConfig(), CloudsFile(w.T, w.Cinder))
}
