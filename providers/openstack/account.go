package openstack

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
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

// readCloudsYAML takes a file's only cloud if there is no name. Without a path it looks in the usual places.
func readCloudsYAML(path, name string, options ...clouds.ParseOption) (account, error) {
	path = cmp.Or(path, findCloudsYAML())
	content, err := pluginsdk.ReadConfigFile(path)
	if err != nil {
		return account{}, fmt.Errorf("reading clouds.yaml: %w", err)
	}
	// This first reading is for the errors: that of gophercloud names no key, and panics if there is no auth.
	var file struct {
		Clouds map[string]struct {
			Auth   *clouds.AuthInfo `json:"auth"`
			Verify *bool            `json:"verify"`
		} `json:"clouds"`
	}
	if err := yaml.Unmarshal(content, &file); err != nil {
		return account{}, pluginsdk.ParseError(path, err)
	}
	names := slices.Sorted(maps.Keys(file.Clouds))
	if name == "" && len(names) == 1 {
		name = names[0]
	}
	switch {
	case len(names) == 0:
		return account{}, fmt.Errorf("%s: clouds is missing", path)
	case !slices.Contains(names, name):
		return account{}, fmt.Errorf("%s: cloud is %q, but must be one of %s", path, name, strings.Join(names, ", "))
	case file.Clouds[name].Auth == nil:
		return account{}, fmt.Errorf("%s: clouds.%s.auth is missing", path, name)
	}
	keyOf := func(key string) string { return key }
	options = append(options, clouds.WithLocations(path), clouds.WithCloudName(name))
	return newAccount(fmt.Sprintf("%s: clouds.%s", path, name), keyOf, options...)
}

func findCloudsYAML() string {
	userConfig := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), os.Getenv("HOME")+"/.config")
	for _, path := range []string{"clouds.yaml", userConfig + "/openstack/clouds.yaml"} {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return "/etc/openstack/clouds.yaml"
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
	return newAccount(source, keyOf,
		clouds.WithCloudsYAML(bytes.NewReader(content)),
		clouds.WithCloudName("only"),
		clouds.WithRegion(cloud.RegionName),
		clouds.WithEndpointType(cloud.EndpointType),
	)
}

// newAccount parses a cloud, and checks it. Its errors begin with source, and keyOf spells a key of clouds.yaml as that
// source does.
func newAccount(source string, keyOf func(string) string, options ...clouds.ParseOption) (a account, err error) {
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
		auth.Scope, auth.TenantID, auth.TenantName, auth.Password = &gophercloud.AuthScope{}, "", "", ""
	}
	// Files often give both the name and the ID of a domain or a user, and gophercloud refuses that.
	preferID(auth.DomainID, &auth.DomainName)
	preferID(auth.UserID, &auth.Username, &auth.DomainID, &auth.DomainName)
	if scope := auth.Scope; scope != nil && scope.ProjectName != "" {
		preferID(scope.DomainID, &scope.DomainName)
		if scope.DomainID+scope.DomainName == "" {
			scope.DomainID, scope.DomainName = auth.DomainID, auth.DomainName
		}
	}

	var key, problem string
	switch endpoint, err := url.Parse(auth.IdentityEndpoint); {
	case err != nil || endpoint.Host == "" || endpoint.User != nil || !strings.HasPrefix(endpoint.Scheme, "http"):
		key, problem = "auth_url", "must be a URL such as https://keystone.example.com:5000/v3"
	case hasApplicationCredential && auth.ApplicationCredentialSecret == "":
		key, problem = "application_credential_secret", "is missing"
	case auth.ApplicationCredentialID != "":
	case auth.Username == "" && auth.UserID == "":
		key, problem = "username", "is missing, and so is "+keyOf("application_credential_id")
	case auth.Username != "" && auth.DomainID+auth.DomainName == "":
		key, problem = "user_domain_name", "is missing"
	case hasApplicationCredential:
	case auth.Password == "":
		key, problem = "password", "is missing"
	case auth.Scope == nil || auth.Scope.ProjectID+auth.Scope.ProjectName+auth.Scope.TrustID == "":
		key, problem = "project_name", "is missing"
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
