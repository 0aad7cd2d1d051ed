package openstack

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

// These are like the files that Horizon and the driver's chart give. KEYSTONE stands for the URL.
const (
	horizonFile = `# This is a clouds.yaml file.
cache: {expiration_time: 3600}
clouds:
  shop:
    auth:
      auth_url: KEYSTONE
      username: "deploy"
      password: 's3cret "with" #odd;characters'  # Added by hand.
      project_id: 0123456789abcdef
      project_name: "shop"
      user_domain_name: "Default"
      user_domain_id: default
    region_name: "RegionOne"
    interface: "public"
    identity_api_version: 3
    floating_ip_source: None
  other: {profile: elsewhere, identity_api_version: 3}
`
	driverFile = `; Written by the installer.
[Global]
auth-url = "KEYSTONE"
application-credential-id=0123456789abcdef
application-credential-secret = "s3cret \"with\" #odd;characters" # rotated
region = RegionOne
os-endpoint-type = internal

[LoadBalancer]
enabled = true
[LoadBalancerClass "public"]
floating-network-id = 1

[BlockStorage]
bs-version = v3
ignore-volume-az = false
`
)

// configureWith writes a file, and gives its path as the setting of that name.
func configureWith(t *testing.T, setting, content, keystone string) (p *Provider, path string, err error) {
	path = h.WriteFile(t, "credentials", strings.ReplaceAll(content, "KEYSTONE", keystone))
	cloud := map[string]string{"cloudsFile": "shop"}[setting]
	p, err = configure(t, `{%q: %q, "cloud": %q}`, setting, path, cloud)
	return p, path, err
}

func TestRealFilesWork(t *testing.T) {
	_, cloud := newProvider(t)
	proxy := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(h.Must(url.Parse(cloud.URL))(t)))
	defer proxy.Close()
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw})
	ca := "ca-file = " + h.WriteFile(t, "ca.pem", string(certificate))
	withTLS := strings.Replace(driverFile, "KEYSTONE", proxy.URL+"/v3", 1)
	cloudsFile := h.WriteFile(t, "clouds.yaml", strings.Replace(horizonFile, "KEYSTONE", cloud.Keystone.URL, 1))
	for name, c := range map[string]struct{ setting, content, want string }{
		"clouds.yaml":      {"cloudsFile", horizonFile, "RegionOne nova"},
		"cloud.conf":       {"configFile", driverFile, "RegionOne nova"},
		"ignore-volume-az": {"configFile", strings.Replace(driverFile, "false", "yes", 1), "RegionOne"},
		"a named section":  {"configFile", strings.Replace(driverFile, "Global", `Global "eu"`, 1), "RegionOne nova"},
		"an unknown CA":    {"configFile", withTLS, "unavailable"},
		"ca-file":          {"configFile", strings.Replace(withTLS, "region", ca+"\nregion", 1), "RegionOne nova"},
		"use-clouds": {
			"configFile", "[Global]\nuse-clouds = true\ncloud = shop\nclouds-file = " + cloudsFile, "RegionOne nova",
		},
		"a profile that is not there": {
			"cloudsFile", strings.Replace(horizonFile, "floating_ip_source", "profile", 1), "RegionOne nova",
		},
		"default_domain": {
			"cloudsFile",
			strings.NewReplacer("user_domain_name", "x", "user_domain_id", "default_domain").Replace(horizonFile),
			"RegionOne nova",
		},
		"a wrong secret": {"configFile", strings.Replace(driverFile, "odd", "old", 1), "permission_denied"},
	} {
		for _, content := range []string{c.content, "\ufeff" + strings.ReplaceAll(c.content, "\n", "\r\n")} {
			p, _, err := configureWith(t, c.setting, content, cloud.Keystone.URL)
			h.Check(t, err)
			got, err := lookUp(t, p, h.CinderVolumeID(0))
			if got != c.want || strings.Contains(fmt.Sprint(err), "s3cret") {
				t.Errorf("%s: got %q (%v), want %q", name, got, err, c.want)
			}
		}
	}
}

func TestTheAuthMayBeInSecureYAML(t *testing.T) {
	_, cloud := newProvider(t)
	secure := strings.Replace(horizonFile, "KEYSTONE", cloud.Keystone.URL, 1)
	path := filepath.Join(filepath.Dir(h.WriteFile(t, "secure.yaml", secure)), "clouds.yaml")
	h.Check(t, os.WriteFile(path, []byte("clouds: {shop: {region_name: RegionOne}}"), 0o600))
	wantLookup(t, h.Must(configure(t, `{"cloudsFile": %q}`, path))(t), h.CinderVolumeID(0), "RegionOne nova")
}

func TestTheDomainsOfTheUserAndTheProjectWinOverTheGeneralOne(t *testing.T) {
	for setting, content := range map[string]string{
		"configFile": "[Global]\nauth-url=KEYSTONE\nusername=a\npassword=b\ntenant-name=c\n" +
			"domain-id=general\nuser-domain-name=people\ntenant-domain-name=projects",
		"cloudsFile": "clouds: {shop: {auth: {auth_url: 'KEYSTONE', username: a, password: b, project_name: c, " +
			"domain_id: general, user_domain_name: people, project_domain_name: projects}}}",
	} {
		p, _, err := configureWith(t, setting, content, "http://127.0.0.1:1")
		h.Check(t, err)
		auth := p.account.auth
		if auth.DomainID+auth.DomainName != "people" || auth.Scope.DomainID+auth.Scope.DomainName != "projects" {
			t.Errorf("%s: got the user's domain %s%s, and %+v", setting, auth.DomainID, auth.DomainName, auth.Scope)
		}
	}
}

func TestTheDomainOfTheUserMayBeInSecureYAML(t *testing.T) {
	secure := "clouds: {shop: {auth: {username: a, password: b, user_domain_name: people}}}"
	path := filepath.Join(filepath.Dir(h.WriteFile(t, "secure.yaml", secure)), "clouds.yaml")
	for _, general := range []string{"domain_id", "default_domain"} {
		content := "clouds: {shop: {auth: {auth_url: 'http://127.0.0.1:1', project_id: c, " + general + ": general}}}"
		h.Check(t, os.WriteFile(path, []byte(content), 0o600))
		auth := h.Must(configure(t, `{"cloudsFile": %q}`, path))(t).account.auth
		if auth.DomainID+auth.DomainName != "people" {
			t.Errorf("with %s, got the user's domain %s%s", general, auth.DomainID, auth.DomainName)
		}
	}
}

func TestACloudConfWinsOverTheCloudsYAMLThatItUses(t *testing.T) {
	cloudsFile := h.WriteFile(t, "clouds.yaml", strings.Replace(horizonFile, "KEYSTONE", "http://127.0.0.1:1", 1))
	content := "[Global]\nuse-clouds=true\ncloud=shop\ntenant-id=bank\npassword=new\nclouds-file=" + cloudsFile
	p, _, err := configureWith(t, "configFile", content, "")
	h.Check(t, err)
	if auth := p.account.auth; auth.Scope.ProjectID != "bank" || auth.Password != "new" || auth.Username != "deploy" {
		t.Errorf("got the project %s and the user %s", auth.Scope.ProjectID, auth.Username)
	}
}

func TestTheVariablesOfAnOpenRCFile(t *testing.T) {
	_, cloud := newProvider(t)
	for name, value := range map[string]string{
		"OS_AUTH_URL":          cloud.Keystone.URL,
		"OS_USERNAME":          "deploy",
		"OS_PASSWORD":          sim.KeystoneSecret,
		"OS_USER_DOMAIN_NAME":  "people",
		"OS_PROJECT_NAME":      "shop",
		"OS_PROJECT_DOMAIN_ID": "projects",
		"OS_REGION_NAME":       sim.CinderRegion,
	} {
		t.Setenv(name, value)
	}
	wantLookup(t, h.Must(configure(t, ""))(t), h.CinderVolumeID(0), "RegionOne nova")
	body := cloud.Keystone.Requests()[0].Keys[0]
	if !strings.Contains(body, `"domain":{"name":"people"}`) || !strings.Contains(body, `"domain":{"id":"projects"}`) {
		t.Errorf("the request lacks a domain: %s", body)
	}
	t.Setenv("OS_PASSWORD", "")
	if _, err := configure(t, ""); !strings.Contains(fmt.Sprint(err), "OS_PASSWORD is missing") {
		t.Errorf("got %v", err)
	}
}

func TestAWrongFileNamesTheKeyAndNoSecret(t *testing.T) {
	clearEnvironment(t)
	const password, secret = `'s3cret "with" #odd;characters'`, `"s3cret \"with\" #odd;characters"`
	for _, c := range []struct{ setting, old, edited, want string }{
		{"cloudsFile", "  shop:", "  shoop:", "must be one of other, shoop"},
		{"cloudsFile", "auth:", "credentials:", "clouds.shop.auth is missing"},
		{"cloudsFile", "KEYSTONE", "keystone.example.com", "auth_url"},
		{"cloudsFile", "KEYSTONE", "http://me:s3cret@127.0.0.1:1", "auth_url"},
		{"cloudsFile", "password:", "pasword:", "password is missing"},
		{"cloudsFile", password, "*s3cret", "unknown"},
		{"cloudsFile", password, "{{s3cret}}", "invalid"},
		{"cloudsFile", password, "[s3cret]", "password"},
		{"cloudsFile", password, "'s3cret", "line"},
		{"cloudsFile", "floating_ip_source: None", "verify: s3cret", "verify"},
		{"cloudsFile", "floating_ip_source: None", "cacert: /nonexistent", "cacert"},
		{"cloudsFile", horizonFile, "s3cret", "cannot unmarshal"},
		{"configFile", "[Global]", "[Globe]", "[Global] is missing"},
		{"configFile", "auth-url", "url", "auth-url"},
		{"configFile", "application-credential-secret", "secret", "application-credential-secret is missing"},
		{"configFile", secret, `"s3cret`, "5:"},
		{"configFile", secret, `s3\cret`, "5:"},
		{"configFile", "false", "s3cret", "ignore-volume-az"},
		{"configFile", "internal", "s3cret", "os-endpoint-type"},
		{"configFile", "region", "ca-file = /nonexistent\nregion", "ca-file"},
	} {
		original := map[string]string{"cloudsFile": horizonFile, "configFile": driverFile}[c.setting]
		_, path, err := configureWith(t, c.setting, strings.Replace(original, c.old, c.edited, 1), "http://127.0.0.1:1")
		if text := fmt.Sprint(err); !strings.Contains(text, path) || !strings.Contains(text, c.want) ||
			strings.Contains(text, "s3cret") {
			t.Errorf("%s: got %v, want %q", c.edited, err, c.want)
		}
	}
}

func FuzzCredentialFiles(f *testing.F) {
	for _, seed := range []string{horizonFile, driverFile, "clouds: {shop: {auth: {}}}", "[Global]\nuse-clouds"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		for _, setting := range []string{"cloudsFile", "configFile"} {
			if p, _, err := configureWith(t, setting, content, "http://127.0.0.1:1"); err == nil &&
				p.account.auth.IdentityEndpoint == "" {
				t.Errorf("%s was accepted without a URL", setting)
			}
		}
	})
}
