package pluginsdk

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
)

func TestCapabilityTableCoversTheProtocol(t *testing.T) {
	listed := []string{pb.ProviderService_ServiceDesc.ServiceName}
	for _, capability := range capabilityTable {
		listed = append(listed, capability.service.ServiceName)
	}
	services := pb.File_volumemanager_provider_v1_provider_proto.Services()
	for i := range services.Len() {
		if name := string(services.Get(i).FullName()); !slices.Contains(listed, name) {
			t.Errorf("capabilityTable has no row for %s", name)
		}
	}
}

func TestOnlyImplementedCapabilitiesAreRegistered(t *testing.T) {
	for want, provider := range map[string]any{
		"PVLabeler":      struct{ PVLabeler }{},
		"SpaceReclaimer": struct{ SpaceReclaimer }{},
		"KeyRotator":     struct{ KeyRotator }{},
		"VolumeLister":   struct{ VolumeLister }{},
		"VolumeTagger":   struct{ VolumeTagger }{},
	} {
		s := &server{provider: provider}
		if got := s.capabilities(); !slices.Equal(got, []string{want}) {
			t.Errorf("%T has the capabilities %v, want only %s", provider, got, want)
		}

		grpcServer := grpc.NewServer()
		s.register(grpcServer)
		services := grpcServer.GetServiceInfo()
		if _, ok := services["volumemanager.provider.v1."+want+"Service"]; !ok || len(services) != 2 {
			t.Errorf("%T has the services %v", provider, slices.Sorted(maps.Keys(services)))
		}
	}
}

func TestProviderWithoutCapabilitiesIsInvalid(t *testing.T) {
	s := &server{info: Info{Name: "test"}, provider: struct{}{}}
	if err := s.validate(); !strings.Contains(fmt.Sprint(err), "PVLabeler, SpaceReclaimer, KeyRotator") {
		t.Errorf("got %v, want an error that lists the capabilities", err)
	}
}

func TestAReadOnlyProviderRefusesAManagerThatWrites(t *testing.T) {
	for _, readOnlyFirst := range []bool{true, false} {
		s := &server{provider: struct{ KeyRotator }{}}
		_, first := s.Configure(t.Context(), &pb.ConfigureRequest{ReadOnly: readOnlyFirst})
		_, second := s.Configure(t.Context(), &pb.ConfigureRequest{ReadOnly: !readOnlyFirst})
		if first != nil || (second != nil) != readOnlyFirst || s.isReadOnly() != readOnlyFirst {
			t.Errorf("read-only first is %t: got %v, and then %v", readOnlyFirst, first, second)
		}
	}
}

func TestAReadOnlyProviderRunsNoOperation(t *testing.T) {
	s := &server{provider: struct { // Calling either would panic.
		KeyRotator
		SpaceReclaimer
	}{}}
	if _, err := s.Configure(t.Context(), &pb.ConfigureRequest{ReadOnly: true}); err != nil {
		t.Fatal(err)
	}
	op := &pb.Operation{PersistentVolumeJson: []byte("{}")}
	_, rotation := s.RotateKey(t.Context(), &pb.RotateKeyRequest{Operation: op})
	_, reclaim := s.ReclaimSpace(t.Context(), &pb.ReclaimSpaceRequest{Operation: op})
	if !strings.Contains(fmt.Sprint(rotation), "read-only") || !strings.Contains(fmt.Sprint(reclaim), "read-only") {
		t.Errorf("got %v and %v", rotation, reclaim)
	}
}
