package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// newCredential returns the credential that the CSI driver would choose from azure.json, or else the default chain.
func newCredential(s settings, options azcore.ClientOptions) (azcore.TokenCredential, error) {
	// Workload identity sets this, and so does a private cloud, where Microsoft's list of authorities is out of reach.
	authority := os.Getenv("AZURE_AUTHORITY_HOST")
	options.Cloud.ActiveDirectoryAuthorityHost = cmp.Or(authority, options.Cloud.ActiveDirectoryAuthorityHost)
	noDiscovery := authority != ""

	var credential azcore.TokenCredential
	var key string
	var err error
	switch file := s.file; {
	case file.UseWorkloadIdentity, s.ConfigFile != "" && os.Getenv("AZURE_FEDERATED_TOKEN_FILE") != "":
		key = "useFederatedWorkloadIdentityExtension"
		credential, err = azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{
			ClientOptions:            options,
			DisableInstanceDiscovery: noDiscovery,
			ClientID:                 cmp.Or(os.Getenv("AZURE_CLIENT_ID"), file.ClientID),
			TenantID:                 cmp.Or(os.Getenv("AZURE_TENANT_ID"), file.TenantID),
			TokenFilePath:            cmp.Or(os.Getenv("AZURE_FEDERATED_TOKEN_FILE"), file.FederatedTokenFile),
		})
	case file.UseManagedIdentity:
		key = "userAssignedIdentityID"
		credential, err = azidentity.NewManagedIdentityCredential(&azidentity.ManagedIdentityCredentialOptions{
			ClientOptions: options,
			ID:            managedIdentity(file.ManagedIdentityID),
		})
	case file.ClientSecret == "" && file.CertificatePath == "":
		return azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{
			ClientOptions:            options,
			DisableInstanceDiscovery: noDiscovery,
		})
	case file.ClientID == "":
		key, err = "aadClientId", errors.New("it is missing")
	case file.TenantID == "":
		key, err = "tenantId", errors.New("it is missing")
	case file.ClientSecret != "":
		key = "tenantId"
		credential, err = azidentity.NewClientSecretCredential(file.TenantID, file.ClientID, file.ClientSecret,
			&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: noDiscovery})
	default:
		key = "aadClientCertPath"
		credential, err = newCertificateCredential(file, &azidentity.ClientCertificateCredentialOptions{
			ClientOptions:            options,
			DisableInstanceDiscovery: noDiscovery,
		})
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %s: %w", s.ConfigFile, key, err)
	}
	return credential, nil
}

// managedIdentity takes a client ID or a resource ID. With neither, it stands for the system-assigned identity.
func managedIdentity(id string) azidentity.ManagedIDKind {
	switch {
	case id == "":
		return nil
	case strings.HasPrefix(id, "/"):
		return azidentity.ResourceID(id)
	}
	return azidentity.ClientID(id)
}

func newCertificateCredential(
	file azureJSON, options *azidentity.ClientCertificateCredentialOptions,
) (azcore.TokenCredential, error) {
	content, err := os.ReadFile(file.CertificatePath)
	if err != nil {
		return nil, err
	}
	certificates, key, err := azidentity.ParseCertificates(content, []byte(file.CertificatePassword))
	if err != nil {
		return nil, err
	}
	return azidentity.NewClientCertificateCredential(file.TenantID, file.ClientID, certificates, key, options)
}

// classifiedCredential gives the errors of another credential a [pluginsdk.ErrorKind].
type classifiedCredential struct{ azcore.TokenCredential }

func (c classifiedCredential) GetToken(
	ctx context.Context, options policy.TokenRequestOptions,
) (azcore.AccessToken, error) {
	token, err := c.TokenCredential.GetToken(ctx, options)
	if err == nil {
		return token, nil
	}
	// The default chain cannot tell a missing identity from an endpoint that is still starting.
	status, header := http.StatusServiceUnavailable, http.Header{}
	if failure, ok := errors.AsType[*azidentity.AuthenticationFailedError](err); ok && failure.RawResponse != nil {
		status, header = failure.RawResponse.StatusCode, failure.RawResponse.Header
	}
	if status < http.StatusInternalServerError && status != http.StatusTooManyRequests {
		status = http.StatusUnauthorized
	}
	// The message spreads over many lines, with rules between them.
	words := strings.Fields(strings.ReplaceAll(err.Error(), "----", ""))
	return token, pluginsdk.HTTPErrorf(status, header, "no Azure token: %s", strings.Join(words, " "))
}
