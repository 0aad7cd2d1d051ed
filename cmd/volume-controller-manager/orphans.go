package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/manager"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/orphans"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/output"
)

func newOrphansCommand(o *options) *cobra.Command {
	command := &cobra.Command{
		Use:   "orphans",
		Short: "List the disks, PVs and snapshots that cost money and belong to nothing",
		Long: `List the unattached cloud disks that Kubernetes created and that no volume refers
to, the PersistentVolumes that are Released or Failed, and this manager's
VolumeSnapshots whose PVC is gone. It only reports, and needs only read
permissions. It exits 0, or 1 if something could not be checked.`,
		Args: cobra.NoArgs,
	}
	flags := command.Flags()
	contexts := flags.StringArray("also-context", nil,
		"The kubeconfig context of another cluster that uses the same cloud account. Repeat it for each one.")
	minAge := flags.String("min-age", "24h",
		"Leave out disks that were created, and PVs that were released, more recently than this, such as 12h or 30d.")
	format := formatFlag(command, "wide", "json", "csv")

	command.RunE = func(*cobra.Command, []string) error {
		query := orphans.Query{Now: time.Now()}
		var err error
		if query.MinAge, err = parseAge(*minAge); err != nil {
			return fmt.Errorf("--min-age: %w", err)
		}
		search := func(ctx context.Context, m *manager.Manager, progress *output.Progress) (*orphans.Report, error) {
			clusters, err := o.clustersToSearch(m.Cluster(), *contexts)
			if err != nil {
				return nil, err
			}
			query.Clusters, query.Progress = clusters, progress.Add
			return m.Orphans(ctx, query)
		}
		report, err := inspectInSteps(command, o, search)
		if err != nil {
			return err
		}
		if err := printOrphans(command, report, format.name, query.Now); err != nil {
			return err
		}
		if len(report.Errors) > 0 {
			return errors.New("the report is incomplete, so there may be more orphans")
		}
		return nil
	}
	return command
}

// clustersToSearch returns the current cluster, followed by those of other contexts in the same kubeconfig.
func (o *options) clustersToSearch(current *rest.Config, contexts []string) ([]orphans.Cluster, error) {
	loader := o.kubeconfig(manager.Inspect)
	kubeconfig, err := loader.RawConfig()
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	names := []string{cmp.Or(o.context, kubeconfig.CurrentContext, "in-cluster")}
	configs := []*rest.Config{current}
	for _, name := range contexts {
		if name == "" || kubeconfig.Contexts[name] == nil {
			return nil, fmt.Errorf("--also-context: the kubeconfig has no context %q", name)
		}
		if slices.Contains(names, name) {
			continue
		}
		other := clientcmd.NewNonInteractiveClientConfig(kubeconfig, name, &clientcmd.ConfigOverrides{},
			loader.ConfigAccess())
		config, err := other.ClientConfig()
		if err != nil {
			return nil, fmt.Errorf("--also-context %s: %w", name, err)
		}
		config.UserAgent, config.QPS, config.Burst = current.UserAgent, current.QPS, current.Burst
		names = append(names, name)
		configs = append(configs, config)
	}
	clusters := make([]orphans.Cluster, len(names))
	for i, name := range names {
		if clusters[i], err = orphans.NewCluster(name, configs[i]); err != nil {
			return nil, err
		}
	}
	return clusters, nil
}
