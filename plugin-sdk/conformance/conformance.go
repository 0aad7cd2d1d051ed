// Package conformance checks that a provider binary behaves as the manager expects. [Run] is the entry point for both
// Go tests and the volume-provider-check command. The package depends only on the protocol, not on any provider.
package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
)

// Options say what to check.
type Options struct {
	// Binary is the provider's path.
	Binary string
	// InProcess replaces Binary. It returns the arguments of [pluginsdk.Serve], with a new provider each time. The
	// provider then runs in the caller's process, and the checks of the program around it are skipped.
	InProcess func() (pluginsdk.Info, any)
	// Config is a valid configuration, as JSON. See [LoadConfig].
	Config []byte
	// OutageConfig is a valid configuration that leads to a dead cloud. It enables the checks of an outage.
	OutageConfig []byte
	// Env is added to the environment of Binary.
	Env map[string]string
	// Kubeconfig is for a provider that needs the cluster. The default points to an unreachable API server.
	Kubeconfig []byte
	// Volumes are sample volumes. Each must exist in the provider's storage system or have an ExpectError annotation.
	// See [LoadVolumes].
	Volumes []*v1.PersistentVolume
	// Operations enables the checks that really reclaim space on the sample volumes and rotate their keys.
	Operations bool
	// WriteTags enables the check that really sets tags on the sample volumes, and removes them again.
	WriteTags bool
}

// Run runs every check that the options allow, and fails if an option asks for a check that cannot be made. Each check
// starts a new provider, so that one bug fails only one check. In a test:
//
//	if report := conformance.Run(t.Context(), conformance.Options{Binary: path}); !report.Passed {
//		t.Fatal(report)
//	}
func Run(ctx context.Context, options Options) Report {
	ctx = logr.NewContext(ctx, logr.Discard()) // A failed check already includes the provider's last output.
	report := Report{Binary: cmp.Or(options.Binary, "the provider"), Passed: true}
	s, err := newSuite(options)
	if err != nil {
		report.add("options", err)
		return report
	}
	defer s.settings.Sockets.Remove()

	var cannotRun error
	err = s.start(ctx, s.Config)
	if err != nil && !errors.Is(err, child.ErrRejected) {
		report.add("handshake", err)
		return report
	}
	if err != nil {
		cannotRun = skipError("the provider is not configured")
		if len(s.Config) == 0 {
			err = fmt.Errorf("the provider needs a configuration (--provider-config): %w", err)
		}
	}
	report.add("handshake", nil)
	report.add("configuration", err)
	report.add("bad configuration", s.badConfiguration(ctx))
	report.add("command line", s.commandLine(ctx))
	report.add("static binary", s.staticBinary())

	configured := func(check providerCheck) func(context.Context) error {
		return func(ctx context.Context) error { return s.withProvider(ctx, s.Config, check) }
	}
	for _, check := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"client certificate", configured(s.clientCertificate)},
		{"info", configured(s.info)},
		{"foreign volumes", configured(s.foreignVolumes)},
		{"malformed volumes", configured(s.malformedVolumes)},
		{"sample volumes", configured(s.sampleVolumes)},
		{"sample coverage", configured(s.sampleCoverage)},
		{"deadlines", configured(s.deadlines)},
		{"concurrency", configured(s.concurrency)},
		{"volume listing", configured(s.volumeListing)},
		{"tag conversion", configured(s.tagConversion)},
		{"tag reading", configured(s.tagReading)},
		{"tag writing", configured(s.tagWriting)},
		{"space reclaim", configured(s.spaceReclaim)},
		{"key rotation", configured(s.keyRotation)},
		{"outage configuration", s.outageConfiguration},
		{"outage answers", s.outageAnswers},
		{"outage deadlines", s.outageDeadlines},
		{"shutdown", configured(s.shutdown)},
	} {
		if cannotRun != nil {
			report.add(check.name, cannotRun)
		} else {
			report.add(check.name, check.run(ctx))
		}
	}
	return report
}

// providerCheck is a check of a provider that is running.
type providerCheck func(context.Context, *child.Instance) error

type suite struct {
	Options
	spec     child.Spec
	settings child.Settings
}

// unreachableKubeconfig points to a loopback port that nothing listens on.
const unreachableKubeconfig = `{
	"apiVersion": "v1",
	"kind": "Config",
	"current-context": "none",
	"contexts": [{"name": "none", "context": {"cluster": "none"}}],
	"clusters": [{"name": "none", "cluster": {"server": "https://127.0.0.1:1"}}]
}`

func newSuite(options Options) (*suite, error) {
	if (options.Binary == "") == (options.InProcess == nil) {
		return nil, errors.New("exactly one of Options.Binary and Options.InProcess must be set")
	}
	if options.InProcess != nil && len(options.Env) > 0 {
		return nil, errors.New("a provider that runs in this process cannot be given Options.Env: use t.Setenv")
	}
	for _, pv := range options.Volumes {
		if err := validateSample(pv); err != nil {
			return nil, err
		}
	}
	path, err := filepath.Abs(options.Binary)
	if err != nil {
		return nil, err
	}
	s := &suite{
		Options: options,
		spec: child.Spec{
			Name: filepath.Base(path),
			Path: path,
			Env:  options.Env,
		},
		settings: child.Settings{
			Kubeconfig:       options.Kubeconfig,
			ManagerNamespace: "kube-system",
			ReadOnly:         !options.Operations && !options.WriteTags,
		},
	}
	if len(options.Kubeconfig) == 0 {
		s.settings.Kubeconfig = []byte(unreachableKubeconfig)
	}
	s.settings.Sockets, err = child.NewSocketDir()
	return s, err
}

// start returns an error if the provider does not start with a configuration.
func (s *suite) start(ctx context.Context, config []byte) error {
	return s.withProvider(ctx, config, func(context.Context, *child.Instance) error { return nil })
}

// withProvider runs a check against a new provider with the given configuration.
func (s *suite) withProvider(ctx context.Context, config []byte, check providerCheck) (err error) {
	spec := s.spec
	spec.Config = config
	if s.InProcess != nil {
		var stop func() error
		if spec.Attach, stop, err = child.ServeInProcess(s.InProcess()); err != nil {
			return err
		}
		defer func() { err = cmp.Or(stop(), err) }()
	}
	provider, err := child.Launch(ctx, spec, s.settings)
	if err != nil {
		return err
	}
	err = check(ctx, provider)
	if statusOf(err) == Fail {
		return provider.Abort(err)
	}
	provider.Stop()
	return err
}

func hasCapability(provider *child.Instance, capability pluginsdk.Capability) bool {
	return slices.Contains(provider.Info.GetCapabilities(), string(capability))
}

// lacking is the error for an option that asks for the check of a capability that the provider does not report.
func lacking(option, capability string) error {
	return fmt.Errorf("%s was given, but it does not implement %s: check the signatures of its methods, "+
		"and whether they have a pointer receiver", option, capability)
}
