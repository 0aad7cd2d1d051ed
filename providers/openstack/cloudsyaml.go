package openstack

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"sigs.k8s.io/yaml"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// cloudsFile is read before gophercloud reads the same content, whose errors name no key, and which panics if a cloud
// has no auth.
type cloudsFile struct {
	Clouds map[string]struct {
		Auth   *clouds.AuthInfo `json:"auth"`
		Verify *bool            `json:"verify"`
	} `json:"clouds"`

	content []byte
}

func readCloudsFile(path string) (file cloudsFile, err error) {
	if file.content, err = pluginsdk.ReadConfigFile(path); err != nil {
		return file, err
	}
	if err := yaml.Unmarshal(file.content, &file); err != nil {
		return file, pluginsdk.ParseError(path, err)
	}
	return file, nil
}

// readOptionalCloudsFile returns an empty file in place of one that does not exist.
func readOptionalCloudsFile(path string) (cloudsFile, error) {
	file, err := readCloudsFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return cloudsFile{content: []byte("{}")}, nil
	}
	return file, err
}

// readCloudsYAML takes a file's only cloud if there is no name. Without a path it looks in the usual places.
func readCloudsYAML(path, name string, options ...clouds.ParseOption) (account, error) {
	path = cmp.Or(path, findCloudsYAML())
	file, err := readCloudsFile(path)
	secure, secureErr := readOptionalCloudsFile(filepath.Join(filepath.Dir(path), "secure.yaml"))
	profiles, profilesErr := readOptionalCloudsFile(filepath.Join(filepath.Dir(path), "clouds-public.yaml"))
	if err := cmp.Or(err, secureErr, profilesErr); err != nil {
		return account{}, err
	}
	names := slices.Sorted(maps.Keys(file.Clouds))
	if name == "" && len(names) == 1 {
		name = names[0]
	}
	auth := mergeAuth(file.Clouds[name].Auth, secure.Clouds[name].Auth)
	switch {
	case len(names) == 0:
		return account{}, fmt.Errorf("%s: clouds is missing", path)
	case !slices.Contains(names, name):
		return account{}, fmt.Errorf("%s: cloud is %q, but must be one of %s", path, name, strings.Join(names, ", "))
	case auth == nil:
		return account{}, fmt.Errorf("%s: clouds.%s.auth is missing", path, name)
	}
	if cmp.Or(auth.DomainID, auth.DomainName, auth.UserDomainID, auth.UserDomainName) == "" {
		options = append(options, clouds.WithDomainID(auth.DefaultDomain))
	}
	options = append(options,
		clouds.WithCloudName(name),
		clouds.WithCloudsYAML(bytes.NewReader(file.content)),
		clouds.WithSecureYAML(bytes.NewReader(secure.content)),
		clouds.WithCloudsPublicYAML(bytes.NewReader(profiles.content)),
	)
	source := fmt.Sprintf("%s: clouds.%s", path, name)
	return newAccount(source, func(key string) string { return key }, auth, options...)
}

// mergeAuth lays each key of secure over base, as gophercloud does. Either may be nil.
func mergeAuth(base, secure *clouds.AuthInfo) *clouds.AuthInfo {
	if base == nil || secure == nil {
		return cmp.Or(base, secure)
	}
	merged := *base
	keys, _ := json.Marshal(secure) // It has only strings and a bool, and leaves out those that are not set.
	_ = json.Unmarshal(keys, &merged)
	return &merged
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
