package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/manager"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/output"
)

// errDetailedExitCode asks main for exit status 2.
var errDetailedExitCode = errors.New("there is something to report")

// format is the value of --output.
type format struct {
	name    string
	allowed []string
}

// formatFlag adds --output to a command, which supports text and the other formats.
func formatFlag(command *cobra.Command, others ...string) *format {
	f := &format{name: "text", allowed: append([]string{"text"}, others...)}
	command.Flags().VarP(f, "output", "o", "Output format: one of "+strings.Join(f.allowed, ", ")+".")
	return f
}

func (f *format) String() string { return f.name }
func (*format) Type() string     { return "string" }

func (f *format) Set(name string) error {
	if name != "table" && !slices.Contains(f.allowed, name) { // "table" is an older name for "text".
		return fmt.Errorf("it must be one of %s", strings.Join(f.allowed, ", "))
	}
	f.name = name
	return nil
}

func checkNamespace(namespace string) error {
	if namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
		return fmt.Errorf("--namespace: %q is not a valid namespace name", namespace)
	}
	return nil
}

// inspect starts a read-only manager and runs one query on it. The query calls its last argument for each object that
// it has checked, with their total.
func inspect[T any](
	command *cobra.Command, o *options, query func(context.Context, *manager.Manager, func(total int)) (*T, error),
) (*T, error) {
	return inspectInSteps(command, o, func(ctx context.Context, m *manager.Manager, p *output.Progress) (*T, error) {
		return query(ctx, m, func(total int) { p.Add("Checking", 1, total) })
	})
}

// inspectInSteps is inspect for a query that names the steps of its progress itself.
func inspectInSteps[T any](
	command *cobra.Command, o *options, query func(context.Context, *manager.Manager, *output.Progress) (*T, error),
) (*T, error) {
	progress := output.StartProgress("Reading the cluster")
	defer progress.Stop()
	// The manager's routine log lines would clutter the output, so they appear only at -v=1 and above.
	ctx := klog.NewContext(command.Context(), klog.Background().V(1))
	m, _, err := o.start(ctx, manager.Inspect)
	if err != nil {
		return nil, err
	}
	defer m.Stop()
	return query(ctx, m, progress)
}

// checkBinaries keeps --detailed-exit-code from giving an all-clear on the volumes of a provider that did not run.
func (o *options) checkBinaries() error {
	if o.installation == nil || len(o.installation.MissingBinaries) == 0 {
		return nil
	}
	return fmt.Errorf("the binary of provider %s is missing, so its volumes were not checked; to go on without it, "+
		"name the others in --providers", o.installation.MissingBinaries[0])
}
