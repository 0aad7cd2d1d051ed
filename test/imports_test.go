// Package test checks the project as a whole.
package test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

const module = "github.com/volumecontrollermanager/volume-controller-manager/"

func TestPackagesImportOnlyWhatTheDesignAllows(t *testing.T) {
	sdks := map[string]string{
		"aws":       `^github\.com/aws/`,
		"gce":       `^(cloud\.google\.com/|google\.golang\.org/api)`,
		"azure":     `^github\.com/(Azure/azure-sdk-for-go|AzureAD)/`,
		"openstack": `^github\.com/gophercloud/`,
	}
	const operationNeutral = `^/controllers/internal/(caches|reconcile|policy.*|precedence|retention|timing|lastrun)$`
	// Packages of this module are written with a leading slash.
	type rule struct{ packages, except, mustNotLink, but string }
	rules := []rule{
		{`^/`, "", `^/test/|^sigs\.k8s\.io/controller-runtime`, ""},
		{`^/config`, "", `^/`, ""},
		{`^/plugin-sdk`, "", `^/`, `^/plugin-sdk`},
		{`^/plugin-sdk`, "", `^k8s\.io/(client-go|apiserver|cloud-provider)`, ""},
		{`^/providers/`, "", `^/`, `^/plugin-sdk($|/batch|/internal)|^/providers/\w+/internal`},
		{`^/(controllers|cmd/volume-controller-manager)`, "", `^/providers`, ""},
		{`^/controllers`, `^/controllers/(manager|ccm)$`, `^/plugin-sdk/host`, ""},
		{operationNeutral, "", `^/controllers/(apis|internal/operation)`, ""},
	}
	for name, sdk := range sdks {
		rules = append(rules, rule{`^/`, `^/(providers/|cmd/volume-provider-)` + name, sdk, ""})
	}
	matches := func(pattern, name string) bool { return pattern != "" && regexp.MustCompile(pattern).MatchString(name) }
	listing := h.Run(t, nil, "go", "list", "-C", h.Path(t), "-f", `{{.ImportPath}} {{join .Deps " "}}`,
		"./cmd/...", "./config/...", "./controllers/...", "./internal/...", "./plugin-sdk/...", "./providers/...").OK(t)
	linked := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(listing, module, "/")) {
		names := strings.Fields(line)
		linked[names[0]] = names[1:]
	}
	for _, rule := range rules {
		forbidden := regexp.MustCompile(rule.mustNotLink)
		for name, deps := range linked {
			if !matches(rule.packages, name) || matches(rule.except, name) {
				continue
			}
			isForbidden := func(dep string) bool { return forbidden.MatchString(dep) && !matches(rule.but, dep) }
			if i := slices.IndexFunc(deps, isForbidden); i >= 0 {
				t.Errorf("%s links %s", name, deps[i])
			}
		}
	}
	for name, sdk := range sdks {
		if !slices.ContainsFunc(linked["/cmd/volume-provider-"+name], regexp.MustCompile(sdk).MatchString) {
			t.Errorf("%s does not find the SDK in %s, so it proves nothing", sdk, name)
		}
	}
}

// A module at two versions is compiled twice, with everything that imports it.
func TestTheControlPlaneSharesTheProductsVersions(t *testing.T) {
	required := func(dir string) map[string]string {
		versions := map[string]string{}
		goMod := h.Run(t, nil, "go", "mod", "edit", "-C", dir, "-print").OK(t)
		// A replacement comes after the requirement, and so overrides it.
		for _, match := range regexp.MustCompile(`(?m)(?:^\t|=> )(\S+) (v\S+)`).FindAllStringSubmatch(goMod, -1) {
			versions[match[1]] = match[2]
		}
		return versions
	}
	product := required(h.Path(t))
	for _, dir := range []string{"controlplane", "snapshotter"} {
		shared := 0
		for name, version := range required(h.Path(t, "test", dir)) {
			if own, ok := product[name]; ok && version != "v0.0.0" {
				if shared++; own != version {
					t.Errorf("%s is %s in the product, and %s in test/%s", name, own, version, dir)
				}
			}
		}
		if shared == 0 {
			t.Errorf("found no module in common with test/%s", dir)
		}
	}
}
