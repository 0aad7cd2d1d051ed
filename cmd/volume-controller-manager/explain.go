package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/manager"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/output"
)

func newExplainCommand(o *options) *cobra.Command {
	var namespace string
	command := &cobra.Command{
		Use:   "explain (pv NAME | pvc NAME -n NAMESPACE)",
		Short: "Show the state of one volume, and why it is so",
		Long:  "Show one object's current state, what would change, and any problems and how to fix them.",
	}
	format := formatFlag(command, "json")
	command.Flags().StringVarP(&namespace, "namespace", "n", "",
		"Namespace of the PVC. Defaults to the namespace of the kubeconfig context.")
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) != 2 {
			return errors.New("expected `explain pv NAME` or `explain pvc NAME -n NAMESPACE`")
		}
		if err := checkNamespace(namespace); err != nil {
			return err
		}
		kind, key := "PersistentVolume", args[1]
		switch strings.ToLower(args[0]) {
		case "pv", "persistentvolume":
		case "pvc", "persistentvolumeclaim":
			kind, key = "PersistentVolumeClaim", o.namespaceOf(command)+"/"+key
			o.forNamespaceAdmin = true
		default:
			return fmt.Errorf("cannot explain %q: the kind must be one of pv, pvc", args[0])
		}
		query := func(ctx context.Context, m *manager.Manager, _ func(int)) (*decision.Plan, error) {
			return m.Explain(ctx, kind, key)
		}
		plan, err := inspect(command, o, query)
		switch {
		case err != nil:
			return err
		case format.name == "json":
			return output.JSON(command.OutOrStdout(), plan)
		}
		return printExplanation(command.OutOrStdout(), plan)
	}
	return command
}
