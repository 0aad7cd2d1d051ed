package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
)

// These checks are about the provider's answers.

const (
	callLimit      = 10 * time.Second
	operationLimit = 3 * time.Minute
	noLabeler      = skipped("it is no PVLabeler")
)

func csi(driver, handle string) *v1.PersistentVolume {
	pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "conformance"}}
	pv.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle}
	return pv
}

func foreign() []*v1.PersistentVolume {
	return []*v1.PersistentVolume{csi("foreign.conformance.example", "disk-1"), inTree("hostPath", ""), inTree("none", "")}
}

// probe is a volume, with how to name it in a report.
type probe struct {
	about string
	pv    *v1.PersistentVolume
}

// malformed returns volumes of each claimed source with IDs that the API server would accept, and no cloud.
func malformed(provider *child.Instance) (probes []probe) {
	for _, claim := range provider.FirstClaims.GetClaims() {
		if claim.GetCapability() != string(pluginsdk.CapabilityPVLabeler) {
			continue
		}
		for _, id := range []string{"*", " ", `" OR "1"="1`, "../../..", "a|.*", "%zz\n", strings.Repeat("x", 5000)} {
			for _, driver := range claim.GetCsiDrivers() {
				probes = append(probes, probe{fmt.Sprintf("the handle %.20q of %s", id, driver), csi(driver, id)})
			}
			for _, source := range claim.GetInTreeSources() {
				probes = append(probes, probe{fmt.Sprintf("the ID %.20q of %s", id, source), inTree(source, id)})
			}
		}
	}
	return probes
}

func ask(ctx context.Context, provider *child.Instance, pv *v1.PersistentVolume) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	return provider.GetLabelsForVolume(ctx, pv)
}

func (*suite) foreignVolumes(ctx context.Context, provider *child.Instance) error {
	if !has(provider, pluginsdk.CapabilityPVLabeler) {
		return noLabeler
	}
	for _, pv := range foreign() {
		got, err := ask(ctx, provider, pv)
		if kind := pluginsdk.KindOf(err); len(got) > 0 || (err != nil && kind != pluginsdk.Unsupported && kind != pluginsdk.InvalidVolume) {
			return fmt.Errorf("a volume of the %s must get no labels, and got %s", pluginsdk.SourceOf(pv), describe(got, err))
		}
	}
	return nil
}

func (*suite) malformedVolumes(ctx context.Context, provider *child.Instance) error {
	probes := malformed(provider)
	if len(probes) == 0 {
		return skipped("it claims no volumes to label at its start")
	}
	var unreachable error
	for _, p := range probes {
		got, err := ask(ctx, provider, p.pv)
		switch pluginsdk.KindOf(err) {
		case pluginsdk.InvalidVolume, pluginsdk.NotFound:
		case pluginsdk.Unavailable, pluginsdk.PermissionDenied, pluginsdk.Throttled:
			if _, alive := ask(ctx, provider, foreign()[0]); pluginsdk.KindOf(alive) == pluginsdk.Unavailable {
				return fmt.Errorf("after %s it answers no more: %w", p.about, err)
			}
			unreachable = skipped(fmt.Sprintf("it takes %s to its cloud, which gave: %v", p.about, err))
		default:
			if len(got) > 0 || err != nil {
				return fmt.Errorf("%s must be an InvalidVolume or NotFound error, and got %s", p.about, describe(got, err))
			}
		}
	}
	return unreachable
}

func describe(got map[string]string, err error) string {
	if err != nil {
		return fmt.Sprintf("an error of the kind %q: %v", pluginsdk.KindOf(err), err)
	}
	return fmt.Sprintf("the labels [%s]", labels.Set(got))
}

func (s *suite) sampleVolumes(ctx context.Context, provider *child.Instance) error {
	switch {
	case !has(provider, pluginsdk.CapabilityPVLabeler):
		return noLabeler
	case len(s.Volumes) == 0:
		return skipped("there are none (--volumes)")
	}
	for _, pv := range s.Volumes {
		if source := pluginsdk.SourceOf(pv); !provider.Info.GetDiscoversClaims() && !slices.ContainsFunc(provider.FirstClaims.GetClaims(), func(c *pb.Claim) bool {
			return slices.Contains(c.GetCsiDrivers(), source.CSIDriver) || slices.Contains(c.GetInTreeSources(), source.InTree)
		}) {
			return fmt.Errorf("%s: it does not claim the %s, so the manager would never ask", pv.Name, source)
		}
		got, err := ask(ctx, provider, pv)
		want, parseErr := labels.ConvertSelectorToLabelsMap(pv.Annotations[ExpectLabels])
		switch kind := pluginsdk.ErrorKind(pv.Annotations[ExpectError]); {
		case parseErr != nil:
			return fmt.Errorf("%s: %s: %w", pv.Name, ExpectLabels, parseErr)
		case kind != "" && pluginsdk.KindOf(err) != kind:
			return fmt.Errorf("%s must get an error of the kind %q, and got %s", pv.Name, kind, describe(got, err))
		case kind != "":
		case len(want) > 0 && !maps.Equal(got, want):
			return fmt.Errorf("%s must get %s, and got %s", pv.Name, describe(want, nil), describe(got, err))
		case len(got) == 0 || slices.Contains(slices.Collect(maps.Values(got)), ""):
			return fmt.Errorf("%s must get labels, none of them empty, and got %s", pv.Name, describe(got, err))
		}
	}
	return nil
}

// baseline returns every volume that we have, with the answer that each gets when it is asked alone.
func (s *suite) baseline(ctx context.Context, provider *child.Instance) (volumes []*v1.PersistentVolume, same func(i int) error) {
	volumes = slices.Concat(s.Volumes, foreign())
	for _, p := range malformed(provider) {
		volumes = append(volumes, p.pv)
	}
	answer := func(i int) (outcome, detail string) {
		got, err := ask(ctx, provider, volumes[i])
		return fmt.Sprint(got, pluginsdk.KindOf(err), err != nil), describe(got, err)
	}
	outcomes, details := make([]string, len(volumes)), make([]string, len(volumes))
	for i := range volumes {
		outcomes[i], details[i] = answer(i)
	}
	return volumes, func(i int) error {
		// A cloud may throttle us, and saying so is the right answer.
		if outcome, detail := answer(i); outcome != outcomes[i] && !strings.Contains(outcome, string(pluginsdk.Throttled)) {
			return fmt.Errorf("a volume of the %s got %s, and when asked alone %s", pluginsdk.SourceOf(volumes[i]), detail, details[i])
		}
		return nil
	}
}

func (s *suite) deadlines(ctx context.Context, provider *child.Instance) error {
	if !has(provider, pluginsdk.CapabilityPVLabeler) {
		return noLabeler
	}
	volumes, same := s.baseline(ctx, provider)
	for i := range 60 {
		short, cancel := context.WithTimeout(ctx, time.Duration(1+i%20)*500*time.Microsecond)
		_, _ = provider.GetLabelsForVolume(short, volumes[i%len(volumes)])
		cancel()
	}
	for i := range volumes {
		if err := same(i); err != nil {
			return fmt.Errorf("after calls that ran out of time, %w", err)
		}
	}
	return nil
}

func (s *suite) concurrency(ctx context.Context, provider *child.Instance) error {
	if !has(provider, pluginsdk.CapabilityPVLabeler) {
		return noLabeler
	}
	volumes, same := s.baseline(ctx, provider)
	failures := make([]error, 200)
	var calls sync.WaitGroup
	for i := range failures {
		calls.Go(func() { failures[i] = same(i % len(volumes)) })
	}
	calls.Wait()
	if err := cmp.Or(failures...); err != nil {
		return fmt.Errorf("among %d calls at once, %w", len(failures), err)
	}
	return nil
}

func (s *suite) spaceReclaim(ctx context.Context, provider *child.Instance) error {
	return s.operate(ctx, provider, pluginsdk.CapabilitySpaceReclaimer, func(ctx context.Context, op pluginsdk.Operation) error {
		result, err := provider.ReclaimSpace(ctx, op)
		if err == nil && result.BytesFreed != nil && *result.BytesFreed < 0 {
			return fmt.Errorf("it says that it freed %d bytes", *result.BytesFreed)
		}
		return err
	})
}

func (s *suite) keyRotation(ctx context.Context, provider *child.Instance) error {
	return s.operate(ctx, provider, pluginsdk.CapabilityKeyRotator, provider.RotateKey)
}

func (s *suite) operate(ctx context.Context, provider *child.Instance, capability pluginsdk.Capability, call func(context.Context, pluginsdk.Operation) error) error {
	switch {
	case !has(provider, capability):
		return skipped("it is no " + capability)
	case !s.Operations:
		return skipped("it changes volumes, so it runs only with --operations")
	}
	if err := waitForClaims(ctx, provider); err != nil {
		return err
	}
	try := func(pv *v1.PersistentVolume, id string, attempt int) error {
		ctx, cancel := context.WithTimeout(ctx, operationLimit)
		defer cancel()
		return call(ctx, pluginsdk.Operation{Volume: pv, RequestID: id, Attempt: attempt, NodeName: pv.Annotations[AttachedTo]})
	}
	for _, pv := range foreign() {
		if err := try(pv, uuid.NewString(), 0); pluginsdk.KindOf(err) == "" {
			return fmt.Errorf("a volume of the %s must get an error with a kind, and got: %w", pluginsdk.SourceOf(pv), cmp.Or(err, errors.New("success")))
		}
	}
	for _, pv := range s.Volumes {
		// The second attempt is what follows when the manager is killed before it has stored the result.
		for id, attempt := uuid.NewString(), 0; attempt < 2; attempt++ {
			if err := try(pv, id, attempt); (err == nil) != (pv.Annotations[ExpectError] == "") {
				return fmt.Errorf("%s, attempt %d: %w", pv.Name, attempt, cmp.Or(err, errors.New("success, though an error is expected")))
			}
		}
	}
	return nil
}

func waitForClaims(ctx context.Context, provider *child.Instance) error {
	synced := provider.FirstClaims.GetSynced()
	if !synced {
		ctx, cancel := context.WithTimeout(ctx, callLimit)
		defer cancel()
		_ = provider.Watch(ctx, func(claims *pb.WatchClaimsResponse) {
			if claims.GetSynced() {
				synced = true
				cancel()
			}
		})
	}
	if !synced {
		return fmt.Errorf("its claims were not synced within %s; does it need --kubeconfig?", callLimit)
	}
	return nil
}
