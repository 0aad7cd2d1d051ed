// Package conformance checks that a provider binary behaves as the manager expects. [Run] is the entry point for both
// Go tests and the volume-provider-check command. The package depends only on the protocol, not on any provider.
package conformance

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
)

// Annotations on a sample volume. If it has neither ExpectLabels nor ExpectError, any labels are accepted.
const (
	// ExpectLabels holds the complete set of expected labels, as KEY=VALUE,KEY=VALUE.
	ExpectLabels = "check.volume-manager.io/labels"
	// ExpectError holds the expected kind of error, such as not_found.
	ExpectError = "check.volume-manager.io/error"
	// AttachedTo holds the node that the volume is attached to, for Options.Operations.
	AttachedTo = "check.volume-manager.io/node"
)

// Options say what to check.
type Options struct {
	// Binary is the provider's path.
	Binary string
	// Config is a valid configuration, as JSON.
	Config []byte
	// Env is added to the provider's environment.
	Env map[string]string
	// Kubeconfig is for a provider that needs the cluster. The default points to an unreachable API server.
	Kubeconfig []byte
	// Volumes are sample volumes. Each must exist in the provider's storage system or have an ExpectError annotation.
	Volumes []*v1.PersistentVolume
	// Operations enables the checks that really reclaim space on the sample volumes and rotate their keys.
	Operations bool
	// WriteTags enables the check that really sets tags on the sample volumes, and removes them again.
	WriteTags bool
}

// Status is a check's outcome.
type Status string

// The outcomes.
const (
	Pass Status = "pass"
	Fail Status = "fail"
	Skip Status = "skip"
)

// Check is one line of a Report.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Detail says what was wrong, or why the check was skipped.
	Detail string `json:"detail,omitempty"`
}

// Report is the outcome of Run. Its JSON is the output of `volume-provider-check -o json`.
type Report struct {
	Binary string `json:"binary"`
	// Passed is true if no check failed.
	Passed bool    `json:"passed"`
	Checks []Check `json:"checks"`
}

func (r Report) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	counts := map[Status]int{}
	for _, c := range r.Checks {
		counts[c.Status]++
		detail := strings.Join(strings.Fields(c.Detail), " ")
		fmt.Fprintf(table, "%s\t%s\t%s\n", strings.ToUpper(string(c.Status)), c.Name, detail)
	}
	_ = table.Flush()
	fmt.Fprintf(&text, "\n%s: %d checks passed, %d failed, %d skipped.\n",
		r.Binary, counts[Pass], counts[Fail], counts[Skip])
	return text.String()
}

// skipError is returned by a check that did not run, and gives the reason.
type skipError string

func (s skipError) Error() string { return string(s) }

// Run runs every check that the options allow. Each check that needs the provider starts a new process, so that one bug
// fails only one check. In a test:
//
//	if report := conformance.Run(t.Context(), conformance.Options{Binary: path}); !report.Passed {
//		t.Fatal(report)
//	}
func Run(ctx context.Context, options Options) Report {
	ctx = logr.NewContext(ctx, logr.Discard()) // A failed check already includes the provider's last output.
	report := Report{Binary: options.Binary, Passed: true}
	record := func(name string, err error) {
		check := Check{Name: name, Status: Pass}
		if reason, ok := errors.AsType[skipError](err); ok {
			check.Status = Skip
			check.Detail = string(reason)
		} else if err != nil {
			check.Status = Fail
			check.Detail = err.Error()
			report.Passed = false
		}
		report.Checks = append(report.Checks, check)
	}
	s, err := newSuite(options)
	if err != nil {
		record("handshake", err)
		return report
	}
	defer s.settings.Sockets.Remove()

	var cannotRun error
	switch err := s.withProvider(ctx, func(context.Context, *child.Instance) error { return nil }); {
	case errors.Is(err, child.ErrRejected) && len(options.Config) == 0:
		record("handshake", nil)
		record("configuration", skipError("the provider needs a configuration (--provider-config): "+err.Error()))
		cannotRun = skipError("the provider is not configured")
	case errors.Is(err, child.ErrRejected):
		record("handshake", nil)
		record("configuration", err)
		cannotRun = skipError("the provider is not configured")
	case err != nil:
		record("handshake", err)
		return report
	default:
		record("handshake", nil)
		record("configuration", nil)
	}
	record("bad configuration", s.badConfiguration(ctx))
	record("command line", s.commandLine(ctx))
	for _, check := range []struct {
		name string
		run  func(context.Context, *child.Instance) error
	}{
		{"info", s.info},
		{"foreign volumes", s.foreignVolumes},
		{"malformed volumes", s.malformedVolumes},
		{"sample volumes", s.sampleVolumes},
		{"deadlines", s.deadlines},
		{"concurrency", s.concurrency},
		{"volume listing", s.volumeListing},
		{"tag conversion", s.tagConversion},
		{"tag reading", s.tagReading},
		{"tag writing", s.tagWriting},
		{"space reclaim", s.spaceReclaim},
		{"key rotation", s.keyRotation},
		{"shutdown", shutdown},
	} {
		if cannotRun != nil {
			record(check.name, cannotRun)
		} else {
			record(check.name, s.withProvider(ctx, check.run))
		}
	}
	return report
}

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
	path, err := filepath.Abs(options.Binary)
	if err != nil {
		return nil, err
	}
	s := &suite{
		Options: options,
		spec: child.Spec{
			Name:   filepath.Base(path),
			Path:   path,
			Env:    options.Env,
			Config: options.Config,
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

// withProvider runs a check against a new provider process.
func (s *suite) withProvider(ctx context.Context, check func(context.Context, *child.Instance) error) error {
	provider, err := child.Launch(ctx, s.spec, s.settings)
	if err != nil {
		return err
	}
	err = check(ctx, provider)
	if _, skip := errors.AsType[skipError](err); err != nil && !skip {
		return provider.Abort(err)
	}
	provider.Stop()
	return err
}

func hasCapability(provider *child.Instance, capability pluginsdk.Capability) bool {
	return slices.Contains(provider.Info.GetCapabilities(), string(capability))
}
