package azure

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"sigs.k8s.io/yaml"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// settings are the provider's config, with the defaults from azure.json.
type settings struct {
	Endpoint       pluginsdk.Endpoint `json:"endpoint"`
	Cloud          string             `json:"cloud"`
	Subscription   string             `json:"subscription"`
	ResourceGroups []string           `json:"resourceGroups"`
	ConfigFile     string             `json:"configFile"`

	file azureJSON
}

// azureJSON has the keys that we use of the file that Azure's cloud provider and CSI driver read.
type azureJSON struct {
	Cloud          string `json:"cloud"`
	TenantID       string `json:"tenantId"`
	SubscriptionID string `json:"subscriptionId"`
	ResourceGroup  string `json:"resourceGroup"`

	ClientID            string `json:"aadClientId"`
	ClientSecret        string `json:"aadClientSecret"`
	CertificatePath     string `json:"aadClientCertPath"`
	CertificatePassword string `json:"aadClientCertPassword"`
	UseManagedIdentity  bool   `json:"useManagedIdentityExtension"`
	ManagedIdentityID   string `json:"userAssignedIdentityID"`
	UseWorkloadIdentity bool   `json:"useFederatedWorkloadIdentityExtension"`
	FederatedTokenFile  string `json:"aadFederatedTokenFile"`
}

func loadSettings(config pluginsdk.Config) (s settings, err error) {
	if err := config.Decode(&s); err != nil {
		return s, err
	}
	if s.ConfigFile != "" {
		content, err := pluginsdk.ReadConfigFile(s.ConfigFile)
		if err != nil {
			return s, fmt.Errorf("config: configFile: %w", err)
		}
		// The driver reads it as YAML too.
		if err := yaml.Unmarshal(content, &s.file); err != nil {
			return s, pluginsdk.ParseError(s.ConfigFile, err)
		}
	}
	// keyOf names the place that a setting has come from.
	keyOf := func(isInConfig bool, configKey, fileKey string) string {
		if isInConfig {
			return "config: " + configKey
		}
		return s.ConfigFile + ": " + fileKey
	}

	cloudKey := keyOf(s.Cloud != "", "cloud", "cloud")
	s.Cloud = cmp.Or(s.Cloud, s.file.Cloud, "AzurePublicCloud")
	if _, isKnown := cloudNamed(s.Cloud); !isKnown {
		return s, fmt.Errorf("%s must be one of AzurePublicCloud, AzureChinaCloud, AzureUSGovernmentCloud", cloudKey)
	}

	subscriptionKey := keyOf(s.Subscription != "", "subscription", "subscriptionId")
	s.Subscription = cmp.Or(s.Subscription, s.file.SubscriptionID)
	if s.Subscription == "" {
		s.Subscription, subscriptionKey = os.Getenv("AZURE_SUBSCRIPTION_ID"), "AZURE_SUBSCRIPTION_ID"
	}
	switch {
	case s.Subscription == "" && s.ConfigFile != "":
		return s, fmt.Errorf("%s: subscriptionId is missing", s.ConfigFile)
	case s.Subscription == "":
		return s, errors.New("config: subscription or configFile must give the cluster's subscription, " +
			"as each subscription numbers the zones differently")
	case !subscriptionPattern.MatchString(s.Subscription):
		return s, fmt.Errorf("%s is not a valid subscription ID", subscriptionKey)
	}

	groupsKey := keyOf(len(s.ResourceGroups) > 0, "resourceGroups", "resourceGroup")
	if len(s.ResourceGroups) == 0 && s.file.ResourceGroup != "" {
		s.ResourceGroups = []string{s.file.ResourceGroup}
	}
	for _, group := range s.ResourceGroups {
		if !groupPattern.MatchString(group) {
			return s, fmt.Errorf("%s: %.100q is not a valid name of a resource group", groupsKey, group)
		}
	}
	return s, nil
}

// cloudNamed takes the names that azure.json may have.
func cloudNamed(name string) (_ cloud.Configuration, isKnown bool) {
	switch strings.ToLower(name) {
	case "azurepubliccloud", "azurecloud":
		return cloud.AzurePublic, true
	case "azurechinacloud":
		return cloud.AzureChina, true
	case "azureusgovernmentcloud", "azureusgovernment":
		return cloud.AzureGovernment, true
	}
	return cloud.Configuration{}, false
}
