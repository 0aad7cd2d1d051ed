package pluginsdk

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	v1 "k8s.io/api/core/v1"

	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/wire"
)

// server implements the gRPC services by calling a provider's plain Go methods.
type server struct {
	pb.UnimplementedProviderServiceServer
	pb.UnimplementedPVLabelerServiceServer
	pb.UnimplementedSpaceReclaimerServiceServer
	pb.UnimplementedKeyRotatorServiceServer
	pb.UnimplementedVolumeListerServiceServer
	pb.UnimplementedVolumeTaggerServiceServer

	info     Info
	provider any
	logLevel slog.LevelVar
	// overdueCalls counts the calls that are still running after their context is done, and lateAnswers those that then
	// returned an answer.
	overdueCalls, lateAnswers atomic.Int32

	configureMu sync.Mutex
	configured  *pb.ConfigureRequest
}

func newServer(info Info, provider any) *server {
	if build, ok := debug.ReadBuildInfo(); ok && info.Version == "" {
		info.Version = build.Main.Version
	}
	return &server{info: info, provider: provider}
}

// capabilities returns the names of the capabilities that the provider implements.
func (s *server) capabilities() []string {
	var found []string
	for _, capability := range capabilityTable {
		if capability.implementedBy(s.provider) {
			found = append(found, string(capability.name))
		}
	}
	return found
}

// validate catches mistakes that would let a provider start but never receive a call.
func (s *server) validate() error {
	_, discovers := s.provider.(ClaimWatcher)
	switch {
	case s.info.Name == "":
		return errors.New("no name: set Info.Name")
	case len(s.capabilities()) == 0:
		var names []string
		for _, capability := range capabilityTable {
			names = append(names, string(capability.name))
		}
		return fmt.Errorf("%T must implement at least one of %s: "+
			"check the method signatures, and whether the methods have a pointer receiver",
			s.provider, strings.Join(names, ", "))
	case !discovers && len(s.info.Claims.CSIDrivers)+len(s.info.Claims.InTreeSources) == 0:
		return errors.New("no supported drivers or in-tree sources: set Info.Claims or implement ClaimWatcher")
	}
	return nil
}

func (s *server) register(grpcServer *grpc.Server) {
	pb.RegisterProviderServiceServer(grpcServer, s)
	for _, capability := range capabilityTable {
		if capability.implementedBy(s.provider) {
			grpcServer.RegisterService(capability.service, s)
		}
	}
}

func (s *server) GetInfo(context.Context, *pb.GetInfoRequest) (*pb.GetInfoResponse, error) {
	_, discovers := s.provider.(ClaimWatcher)
	return &pb.GetInfoResponse{
		Name:            s.info.Name,
		Version:         s.info.Version,
		Capabilities:    s.capabilities(),
		NeedsCluster:    s.info.NeedsCluster,
		DiscoversClaims: discovers,
		ReclaimCalls:    int32(s.info.ReclaimCalls),
		SeparateZones:   s.info.SeparateZones,
		OverdueCalls:    new(s.overdueCalls.Load()),
		LateAnswers:     new(s.lateAnswers.Load()),
	}, nil
}

func (s *server) Configure(ctx context.Context, req *pb.ConfigureRequest) (*pb.ConfigureResponse, error) {
	s.configureMu.Lock()
	defer s.configureMu.Unlock()
	// In `debug` mode several managers may attach in turn, but the provider must still be configured only once.
	if s.configured != nil {
		return &pb.ConfigureResponse{}, s.checkSameSettings(req)
	}
	if req.GetVerbosity() >= 4 {
		s.logLevel.Set(slog.LevelDebug)
	}
	config := Config{
		JSON:             req.GetConfigJson(),
		Kubeconfig:       req.GetKubeconfig(),
		ManagerNamespace: req.GetManagerNamespace(),
		ReadOnly:         req.GetReadOnly(),
	}
	var err error
	if configurer, ok := s.provider.(Configurer); ok {
		err = configurer.Configure(ctx, config)
	} else {
		err = config.Decode(&struct{}{})
	}
	if err != nil {
		return nil, err
	}
	s.configured = req
	return &pb.ConfigureResponse{}, nil
}

// checkSameSettings returns an error if the provider, as it was first configured, cannot be used by another manager.
func (s *server) checkSameSettings(req *pb.ConfigureRequest) error {
	switch wasReadOnly := s.configured.GetReadOnly(); {
	case !bytes.Equal(s.configured.GetConfigJson(), req.GetConfigJson()):
		return errors.New("already configured with different settings: restart the provider")
	case wasReadOnly && !req.GetReadOnly():
		return errors.New("already configured as read-only, by a command such as plan: restart the provider")
	case !wasReadOnly && req.GetReadOnly() && s.info.NeedsCluster:
		return errors.New("already configured to write to the cluster: restart the provider")
	}
	return nil
}

func (s *server) isReadOnly() bool {
	s.configureMu.Lock()
	defer s.configureMu.Unlock()
	return s.configured.GetReadOnly()
}

func (s *server) WatchClaims(_ *pb.WatchClaimsRequest, stream pb.ProviderService_WatchClaimsServer) error {
	var sendMu sync.Mutex
	update := func(supported map[Capability]Claims, synced bool) {
		message := &pb.WatchClaimsResponse{Synced: synced}
		for capability, sources := range supported {
			message.Claims = append(message.Claims, &pb.Claim{
				Capability:    string(capability),
				CsiDrivers:    sources.CSIDrivers,
				InTreeSources: sources.InTreeSources,
				Hint:          fitMessage(sources.Hint),
			})
		}
		sendMu.Lock()
		defer sendMu.Unlock()
		_ = stream.Send(message) // A failed send also cancels the stream's context.
	}
	if watcher, ok := s.provider.(ClaimWatcher); ok {
		update(nil, false)
		if err := watcher.WatchClaims(stream.Context(), update); err != nil {
			return err
		}
	} else {
		fixed := map[Capability]Claims{}
		for _, capability := range s.capabilities() {
			fixed[Capability(capability)] = s.info.Claims
		}
		update(fixed, true)
	}
	<-stream.Context().Done()
	return nil
}

func (s *server) GetLabelsForVolume(
	ctx context.Context, req *pb.GetLabelsForVolumeRequest,
) (*pb.GetLabelsForVolumeResponse, error) {
	pv, err := decodeVolume(req.GetPersistentVolumeJson())
	if err != nil {
		return nil, err
	}
	labels, err := s.provider.(PVLabeler).GetLabelsForVolume(ctx, pv)
	return &pb.GetLabelsForVolumeResponse{Labels: labels}, err
}

func (s *server) ReclaimSpace(ctx context.Context, req *pb.ReclaimSpaceRequest) (*pb.ReclaimSpaceResponse, error) {
	op, err := decodeOperation(req.GetOperation())
	if err != nil {
		return nil, err
	}
	if s.isReadOnly() {
		return nil, errors.New("refusing to reclaim space, as the provider is read-only")
	}
	result, err := s.provider.(SpaceReclaimer).ReclaimSpace(ctx, op)
	return &pb.ReclaimSpaceResponse{
		BytesFreed:  result.BytesFreed,
		Message:     fitMessage(result.Message),
		SkippedCall: fitMessage(result.SkippedCall),
	}, err
}

func (s *server) RotateKey(ctx context.Context, req *pb.RotateKeyRequest) (*pb.RotateKeyResponse, error) {
	op, err := decodeOperation(req.GetOperation())
	if err != nil {
		return nil, err
	}
	if s.isReadOnly() {
		return nil, errors.New("refusing to rotate a key, as the provider is read-only")
	}
	return &pb.RotateKeyResponse{}, s.provider.(KeyRotator).RotateKey(ctx, op)
}

func (s *server) CheckOperation(
	ctx context.Context, req *pb.CheckOperationRequest,
) (*pb.CheckOperationResponse, error) {
	op, err := decodeOperation(req.GetOperation())
	if err != nil {
		return nil, err
	}
	response := &pb.CheckOperationResponse{}
	if checker, ok := s.provider.(OperationChecker); ok {
		if problem := checker.CheckOperation(ctx, Capability(req.GetCapability()), op); problem != nil {
			response.Problem = fitMessage(problem.Error())
		}
	}
	return response, nil
}

func decodeOperation(op *pb.Operation) (Operation, error) {
	pv, err := decodeVolume(op.GetPersistentVolumeJson())
	return Operation{
		Volume:    pv,
		RequestID: op.GetRequestId(),
		Attempt:   int(op.GetAttempt()),
		NodeName:  op.GetNodeName(),
		Timeout:   time.Duration(op.GetTimeoutMs()) * time.Millisecond,
	}, err
}

// decodeVolume ignores unknown fields because the manager may be built with a newer k8s.io/api.
func decodeVolume(data []byte) (*v1.PersistentVolume, error) {
	pv := &v1.PersistentVolume{}
	if err := json.Unmarshal(data, pv); err != nil {
		return nil, Errorf(InvalidVolume, "decoding the PersistentVolume: %w", err)
	}
	return pv, nil
}

// finishCall is deferred in every call. It turns a panic into that call's error, and an error into a gRPC status.
func finishCall(err *error) {
	if cause := recover(); cause != nil {
		slog.Error("Recovered from a panic in a call", "cause", cause, "stack", string(debug.Stack()))
		*err = fmt.Errorf("the provider panicked: %v", cause)
	}
	if *err == nil {
		return
	}
	// Do not forward a gRPC status from the provider's own backend: its NotFound may not mean that the volume is gone.
	kind := KindOf(*err)
	code, typed := wire.Codes()[string(kind)]
	if !typed {
		code = status.FromContextError(*err).Code()
	}
	result := status.New(code, fitMessage((*err).Error()))
	if code == codes.ResourceExhausted {
		retry := &errdetails.RetryInfo{RetryDelay: durationpb.New(RetryAfter(*err))}
		if detailed, detailErr := result.WithDetails(retry); detailErr == nil {
			result = detailed
		}
	}
	*err = result.Err()
}

// fitMessage truncates text to fit in a gRPC header, and drops invalid UTF-8, which a protobuf string cannot hold.
func fitMessage(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), 2048)], "")
}
