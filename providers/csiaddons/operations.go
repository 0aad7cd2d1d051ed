package csiaddons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	pb "github.com/volumecontrollermanager/volume-controller-manager/providers/csiaddons/internal/sidecarpb"
)

// knownDriver returns what is known, if that includes the volume's driver.
func (p *Provider) knownDriver(op pluginsdk.Operation) (*snapshot, string, error) {
	known, driver := p.registry.current.Load(), pluginsdk.SourceOf(op.Volume).CSIDriver
	switch _, seen := known.drivers[driver]; {
	case driver == "":
		return nil, "", pluginsdk.Errorf(pluginsdk.Unsupported, "volume %s has no CSI driver", op.Volume.Name)
	case !seen:
		return nil, "", pluginsdk.Errorf(pluginsdk.Unavailable, "driver %s has no sidecar in the provider's namespaces", driver)
	}
	return known, driver, nil
}

// onNode returns nil if the driver lacks the ability. Controller sidecars register a node too, so the ability decides.
func (s *snapshot) onNode(driver, node string, wanted ability) (*sidecar, error) {
	found, err := s.find(wanted, func(c sidecar) bool { return c.driver == driver && c.node == node })
	if found == nil && err == nil && s.mayHave(driver, wanted) {
		err = pluginsdk.Errorf(pluginsdk.Unavailable, "node %s has no csi-addons sidecar of driver %s for this", node, driver)
	}
	return found, err
}

// mayHave is true also for a driver of which no sidecar has answered yet.
func (s *snapshot) mayHave(driver string, wanted ability) bool {
	if s.drivers[driver] != 0 {
		return s.drivers[driver]&wanted != 0
	}
	_, silent := s.find(wanted, func(c sidecar) bool { return c.driver == driver })
	return silent != nil
}

// leader returns the controller sidecar that holds the driver's Lease, or nil if the driver has no offline reclaim.
func (p *Provider) leader(ctx context.Context, known *snapshot, driver string) (*sidecar, error) {
	namespaces, anySilent := sets.New[string](), false
	for s, answer := range known.sidecars {
		if s.driver == driver {
			namespaces.Insert(s.namespace)
			anySilent = anySilent || !answer.answered
		}
	}
	needed := known.drivers[driver]&reclaimOffline != 0
	if !needed && !anySilent {
		return nil, nil
	}
	name := leaseForm(driver) + "-csi-addons"
	missing := fmt.Sprintf("nobody holds the Lease %s", name)
	for _, namespace := range sets.List(namespaces) {
		lease, err := p.kube.CoordinationV1().Leases(namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, fromAPIServer("reading the Lease "+namespace+"/"+name, err)
		}
		if holder := ptr.Deref(lease.Spec.HolderIdentity, ""); holder != "" {
			found, err := known.find(reclaimOffline, func(c sidecar) bool {
				return c.driver == driver && c.namespace == namespace && leaseForm(c.pod) == leaseForm(holder)
			})
			if found != nil || err != nil {
				return found, err
			}
			missing = fmt.Sprintf("%.253s, which holds the Lease %s/%s, is no living sidecar", holder, namespace, name)
		}
	}
	if !needed {
		return nil, nil
	}
	return nil, pluginsdk.Errorf(pluginsdk.Unavailable, "driver %s has no leading controller sidecar: %s", driver, missing)
}

// ReclaimSpace implements [pluginsdk.SpaceReclaimer]: the node call, then the controller call, with their figures added up.
func (p *Provider) ReclaimSpace(ctx context.Context, op pluginsdk.Operation) (pluginsdk.ReclaimResult, error) {
	var result pluginsdk.ReclaimResult
	known, driver, err := p.knownDriver(op)
	if err != nil {
		return result, err
	}
	var node *sidecar
	if op.NodeName != "" {
		if node, err = known.onNode(driver, op.NodeName, reclaimOnline); err != nil {
			return result, err
		}
	}
	leader, err := p.leader(ctx, known, driver)
	if err != nil {
		return result, err
	}
	if node == nil && leader == nil && op.NodeName == "" && known.mayHave(driver, reclaimOnline) {
		return result, pluginsdk.Errorf(pluginsdk.Unavailable, "volume %s is not attached to a node, and driver %s reclaims only there", op.Volume.Name, driver)
	}

	var skipped []string
	ran := false
	for _, step := range []struct {
		name string
		to   *sidecar
		send func(pb.ReclaimSpaceClient, context.Context, *pb.Volume, ...grpc.CallOption) (*pb.Reclaimed, error)
	}{
		{"node call NodeReclaimSpace", node, pb.ReclaimSpaceClient.NodeReclaimSpace},
		{"controller call ControllerReclaimSpace", leader, pb.ReclaimSpaceClient.ControllerReclaimSpace},
	} {
		if step.to == nil {
			continue
		}
		var answer *pb.Reclaimed
		err := p.dialer.call(ctx, step.to.address, func(ctx context.Context, conn *grpc.ClientConn) (err error) {
			answer, err = step.send(pb.NewReclaimSpaceClient(conn), ctx, &pb.Volume{PvName: op.Volume.Name})
			return err
		})
		if status.Code(err) == codes.Unimplemented {
			skipped = append(skipped, fmt.Sprintf("The %s was skipped, as the driver answered Unimplemented (%.200s).", step.name, status.Convert(err).Message()))
			continue
		} else if err != nil {
			return pluginsdk.ReclaimResult{}, fromSidecar(ctx, "the "+step.name, step.to, err)
		}
		if ran = true; answer.GetPreUsage() != nil && answer.GetPostUsage() != nil {
			result.BytesFreed = new(ptr.Deref(result.BytesFreed, 0) + max(answer.GetPreUsage().GetUsageBytes()-answer.GetPostUsage().GetUsageBytes(), 0))
		}
	}
	if result.Message = strings.Join(skipped, " "); !ran {
		return pluginsdk.ReclaimResult{}, pluginsdk.Errorf(pluginsdk.Unsupported, "no call ran. %s", cmp.Or(result.Message, "Driver "+driver+" has no space reclaim."))
	}
	return result, nil
}

// RotateKey implements [pluginsdk.KeyRotator].
func (p *Provider) RotateKey(ctx context.Context, op pluginsdk.Operation) error {
	known, driver, err := p.knownDriver(op)
	if err != nil {
		return err
	}
	if op.NodeName == "" {
		return pluginsdk.Errorf(pluginsdk.Unavailable, "volume %s is not attached to a node, which a rotation needs", op.Volume.Name)
	}
	node, err := known.onNode(driver, op.NodeName, rotateKeys)
	if node == nil {
		return cmp.Or(err, pluginsdk.Errorf(pluginsdk.Unsupported, "driver %s has no key rotation", driver))
	}
	err = p.dialer.call(ctx, node.address, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewEncryptionKeyRotationClient(conn).EncryptionKeyRotate(ctx, &pb.Volume{PvName: op.Volume.Name})
		return err
	})
	if err != nil {
		return fromSidecar(ctx, "EncryptionKeyRotate", node, err)
	}
	return nil
}

// fromSidecar takes only Unimplemented as final. A sidecar also says InvalidArgument when it cannot read the volume or
// its Secret, and Aborted when the volume is busy.
func fromSidecar(ctx context.Context, call string, to *sidecar, err error) error {
	if ctx.Err() != nil || pluginsdk.KindOf(err) != "" {
		return errors.Join(ctx.Err(), err)
	}
	answer, kind := status.Convert(err), pluginsdk.Unavailable
	switch answer.Code() {
	case codes.Unimplemented:
		kind = pluginsdk.Unsupported
	case codes.Unauthenticated, codes.PermissionDenied:
		kind = pluginsdk.PermissionDenied
	}
	return pluginsdk.Errorf(kind, "%s at %s on node %s: %s: %s", call, to, to.node, answer.Code(), answer.Message())
}
