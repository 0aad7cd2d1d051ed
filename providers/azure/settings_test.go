package azure

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

const (
	secret = `Xq~8.s3cret"#`
	// nodeFile is like the azure.json on a node, of whose keys only a few are ours.
	nodeFile = `{
	"cloud": "AzurePublicCloud",
	"tenantId": "a-tenant",
	"subscriptionId": "` + h.AzureSubscription + `",
	"aadClientId": "a-client",
	"aadClientSecret": "Xq~8.s3cret\"#",
	"resourceGroup": "MC_shop_(eu)",
	"location": "westeurope",
	"cloudProviderBackoffRetries": 6,
	"useManagedIdentityExtension": false,
	"userAssignedIdentityID": null,
	"tagsMap": {"a": "b"}
}`
)

// startEntra starts the authority that gives tokens for a client secret. It echoes a wrong one.
func startEntra(t *testing.T) *httptest.Server {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		base := "https://" + r.Host + "/a-tenant"
		switch {
		case strings.HasSuffix(r.URL.Path, "/openid-configuration"):
			fmt.Fprintf(w, `{"token_endpoint": "%[1]s/token", "authorization_endpoint": "%[1]s/authorize",
				"issuer": "%[1]s/v2.0"}`, base)
		case r.PostFormValue("client_secret") == secret:
			fmt.Fprint(w, `{"access_token": "simulated-azure-token", "expires_in": 3600}`)
		default:
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error": "invalid_client", "error_description": "%s"}`, r.PostFormValue("client_secret"))
		}
	}))
	t.Cleanup(server.Close)
	t.Setenv("AZURE_AUTHORITY_HOST", server.URL)
	return server
}

func TestAzureJSON(t *testing.T) {
	cloud := startAzure(t)
	cloud.Add(sim.ManagedDisk{ID: h.AzureHandle("disk"), Location: "eastus", Zone: "1"})
	entra := startEntra(t)
	for name, c := range map[string]struct {
		content string
		want    pluginsdk.ErrorKind
	}{
		"as on a node":          {content: nodeFile},
		"saved on Windows":      {content: "\ufeff" + strings.ReplaceAll(nodeFile, "\n", "\r\n")},
		"with a comment":        {content: "# Written by the installer.\n" + nodeFile},
		"a managed identity":    {content: strings.NewReplacer("false", "true", "s3cret", "msi").Replace(nodeFile)},
		"an expired secret":     {strings.Replace(nodeFile, `Xq~8.s3cret\"#`, "s3cret", 1), pluginsdk.PermissionDenied},
		"as YAML, with no keys": {content: "subscriptionID: '" + h.AzureSubscription + "' # ours\n"},
	} {
		p := &Provider{transport: entra.Client()}
		path := h.WriteFile(t, "azure.json", c.content)
		h.Check(t, configure(t, p, map[string]any{"endpoint": cloud.URL, "configFile": path}))
		labels, err := p.GetLabelsForVolume(t.Context(), volume(h.AzureHandle("disk")))
		if pluginsdk.KindOf(err) != c.want || c.want == "" && len(labels) != 2 ||
			strings.Contains(fmt.Sprint(err), "s3cret") {
			t.Errorf("%s: got %v, %v", name, labels, err)
		}
	}
}

func TestAWrongAzureJSONNamesTheKeyAndNoSecret(t *testing.T) {
	cloud := startAzure(t)
	for _, c := range []struct{ old, edited, want string }{
		{`"AzurePublicCloud"`, `"Moon"`, "cloud must be one of"},
		{h.AzureSubscription, "", "subscriptionId is missing"},
		{h.AzureSubscription, "a/b", "subscriptionId is not a valid"},
		{`"a-tenant"`, `""`, "tenantId"},
		{`"a-tenant"`, `"a tenant"`, "tenantId"},
		{`"a-client"`, "null", "aadClientId"},
		{"MC_shop_(eu)", "a/b", "resourceGroup"},
		{"false", `"s3cret"`, "useManagedIdentityExtension"},
		{`"Xq~8.s3cret\"#"`, `["s3cret"]`, "aadClientSecret"},
		{`"Xq~8.s3cret\"#"`, "*s3cret", "unknown"},
		{`"Xq~8.s3cret\"#",`, `"s3cret`, "line"},
		{`"aadClientSecret": "Xq~8.s3cret\"#"`, `"aadClientCertPath": "/nonexistent"`, "aadClientCertPath"},
		{nodeFile, "{" + nodeFile + "}", "invalid"},
		{nodeFile, "s3cret", "cannot unmarshal"},
		{nodeFile, strings.Repeat(" ", 2<<20), "larger than 1 MiB"},
	} {
		path := h.WriteFile(t, "azure.json", strings.Replace(nodeFile, c.old, c.edited, 1))
		err := fmt.Sprint(configure(t, &Provider{}, map[string]any{"endpoint": cloud.URL, "configFile": path}))
		if !strings.Contains(err, path) || !strings.Contains(err, c.want) || strings.Contains(err, "s3cret") {
			t.Errorf("%.40s: got %s, want %q", c.edited, err, c.want)
		}
	}
}

// The file has a secret, which no error may quote, whatever is around it.
func FuzzAzureJSON(f *testing.F) {
	const secret = "s3cret-password"
	f.Add(`{"subscriptionId": "00000000-0000-0000-0000-000000000000", "resourceGroup": "shop", `, `}`)
	f.Add(`{"useManagedIdentityExtension": {`, `}}`)
	f.Add("", "\ntenantId: [")
	f.Fuzz(func(t *testing.T, before, after string) {
		if strings.Contains(before+after, secret) {
			return
		}
		path := h.WriteFile(t, "azure.json", before+`"aadClientSecret": "`+secret+`"`+after)
		_, err := loadSettings(pluginsdk.Config{JSON: fmt.Appendf(nil, `{"configFile": %q}`, path)})
		if strings.Contains(fmt.Sprint(err), secret) {
			t.Errorf("got %v", err)
		}
	})
}
