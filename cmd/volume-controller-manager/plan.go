package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/manager"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/output"
)

func newPlanCommand(o *options) *cobra.Command {
	var detailedExitCode bool
	var filename string
	var options manager.PlanOptions
	command := &cobra.Command{
		Use:   "plan",
		Short: "Print what would change, without changing anything",
		Long: `Print what the enabled controllers would change and why, without changing anything.
It needs only read permissions. It exits 0, or 1 if something could not be checked.`,
		Args: cobra.NoArgs,
	}
	format := formatFlag(command, "wide", "json")
	command.Flags().BoolVar(&detailedExitCode, "detailed-exit-code", false, "Exit 2 when there are changes.")
	command.Flags().StringVarP(&filename, "filename", "f", "",
		"Plan as if the VolumePolicies in this file had been applied. - is standard input.")
	command.Flags().StringVarP(&options.Namespace, "namespace", "n", "",
		"Plan only for this namespace and the PersistentVolumes of its PVCs.")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if err := checkNamespace(options.Namespace); err != nil {
			return err
		}
		if filename == "-" {
			options.Policies = command.InOrStdin()
		} else if command.Flags().Changed("filename") {
			file, err := os.Open(filename)
			if err != nil {
				return fmt.Errorf("--filename: %w", err)
			}
			defer file.Close()
			options.Policies = file
		}
		query := func(ctx context.Context, m *manager.Manager, progress func(int)) (*decision.Plan, error) {
			options.Progress = progress
			return m.PlanWith(ctx, options)
		}
		plan, err := inspect(command, o, query)
		if err != nil {
			return err
		}
		if format.name == "json" {
			err = output.JSON(command.OutOrStdout(), plan)
		} else {
			err = printPlan(command.OutOrStdout(), plan, format.name == "wide")
		}
		switch missingBinary := o.checkBinaries(); {
		case err != nil:
			return err
		case len(plan.Errors) > 0 || plan.Summary.Incomplete > 0:
			return errors.New("the plan is incomplete, so there may be more changes")
		case detailedExitCode && missingBinary != nil:
			return missingBinary
		case detailedExitCode && plan.Summary.Changes > 0:
			return errDetailedExitCode
		}
		return nil
	}
	return command
}
