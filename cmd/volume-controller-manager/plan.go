package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/manager"
)

// progressFrom is the number of objects from which a plan shows its progress.
const progressFrom = 200

// errHasChanges asks main for exit status 2.
var errHasChanges = errors.New("the plan has changes")

func newPlanCommand(o *options) *cobra.Command {
	var detailedExitCode bool
	command := &cobra.Command{
		Use: "plan",
		Long: `Print what the enabled controllers would change and why, and change nothing. It needs only read rights.
It exits 0, or 1 if something could not be checked.`,
		Args: cobra.NoArgs,
	}
	format := formatFlag(command)
	command.Flags().BoolVar(&detailedExitCode, "detailed-exit-code", false, "Exit 2 when there are changes.")
	command.RunE = func(command *cobra.Command, _ []string) error {
		plan, err := inspect(command, o, *format, printPlan, func(ctx context.Context, m *manager.Manager) (*decision.Plan, error) {
			return m.Plan(ctx, newProgress())
		})
		switch {
		case err != nil:
			return err
		case len(plan.Errors) > 0 || plan.Summary.Incomplete > 0:
			return errors.New("the plan is incomplete, so there may be more changes")
		case detailedExitCode && plan.Summary.Changes > 0:
			return errHasChanges
		}
		return nil
	}
	return command
}

func newExplainCommand(o *options) *cobra.Command {
	var namespace string
	command := &cobra.Command{
		Use:  "explain (pv NAME | pvc NAME -n NAMESPACE)",
		Long: "Tell one object's story: what is known, what is set, what would change, what is wrong and what to do.",
	}
	format := formatFlag(command)
	command.Flags().StringVarP(&namespace, "namespace", "n", "", "The claim's namespace. The default is that of the kubeconfig's context.")
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) != 2 {
			return errors.New("expected `explain pv NAME` or `explain pvc NAME -n NAMESPACE`")
		}
		kind, key := "PersistentVolume", args[1]
		switch strings.ToLower(args[0]) {
		case "pv", "persistentvolume":
		case "pvc", "persistentvolumeclaim":
			if namespace == "" {
				namespace, _, _ = o.kubeconfig(manager.Inspect).Namespace() // The start reports a bad kubeconfig.
			}
			kind, key = "PersistentVolumeClaim", namespace+"/"+key
		default:
			return fmt.Errorf("cannot explain a %q: expected pv or pvc", args[0])
		}
		_, err := inspect(command, o, *format, printStory, func(ctx context.Context, m *manager.Manager) (*decision.Plan, error) {
			return m.Explain(ctx, kind, key)
		})
		return err
	}
	return command
}

func formatFlag(command *cobra.Command) *string {
	return command.Flags().StringP("output", "o", "text", "The format: text or json.")
}

// inspect starts a manager that only reads, asks it one question, and prints the answer.
func inspect(command *cobra.Command, o *options, format string, asText func(io.Writer, *decision.Plan) error,
	ask func(context.Context, *manager.Manager) (*decision.Plan, error),
) (*decision.Plan, error) {
	if format != "text" && format != "table" && format != "json" {
		return nil, fmt.Errorf("--output: %q is neither text nor json", format)
	}
	// What a running manager logs as a matter of course shows here from -v=1.
	ctx := klog.NewContext(command.Context(), klog.Background().V(1))
	m, _, err := o.start(ctx, manager.Inspect)
	if err != nil {
		return nil, err
	}
	defer m.Stop()
	plan, err := ask(ctx, m)
	if err != nil {
		return nil, err
	}
	if format != "json" {
		return plan, asText(command.OutOrStdout(), plan)
	}
	encoder := json.NewEncoder(command.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return plan, encoder.Encode(plan)
}

func newProgress() func(total int) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return func(int) {}
	}
	var bar *progressbar.ProgressBar
	var create sync.Once
	return func(total int) {
		create.Do(func() {
			bar = progressbar.NewOptions(total,
				progressbar.OptionSetDescription("Checking"), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowCount(),
				progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish(), progressbar.OptionSetVisibility(total >= progressFrom))
		})
		_ = bar.Add(1)
	}
}
