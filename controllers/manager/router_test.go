package manager

import (
	"context"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/providertest"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

// inZone puts every volume in one zone.
type inZone string

func (z inZone) GetLabelsForVolume(context.Context, *v1.PersistentVolume) (map[string]string, error) {
	return map[string]string{v1.LabelTopologyZone: string(z)}, nil
}

// discovering is a cloud that supports the drivers that it is sent.
type discovering struct {
	inZone
	drivers chan []string
}

func (d discovering) WatchClaims(
	ctx context.Context, update func(map[pluginsdk.Capability]pluginsdk.Claims, bool),
) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case drivers := <-d.drivers:
			update(map[pluginsdk.Capability]pluginsdk.Claims{
				pluginsdk.CapabilityPVLabeler: {CSIDrivers: drivers},
			}, true)
		}
	}
}

// startRouter starts a router whose one provider supports the driver "provided".
func startRouter(t *testing.T, cloud any) *router {
	info := pluginsdk.Info{Name: "acme", Claims: pluginsdk.Claims{CSIDrivers: []string{"provided"}}}
	r := &router{Host: providertest.Start(t, info, inZone("provider"), ""), cloud: embeddedCloud{cloud: cloud}}
	go r.run(t.Context())
	return r
}

func TestAProviderComesBeforeTheEmbeddedCloud(t *testing.T) {
	r := startRouter(t, inZone("cloud"))
	for driver, want := range map[string]string{"provided": "provider", "other": "cloud"} {
		labels := h.Must(r.GetLabelsForVolume(t.Context(), h.NewVolume("data", h.CSI(driver, "1"))))(t)
		if got := labels[v1.LabelTopologyZone]; got != want {
			t.Errorf("a volume of the driver %s was answered by the %s, want the %s", driver, got, want)
		}
	}
	source := pluginsdk.Source{CSIDriver: "other"}
	if name, known := r.ServingSource(pluginsdk.CapabilityKeyRotator, source); name != "" || !known {
		t.Errorf("got %q and %t for a capability that nothing implements, want it known to be unsupported", name, known)
	}
}

func TestAnEmbeddedCloudCanNarrowItsDrivers(t *testing.T) {
	cloud := discovering{inZone: "cloud", drivers: make(chan []string)}
	r := startRouter(t, cloud)
	route := func(driver string) (string, bool) {
		return r.ServingSource(pluginsdk.CapabilityPVLabeler, pluginsdk.Source{CSIDriver: driver})
	}
	if name, known := route("own"); name != "" || known {
		t.Errorf("got %q and %t before the cloud's first update, want it unknown", name, known)
	}

	changed := r.Changed()
	cloud.drivers <- []string{"own"}
	for _, known := route("own"); !known; _, known = route("own") {
		<-changed
		changed = r.Changed()
	}
	for driver, want := range map[string]string{"own": cloudName, "provided": "acme", "other": ""} {
		if name, known := route(driver); name != want || !known {
			t.Errorf("the driver %s goes to %q (known: %t), want %q", driver, name, known, want)
		}
	}

	r.setCloudSupport(nil, false)
	if name, _ := route("own"); name != cloudName {
		t.Errorf("while the cloud lists its drivers again, its own goes to %q", name)
	}
}

func TestProvidersReplaceALabelerThatDoesNotNameItsDrivers(t *testing.T) {
	with := &config.Configuration{Providers: []config.Provider{{Name: "acme"}}}
	for name, test := range map[string]struct {
		options Options
		want    bool
	}{
		"a cloud alone":                 {Options{Config: &config.Configuration{}, Cloud: inZone("a")}, true},
		"a Labeler alone":               {Options{Config: &config.Configuration{}, Labeler: inZone("a")}, true},
		"a cloud and a provider":        {Options{Config: with, Cloud: inZone("a")}, false},
		"a Labeler and a provider":      {Options{Config: with, Labeler: discovering{}}, false},
		"a ClaimWatcher and a provider": {Options{Config: with, Cloud: discovering{}}, true},
	} {
		if got := embeddedCloudOf(test.options).implements(pluginsdk.CapabilityPVLabeler); got != test.want {
			t.Errorf("%s: the cloud labels volumes: %t, want %t", name, got, test.want)
		}
	}
}

// failing is a cloud whose lookups, reclaims and rotations call it.
type failing func(context.Context) error

func (f failing) RotateKey(ctx context.Context, _ pluginsdk.Operation) error { return f(ctx) }

func (f failing) GetLabelsForVolume(ctx context.Context, _ *v1.PersistentVolume) (map[string]string, error) {
	return nil, f(ctx)
}

func (f failing) ReclaimSpace(ctx context.Context, _ pluginsdk.Operation) (pluginsdk.ReclaimResult, error) {
	return pluginsdk.ReclaimResult{}, f(ctx)
}

func TestAnEmbeddedCloudsFailuresAreThoseOfAProvider(t *testing.T) {
	for name, test := range map[string]struct {
		cloud failing
		want  pluginsdk.ErrorKind
	}{
		"a missing disk": {func(context.Context) error { return cloudprovider.DiskNotFound }, pluginsdk.NotFound},
		"another's disk": {func(context.Context) error { return cloudprovider.NotImplemented }, pluginsdk.Unsupported},
		"a panic":        {cloud: func(context.Context) error { panic("bug") }},
		"a long error": {
			func(context.Context) error { return api.NewRetryError(strings.Repeat("x", 1<<20), 48*time.Hour) },
			pluginsdk.Throttled,
		},
		"a call too long": {cloud: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }},
	} {
		r := startRouter(t, test.cloud)
		op := pluginsdk.Operation{Volume: h.NewVolume("data", h.CSI("own", "1")), Timeout: 1}
		_, reclaimErr := r.ReclaimSpace(t.Context(), op)
		ctx, cancel := context.WithTimeout(t.Context(), op.Timeout)
		_, lookupErr := r.GetLabelsForVolume(ctx, op.Volume)
		cancel()
		for _, err := range []error{lookupErr, reclaimErr, r.RotateKey(t.Context(), op)} {
			if err == nil || pluginsdk.KindOf(err) != test.want {
				t.Errorf("%s: got the error %v, want one of the kind %q", name, err, test.want)
			} else if len(err.Error()) > maxMessageRunes || pluginsdk.RetryAfter(err) > maxRetryAfter {
				t.Errorf("%s: got an error of %d bytes, with the delay %s",
					name, len(err.Error()), pluginsdk.RetryAfter(err))
			}
		}
	}
}
