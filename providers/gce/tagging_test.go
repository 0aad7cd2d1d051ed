package gce

import (
	"maps"
	"regexp"
	"strings"
	"testing"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

type labels = map[string]string

func TestConversion(t *testing.T) {
	// Each text is used as the key and as the value. An empty result means that it is refused.
	for text, want := range map[string]string{
		"example.com/Team":              "example-com_team=example-com_team",
		"9 lives":                       "k9-lives=9-lives",
		"_a":                            "k_a=_a",
		"a:b,c;d=e+f":                   "a-b-c-d-e-f=a-b-c-d-e-f",
		"a..b//c-_":                     "a-b_c=a-b_c",
		"a-!-b":                         "a-b=a-b",
		"Größe":                         "größe=größe",
		strings.Repeat("a", 62) + "-bc": strings.Repeat("a", 62) + "=" + strings.Repeat("a", 62),
		"!":                             "",
		"Name":                          "",
		"n!ame.":                        "",
		"GOOG.gke-volume":               "",
		"goog..k8s.cluster.name":        "",
		"volume.publish.status.gke.io":  "",
		"Cluster-ID.gke.io":             "",
		"kubernetes.io/cluster":         "",
		"kubernetes-io-cluster-prod":    "",
	} {
		tag, err := new(Provider).ConvertTag(pluginsdk.Tag{Key: text, Value: text})
		if got := tag.Key + "=" + tag.Value; (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q: got %s, %v; want %q", text, got, err, want)
		}
	}
}

func FuzzConvertTag(f *testing.F) {
	for _, seed := range []string{"example.com/Team", "goog.x", "9", "\xff", "İ-", strings.Repeat("ä-", 40)} {
		f.Add(seed)
	}
	valid := regexp.MustCompile(`\A\p{L}[\p{L}\p{N}_-]{0,62}\z`)
	f.Fuzz(func(t *testing.T, text string) {
		tag, err := new(Provider).ConvertTag(pluginsdk.Tag{Key: text, Value: text})
		if err != nil {
			return
		}
		again, err := new(Provider).ConvertTag(tag)
		if again != tag || err != nil || !valid.MatchString(tag.Key) || strings.HasPrefix(tag.Key, "goog-") {
			t.Errorf("%q became %q, and then %q, %v", text, tag, again, err)
		}
	})
}

func TestLabelsOfZonalAndRegionalDisks(t *testing.T) {
	p, cloud := newProvider(t)
	for name, text := range map[string]string{"solo": h.PDHandle("europe-west1-b", "solo"), "mirror": "mirror"} {
		read := func() pluginsdk.DiskTags { return h.Must(p.GetTags(t.Context(), volume(text)))(t) }
		set := func(disk pluginsdk.DiskTags) error {
			return p.UpdateTags(t.Context(), volume(text), pluginsdk.TagUpdate{Disk: disk, Set: labels{"team": "a"}})
		}
		stale := read()
		cloud.EditLabels(h.GCEProject, name, func(l labels) { l["goog-gke-volume"] = "" })
		if err := set(stale); pluginsdk.KindOf(err) != pluginsdk.Unavailable {
			t.Errorf("%s: got %v with a stale fingerprint", name, err)
		}
		cloud.FailOperations(1)
		if err := set(read()); err == nil {
			t.Errorf("%s: the operation's error was not read", name)
		}
		cloud.FailWrites(sim.Denied)
		if err := set(read()); pluginsdk.KindOf(err) != pluginsdk.PermissionDenied {
			t.Errorf("%s: got %v without the permission", name, err)
		}
		cloud.FailWrites(sim.Healthy)
		h.Check(t, set(read()))
		if got := read().Tags; !maps.Equal(got, labels{"team": "a", "goog-gke-volume": ""}) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
