// Package wire holds what the host and a provider must agree on besides the protobuf messages: the handshake and the
// gRPC code for each kind of error. It must not depend on either side.
package wire

import (
	"context"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
)

const (
	// Version is the protocol version in the handshake line.
	Version = 1
	// CookieKey names the environment variable that tells a provider that a manager started it.
	CookieKey = "VOLUME_PROVIDER_COOKIE"
	// CookieValue is that variable's value. It is not a secret.
	CookieValue = "volume-manager.io"
)

// Handshake returns the cookie as a go-plugin handshake configuration.
func Handshake() plugin.HandshakeConfig {
	return plugin.HandshakeConfig{MagicCookieKey: CookieKey, MagicCookieValue: CookieValue}
}

// Codes returns the gRPC code that carries each kind of error.
func Codes() map[string]codes.Code {
	return map[string]codes.Code{
		"not_found":         codes.NotFound,
		"invalid_volume":    codes.InvalidArgument,
		"permission_denied": codes.PermissionDenied,
		"throttled":         codes.ResourceExhausted,
		"unavailable":       codes.Unavailable,
		"unsupported":       codes.Unimplemented,
	}
}

// IsAnswer reports whether a kind of error says something about the volume, and not that a call has failed.
func IsAnswer(kind string) bool {
	code := Codes()[kind]
	return code == codes.NotFound || code == codes.InvalidArgument || code == codes.Unimplemented
}

// Plugins returns the plugin set of each protocol version. The host has no services to register and passes nil.
func Plugins(register func(*grpc.Server)) map[int]plugin.PluginSet {
	return map[int]plugin.PluginSet{Version: {"provider": &grpcPlugin{register: register}}}
}

type grpcPlugin struct {
	plugin.NetRPCUnsupportedPlugin
	register func(*grpc.Server)
}

func (p *grpcPlugin) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	p.register(server)
	return nil
}

func (*grpcPlugin) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}
