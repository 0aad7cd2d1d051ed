package openstack

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"sigs.k8s.io/yaml"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// settings are the provider's config.
type settings struct {
	CloudsFile     string `json:"cloudsFile"`
	Cloud          string `json:"cloud"`
	ConfigFile     string `json:"configFile"`
	IgnoreVolumeAZ bool   `json:"ignoreVolumeAZ"`
}

// account says where to look for volumes, and as whom.
type account struct {
	auth           gophercloud.AuthOptions
	endpoint       gophercloud.EndpointOpts
	tls            *tls.Config
	ignoreVolumeAZ bool
}

func loadAccount(config pluginsdk.Config) (a account, err error) {
	var s settings
	if err := config.Decode(&s); err != nil {
		return a, err
	}
	cloudsFile := cmp.Or(s.CloudsFile, os.Getenv("OS_CLIENT_CONFIG_FILE"))
	cloud := cmp.Or(s.Cloud, os.Getenv("OS_CLOUD"))
	switch {
	case s.CloudsFile != "" && s.ConfigFile != "":
		err = errors.New("config: set only one of cloudsFile and configFile")
	case s.ConfigFile != "":
		a, err = readCloudConf(s.ConfigFile, s.Cloud)
	case cloudsFile != "" || cloud != "":
		a, err = readCloudsYAML(cloudsFile, cloud)
	case os.Getenv("OS_AUTH_URL") != "":
		a, err = readEnvironment()
	default:
		err = errors.New("no credentials: set cloudsFile or configFile in the provider's config, or the OS_ variables")
	}
	a.ignoreVolumeAZ = a.ignoreVolumeAZ || s.IgnoreVolumeAZ
	return a, err
}

// readEnvironment knows the variables of an openrc file. gophercloud's own reader lacks those of the user's domain.
func readEnvironment() (account, error) {
	env := func(names ...string) (value string) {
		for _, name := range names {
			value = cmp.Or(value, os.Getenv("OS_"+name))
		}
		return value
	}
	cloud := clouds.Cloud{
		AuthInfo: &clouds.AuthInfo{
			AuthURL:                     env("AUTH_URL"),
			Username:                    env("USERNAME"),
			UserID:                      env("USER_ID", "USERID"),
			Password:                    env("PASSWORD"),
			ProjectID:                   env("PROJECT_ID", "TENANT_ID"),
			ProjectName:                 env("PROJECT_NAME", "TENANT_NAME"),
			DomainID:                    env("DOMAIN_ID"),
			DomainName:                  env("DOMAIN_NAME"),
			UserDomainID:                env("USER_DOMAIN_ID"),
			UserDomainName:              env("USER_DOMAIN_NAME"),
			ProjectDomainID:             env("PROJECT_DOMAIN_ID"),
			ProjectDomainName:           env("PROJECT_DOMAIN_NAME"),
			TrustID:                     env("TRUST_ID"),
			ApplicationCredentialID:     env("APPLICATION_CREDENTIAL_ID"),
			ApplicationCredentialName:   env("APPLICATION_CREDENTIAL_NAME"),
			ApplicationCredentialSecret: env("APPLICATION_CREDENTIAL_SECRET"),
		},
		RegionName:     env("REGION_NAME"),
		EndpointType:   env("INTERFACE", "ENDPOINT_TYPE"),
		CACertFile:     env("CACERT"),
		ClientCertFile: env("CERT"),
		ClientKeyFile:  env("KEY"),
	}
	return accountOf(cloud, "the environment", func(key string) string { return "OS_" + strings.ToUpper(key) })
}

// accountOf treats settings from elsewhere as the only cloud of a clouds.yaml.
func accountOf(cloud clouds.Cloud, source string, keyOf func(string) string) (account, error) {
	content, _ := yaml.Marshal(clouds.Clouds{Clouds: map[string]clouds.Cloud{"only": cloud}}) // Its types all encode.
	return newAccount(source, keyOf, cloud.AuthInfo,
		clouds.WithCloudsYAML(bytes.NewReader(content)),
		clouds.WithCloudName("only"),
		clouds.WithRegion(cloud.RegionName),
		clouds.WithEndpointType(cloud.EndpointType),
	)
}

// newAccount parses a cloud, and checks it. Its errors begin with source, and keyOf spells a key of clouds.yaml as that
// source does. given is the cloud's auth as it was written.
func newAccount(
	source string, keyOf func(string) string, given *clouds.AuthInfo, options ...clouds.ParseOption,
) (a account, err error) {
	a.auth, a.endpoint, a.tls, err = clouds.Parse(options...)
	if err != nil && strings.Contains(err.Error(), "TLS configuration") {
		source += ": " + keyOf("cacert") + ", " + keyOf("cert") + " or " + keyOf("key")
	}
	if err != nil {
		return a, pluginsdk.ParseError(source, err)
	}
	auth := &a.auth
	auth.AllowReauth = true
	hasApplicationCredential := cmp.Or(auth.ApplicationCredentialID, auth.ApplicationCredentialName) != ""
	if hasApplicationCredential {
		// It has its own project, and Keystone refuses a request that names one.
		auth.Scope = &gophercloud.AuthScope{}
		auth.TenantID, auth.TenantName = "", ""
		auth.Password = ""
	}
	// gophercloud falls back on domain_id even if the user's or the project's own domain is given by name.
	if given.UserDomainName != "" {
		auth.DomainID = given.UserDomainID
	}
	if given.ProjectDomainName != "" && auth.Scope != nil && auth.Scope.ProjectName != "" {
		auth.Scope.DomainID = given.ProjectDomainID
	}
	// Files often give both the name and the ID of a domain or a user, and gophercloud refuses that.
	preferID(auth.DomainID, &auth.DomainName)
	if scope := auth.Scope; scope != nil && scope.ProjectName != "" {
		preferID(scope.DomainID, &scope.DomainName)
		if scope.DomainID+scope.DomainName == "" {
			scope.DomainID, scope.DomainName = auth.DomainID, auth.DomainName
		}
	}
	preferID(auth.UserID, &auth.Username, &auth.DomainID, &auth.DomainName)

	var key, problem string
	switch endpoint, err := url.Parse(auth.IdentityEndpoint); {
	case err != nil || endpoint.Host == "" || endpoint.User != nil || !strings.HasPrefix(endpoint.Scheme, "http"):
		key, problem = "auth_url", "must be a URL such as https://keystone.example.com:5000/v3"
	case hasApplicationCredential && auth.ApplicationCredentialSecret == "":
		key, problem = "application_credential_secret", "is missing"
	case auth.ApplicationCredentialID != "": // It needs no user.
	case auth.Username == "" && auth.UserID == "":
		key, problem = "username", "is missing, and so is "+keyOf("application_credential_id")
	case auth.Username != "" && auth.DomainID+auth.DomainName == "":
		key, problem = "user_domain_name", "is missing"
	case hasApplicationCredential: // It needs no password or project.
	case auth.Password == "":
		key, problem = "password", "is missing"
	case auth.Scope == nil || auth.Scope.ProjectID+auth.Scope.ProjectName+auth.Scope.TrustID == "":
		key, problem = "project_name", "is missing"
	case auth.Scope.ProjectName != "" && auth.Scope.DomainID+auth.Scope.DomainName == "":
		key, problem = "project_domain_name", "is missing"
	}
	if key != "" {
		return a, fmt.Errorf("%s: %s %s", source, keyOf(key), problem)
	}
	return a, nil
}

// preferID clears some names, if there is an ID that says the same.
func preferID(id string, names ...*string) {
	for _, name := range names {
		if id != "" {
			*name = ""
		}
	}
}
