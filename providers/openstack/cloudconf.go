package openstack

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"gopkg.in/gcfg.v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// cloudConf has the keys that we use of the file that the Cinder CSI driver reads.
type cloudConf struct {
	// Global has [Global] under the empty name, and each [Global "NAME"].
	Global       map[string]*globalSection
	BlockStorage struct {
		IgnoreVolumeAZ bool `gcfg:"ignore-volume-az"`
	}
}

type globalSection struct {
	AuthURL          string `gcfg:"auth-url"`
	UserID           string `gcfg:"user-id"`
	Username         string `gcfg:"username"`
	Password         string `gcfg:"password"`
	TenantID         string `gcfg:"tenant-id"`
	TenantName       string `gcfg:"tenant-name"`
	DomainID         string `gcfg:"domain-id"`
	DomainName       string `gcfg:"domain-name"`
	TenantDomainID   string `gcfg:"tenant-domain-id"`
	TenantDomainName string `gcfg:"tenant-domain-name"`
	UserDomainID     string `gcfg:"user-domain-id"`
	UserDomainName   string `gcfg:"user-domain-name"`
	TrustID          string `gcfg:"trust-id"`
	TrusteeID        string `gcfg:"trustee-id"`
	TrusteePassword  string `gcfg:"trustee-password"`
	CredentialID     string `gcfg:"application-credential-id"`
	CredentialName   string `gcfg:"application-credential-name"`
	CredentialSecret string `gcfg:"application-credential-secret"`

	Region       string `gcfg:"region"`
	EndpointType string `gcfg:"os-endpoint-type"`
	CAFile       string `gcfg:"ca-file"`
	CertFile     string `gcfg:"cert-file"`
	KeyFile      string `gcfg:"key-file"`
	TLSInsecure  string `gcfg:"tls-insecure"`

	UseClouds  bool   `gcfg:"use-clouds"`
	CloudsFile string `gcfg:"clouds-file"`
	Cloud      string `gcfg:"cloud"`
}

// readCloudConf reads the section [Global "NAME"]. Without a name it takes [Global], or else the only one.
func readCloudConf(path, name string) (a account, err error) {
	content, err := pluginsdk.ReadConfigFile(path)
	if err != nil {
		return a, fmt.Errorf("config: configFile: %w", err)
	}
	var conf cloudConf
	if err := gcfg.FatalOnly(gcfg.ReadStringInto(&conf, string(content))); err != nil {
		return a, pluginsdk.ParseError(path, err)
	}
	names := slices.Sorted(maps.Keys(conf.Global))
	if name == "" && len(names) == 1 {
		name = names[0]
	}
	switch g := conf.Global[name]; {
	case len(names) == 0:
		err = fmt.Errorf("%s: the section [Global] is missing", path)
	case g == nil:
		err = fmt.Errorf("%s: cloud is %q, but must name a section [Global \"NAME\"]: %q", path, name, names)
	case !slices.Contains([]string{"", "public", "internal", "admin"}, strings.TrimSuffix(g.EndpointType, "URL")):
		err = fmt.Errorf("%s: os-endpoint-type must be one of public, internal, admin", path)
	case g.UseClouds:
		a, err = readCloudsYAML(cmp.Or(g.CloudsFile, os.Getenv("OS_CLIENT_CONFIG_FILE")), g.Cloud, g.overrides()...)
	default:
		a, err = accountOf(g.asCloud(), path, cloudConfKey)
	}
	a.ignoreVolumeAZ = conf.BlockStorage.IgnoreVolumeAZ
	return a, err
}

func (g *globalSection) asCloud() clouds.Cloud {
	return clouds.Cloud{
		AuthInfo: &clouds.AuthInfo{
			AuthURL:                     g.AuthURL,
			UserID:                      cmp.Or(g.TrusteeID, g.UserID),
			Username:                    g.Username,
			Password:                    cmp.Or(g.TrusteePassword, g.Password),
			ProjectID:                   g.TenantID,
			ProjectName:                 g.TenantName,
			DomainID:                    g.DomainID,
			DomainName:                  g.DomainName,
			ProjectDomainID:             g.TenantDomainID,
			ProjectDomainName:           g.TenantDomainName,
			UserDomainID:                g.UserDomainID,
			UserDomainName:              g.UserDomainName,
			TrustID:                     g.TrustID,
			ApplicationCredentialID:     g.CredentialID,
			ApplicationCredentialName:   g.CredentialName,
			ApplicationCredentialSecret: g.CredentialSecret,
		},
		RegionName:     g.Region,
		EndpointType:   g.EndpointType,
		CACertFile:     g.CAFile,
		ClientCertFile: g.CertFile,
		ClientKeyFile:  g.KeyFile,
		Verify:         new(g.TLSInsecure != "true"),
	}
}

// overrides returns what wins over the clouds.yaml that the section points to. An empty value does not.
func (g *globalSection) overrides() []clouds.ParseOption {
	return []clouds.ParseOption{
		clouds.WithIdentityEndpoint(g.AuthURL),
		clouds.WithUserID(g.UserID),
		clouds.WithUsername(g.Username),
		clouds.WithPassword(g.Password),
		clouds.WithProjectID(g.TenantID),
		clouds.WithProjectName(g.TenantName),
		clouds.WithApplicationCredentialID(g.CredentialID),
		clouds.WithApplicationCredentialName(g.CredentialName),
		clouds.WithApplicationCredentialSecret(g.CredentialSecret),
		clouds.WithRegion(g.Region),
		clouds.WithEndpointType(g.EndpointType),
		clouds.WithCACertPath(g.CAFile),
		clouds.WithClientCertPath(g.CertFile),
		clouds.WithClientKeyPath(g.KeyFile),
	}
}

// cloudConfKey spells a key of clouds.yaml as cloud.conf does.
func cloudConfKey(key string) string {
	others := map[string]string{
		"project_name":        "tenant-name",
		"project_domain_name": "tenant-domain-name",
		"cacert":              "ca-file",
		"cert":                "cert-file",
		"key":                 "key-file",
	}
	return cmp.Or(others[key], strings.ReplaceAll(key, "_", "-"))
}
