// Package conformance checks that a provider binary behaves as the manager expects. [Run] serves a Go test and the
// command volume-provider-check alike. It knows the protocol, and no provider.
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

// The annotations by which a sample volume says what is expected. With neither, any labels will do.
const (
	// ExpectLabels holds all the labels, as KEY=VALUE,KEY=VALUE.
	ExpectLabels = "check.volume-manager.io/labels"
	// ExpectError holds an error's kind, such as not_found.
	ExpectError = "check.volume-manager.io/error"
	// AttachedTo holds the node that the volume is attached to, for Options.Operations.
	AttachedTo = "check.volume-manager.io/node"
)

// Options say what to check.
type Options struct {
	// Binary is the provider's path.
	Binary string
	// Config is a good configuration, as JSON.
	Config []byte
	// Env is added to the provider's environment.
	Env map[string]string
	// Kubeconfig is for a provider that needs the cluster. Without it, that gets one that leads nowhere.
	Kubeconfig []byte
	// Volumes are samples that exist in the provider's storage system, or say in an annotation what is wrong with them.
	Volumes []*v1.PersistentVolume
	// Operations really reclaims the samples' space, and rotates their keys.
	Operations bool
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
	table, counts := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0), map[Status]int{}
	for _, c := range r.Checks {
		counts[c.Status]++
		fmt.Fprintf(table, "%s\t%s\t%s\n", strings.ToUpper(string(c.Status)), c.Name, strings.Join(strings.Fields(c.Detail), " "))
	}
	_ = table.Flush()
	fmt.Fprintf(&text, "\n%s: %d checks passed, %d failed, %d skipped.\n", r.Binary, counts[Pass], counts[Fail], counts[Skip])
	return text.String()
}

// skipped is a check's reason for not running.
type skipped string

func (s skipped) Error() string { return string(s) }

// Run makes every check that its options allow. Each that needs the provider gets a fresh process, so that one fault
// fails one check. In a test:
//
//	if report := conformance.Run(t.Context(), conformance.Options{Binary: path}); !report.Passed {
//		t.Fatal(report)
//	}
func Run(ctx context.Context, options Options) Report {
	ctx = logr.NewContext(ctx, logr.Discard()) // A failure quotes the provider's last lines.
	report := Report{Binary: options.Binary, Passed: true}
	record := func(name string, err error) {
		check := Check{Name: name, Status: Pass}
		if why, ok := errors.AsType[skipped](err); ok {
			check.Status, check.Detail = Skip, string(why)
		} else if err != nil {
			check.Status, check.Detail, report.Passed = Fail, err.Error(), false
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
	switch err := s.with(ctx, func(context.Context, *child.Instance) error { return nil }); {
	case errors.Is(err, child.ErrRejected) && len(options.Config) == 0:
		record("handshake", nil)
		record("configuration", skipped("it needs one (--provider-config): "+err.Error()))
		cannotRun = skipped("the provider is not configured")
	case errors.Is(err, child.ErrRejected):
		record("handshake", nil)
		record("configuration", err)
		cannotRun = skipped("the provider is not configured")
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
		{"space reclaim", s.spaceReclaim},
		{"key rotation", s.keyRotation},
		{"shutdown", shutdown},
	} {
		if cannotRun != nil {
			record(check.name, cannotRun)
		} else {
			record(check.name, s.with(ctx, check.run))
		}
	}
	return report
}

type suite struct {
	Options
	spec     child.Spec
	settings child.Settings
}

// nowhere is a kubeconfig for a port of this machine that nothing listens on.
const nowhere = `{"apiVersion": "v1", "kind": "Config", "current-context": "none",
"contexts": [{"name": "none", "context": {"cluster": "none"}}], "clusters": [{"name": "none", "cluster": {"server": "https://127.0.0.1:1"}}]}`

func newSuite(options Options) (*suite, error) {
	path, err := filepath.Abs(options.Binary)
	if err != nil {
		return nil, err
	}
	s := &suite{
		Options: options, spec: child.Spec{Name: filepath.Base(path), Path: path, Env: options.Env, Config: options.Config},
		settings: child.Settings{Kubeconfig: options.Kubeconfig, ManagerNamespace: "kube-system", ReadOnly: !options.Operations},
	}
	if len(options.Kubeconfig) == 0 {
		s.settings.Kubeconfig = []byte(nowhere)
	}
	s.settings.Sockets, err = child.NewSocketDir()
	return s, err
}

func (s *suite) with(ctx context.Context, check func(context.Context, *child.Instance) error) error {
	provider, err := child.Launch(ctx, s.spec, s.settings)
	if err != nil {
		return err
	}
	err = check(ctx, provider)
	if _, skip := errors.AsType[skipped](err); err != nil && !skip {
		return provider.Abort(err)
	}
	provider.Stop()
	return err
}

func has(provider *child.Instance, capability pluginsdk.Capability) bool {
	return slices.Contains(provider.Info.GetCapabilities(), string(capability))
}
