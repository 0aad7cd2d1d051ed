package manager

import (
	"context"
	"fmt"
	"slices"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/snapshot"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/orphans"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// Orphans searches the Manager's providers for the command of that name. Its types are internal, so other programs
// should read that command's JSON instead.
func (m *Manager) Orphans(ctx context.Context, query orphans.Query) (*orphans.Report, error) {
	// No provider supports the empty source, so this asks whether a VolumeLister is still discovering its drivers.
	if _, known := m.host.ServingSource(pluginsdk.CapabilityVolumeLister, pluginsdk.Source{}); !known {
		waiting, cancel := context.WithTimeout(ctx, routesTimeout)
		defer cancel()
		_ = m.host.WaitForClaims(waiting) // The search reports a volume whose provider is still not known.
	}
	var providers, missing []string
	for _, provider := range m.env.Config.Providers {
		if m.installation.lacks(provider.Name) {
			missing = append(missing, fmt.Sprintf("the binary of provider %s is missing, so its disks were not "+
				"listed; to go on without it, name the others in --providers", provider.Name))
			continue
		}
		providers = append(providers, provider.Name)
	}
	query.SnapshotLabel = snapshot.PVCUIDLabel
	report, err := orphans.Find(ctx, m.host, providers, query)
	if err != nil {
		return nil, err
	}
	// A note would not do for a missing binary, as a script would take exit status 0 and no rows for an all-clear.
	report.Errors = slices.Concat(missing, report.Errors)
	report.Unchecked = slices.Concat(m.checkInstallation(ctx), report.Unchecked)
	return report, nil
}
