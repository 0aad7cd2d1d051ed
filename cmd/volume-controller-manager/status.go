package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/manager"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/output"
)

// statusFlags are the flags of `status`, as typed.
type statusFlags struct {
	namespace, selector        string
	problems, detailedExitCode bool
	olderThan                  []string
}

func newStatusCommand(o *options) *cobra.Command {
	var flags statusFlags
	command := &cobra.Command{
		Use:   "status",
		Short: "List every volume with its zone, its runs and its problems",
		Long: `List every PersistentVolume with its PVC and zone, the last success and the next run of each operation,
and its problems. It needs only read permissions, and with --namespace only those of the namespace's admin.`,
		Args: cobra.NoArgs,
	}
	format := formatFlag(command, "wide", "json", "csv")
	fs := command.Flags()
	fs.StringVarP(&flags.namespace, "namespace", "n", "", "List only the volumes of the PVCs in this namespace.")
	fs.StringVarP(&flags.selector, "selector", "l", "", "List only the volumes whose PVC matches this label selector.")
	fs.BoolVar(&flags.problems, "problems", false, "List the volumes that have a problem.")
	fs.StringSliceVar(&flags.olderThan, "older-than", nil,
		"List the bound volumes with no success of an operation for this long, such as keyrotation=90d.")
	fs.BoolVar(&flags.detailedExitCode, "detailed-exit-code", false,
		"Exit 2 if --problems or --older-than lists a volume. Without either, exit 2 if a volume has a problem.")
	command.RunE = func(command *cobra.Command, _ []string) error {
		options, err := flags.parse()
		if err != nil {
			return err
		}
		o.forNamespaceAdmin = flags.namespace != ""
		query := func(ctx context.Context, m *manager.Manager, progress func(int)) (*decision.Status, error) {
			options.Progress = progress
			return m.Status(ctx, options)
		}
		status, err := inspect(command, o, query)
		if err != nil {
			return err
		}
		if err := printStatus(command, status, format.name); err != nil {
			return err
		}
		return flags.result(status, o.checkBinaries())
	}
	return command
}

func (f statusFlags) parse() (manager.StatusOptions, error) {
	options := manager.StatusOptions{Namespace: f.namespace, Problems: f.problems}
	options.OlderThan = map[string]time.Duration{}
	var err error
	if options.Selector, err = labels.Parse(f.selector); err != nil {
		return options, fmt.Errorf("--selector: %w", err)
	}
	for _, item := range f.olderThan {
		operation, text, _ := strings.Cut(item, "=")
		age, err := parseAge(strings.TrimSpace(text))
		if err != nil {
			return options, fmt.Errorf("--older-than: %q must be an operation and an age, such as keyrotation=90d",
				item)
		}
		options.OlderThan[strings.TrimSpace(operation)] = age
	}
	return options, checkNamespace(f.namespace)
}

// result returns the error that sets the exit status. missingBinary is nil if every provider has run.
func (f statusFlags) result(status *decision.Status, missingBinary error) error {
	found := status.Summary.Problems
	if len(f.olderThan) > 0 {
		found = status.Summary.Volumes
	}
	switch {
	case len(status.Errors) > 0 || status.Summary.Incomplete > 0:
		return errors.New("the status is incomplete, so there may be more problems")
	case f.detailedExitCode && missingBinary != nil:
		return missingBinary
	case f.detailedExitCode && found > 0:
		return errDetailedExitCode
	}
	return nil
}

func printStatus(command *cobra.Command, status *decision.Status, format string) error {
	switch format {
	case "json":
		return output.JSON(command.OutOrStdout(), status)
	case "csv":
		notes := output.NewPrinter(command.ErrOrStderr())
		printNotes(notes, status.Notes, status.Errors)
		table := wideStatusTable(status, status.Operations)
		return errors.Join(notes.Flush(), output.CSV(command.OutOrStdout(), table))
	}
	p := output.NewPrinter(command.OutOrStdout())
	printStatusText(p, status, format == "wide", time.Now())
	return p.Flush()
}
