package pluginsdk

import (
	"net/url"
	"testing"
)

func FuzzEndpointSetting(f *testing.F) {
	for _, seed := range []string{"https://ec2.example:443/", "http://[::1]:80", "http://user:pass@host", "ftp://x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var endpoint Endpoint
		if endpoint.UnmarshalText([]byte(text)) != nil || endpoint == "" {
			return
		}
		u, err := url.Parse(string(endpoint))
		if err != nil || u.Hostname() == "" || u.User != nil || u.Path+u.RawQuery+u.Fragment != "" {
			t.Errorf("%q was accepted as %q", text, endpoint)
		}
	})
}
