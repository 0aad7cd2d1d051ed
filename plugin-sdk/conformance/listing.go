package conformance

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
)

// volumeListing checks above all that a volume and its disk get the same ID. If they do not, `orphans` reports a disk
// that holds someone's data.
func (s *suite) volumeListing(ctx context.Context, provider *child.Instance) error {
	switch {
	case !hasCapability(provider, pluginsdk.CapabilityVolumeLister):
		return skipError("it does not implement VolumeLister")
	case len(s.Volumes) == 0:
		return errNoSamples
	}
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	listed, err := listDiskIDs(ctx, provider)
	if err != nil {
		return err
	}
	for _, pv := range s.Volumes {
		if err := checkIdentity(ctx, provider, pv, listed); err != nil {
			return fmt.Errorf("%s: %w", pv.Name, err)
		}
	}
	for _, pv := range unsupportedVolumes() {
		if identity, _ := provider.IdentifyVolume(ctx, pv); len(identity.IDs) > 0 {
			return fmt.Errorf("a volume of the %s must get no ID, but got %q", pluginsdk.SourceOf(pv), identity.IDs)
		}
	}
	for _, p := range malformedProbes(provider, pluginsdk.CapabilityVolumeLister) {
		identity, err := provider.IdentifyVolume(ctx, p.pv)
		if err != nil && pluginsdk.KindOf(err) != pluginsdk.InvalidVolume {
			return fmt.Errorf("%s must get no error or an InvalidVolume error, but got %s",
				p.description, describeError(err))
		}
		if identity.Ambiguity == "" && listed.HasAny(identity.IDs...) {
			return fmt.Errorf("%s must not identify a disk, but got %q", p.description, identity.IDs)
		}
	}
	return nil
}

// listDiskIDs pages through every scope.
func listDiskIDs(ctx context.Context, provider *child.Instance) (sets.Set[string], error) {
	scopes, err := provider.ListScopes(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing the scopes: %w", err)
	}
	ids := sets.New[string]()
	for _, scope := range scopes {
		tokens := sets.New[string]()
		for token, more := "", true; more; more = token != "" {
			if tokens.Has(token) {
				return nil, fmt.Errorf("the listing of %s never ends: it repeats the page token %.50q", scope, token)
			}
			tokens.Insert(token)
			page, err := provider.ListVolumes(ctx, scope, token)
			if err != nil {
				return nil, fmt.Errorf("listing the disks in %s: %w", scope, err)
			}
			for _, disk := range page.Disks {
				if ids.Has(disk.ID) {
					return nil, fmt.Errorf("the ID %s is listed twice", disk.ID)
				}
				ids.Insert(disk.ID)
			}
			token = page.NextPageToken
		}
	}
	return ids, nil
}

// checkIdentity checks that a sample volume is matched with a listed disk, unless it is expected to have none.
func checkIdentity(ctx context.Context, provider *child.Instance, pv *v1.PersistentVolume, ids sets.Set[string]) error {
	source := pluginsdk.SourceOf(pv)
	if provider.InitialSupport.GetSynced() && !supports(provider, pluginsdk.CapabilityVolumeLister, source) {
		return fmt.Errorf("the provider does not support the %s as a VolumeLister", source)
	}
	identity, err := provider.IdentifyVolume(ctx, pv)
	switch expected := pluginsdk.ErrorKind(pv.Annotations[ExpectError]); {
	case expected == pluginsdk.NotFound && err != nil:
		return fmt.Errorf("a volume whose disk is missing must not fail to be identified: %w", err)
	case expected == pluginsdk.NotFound && ids.HasAny(identity.IDs...):
		return fmt.Errorf("its disk is expected to be missing, but one of %q is listed", identity.IDs)
	case expected != "":
		return nil
	case err != nil:
		return fmt.Errorf("identifying it: %w", err)
	case !ids.HasAny(identity.IDs...):
		return fmt.Errorf("it has the IDs %q, but none of the %d listed disks does", identity.IDs, ids.Len())
	}
	return nil
}
