package pluginsdk

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/wire"
)

// Info describes a provider.
type Info struct {
	// Name is NAME in the binary's name, volume-provider-NAME.
	Name string
	// Version defaults to the main module's version, taken from the binary's build information.
	Version string
	// Claims lists the drivers and in-tree sources that the provider supports. It applies to all its capabilities.
	Claims Claims
	// NeedsCluster asks the manager to set [Config].Kubeconfig.
	NeedsCluster bool
	// ReclaimCalls is for a [SpaceReclaimer] that makes several calls in turn, each with [Operation].Timeout. The
	// deadline of the whole reclaim is that many timeouts. 0 means 1.
	ReclaimCalls int
	// SeparateZones is for a [PVLabeler] whose storage system has zones of its own, which need not be those of the
	// Nodes. The manager then writes a zone or a region only if a Node is in it. Otherwise it trusts an autoscaler to
	// add a Node to an empty zone whose name begins with its region's.
	SeparateZones bool
}

const usage = `volume-provider-%[1]s %[2]s is a provider for volume-controller-manager, with the capabilities %[3]v.
The manager starts it: put it in the manager's --plugin-dir, and pass --providers=%[1]s.

Usage:
  volume-provider-%[1]s install DIR    copy this binary into DIR, as an init container does
  volume-provider-%[1]s debug SOCKET   serve on a Unix socket, for a manager with "attach: SOCKET"
  volume-provider-%[1]s --version
`

// Serve runs a provider and does not return. It is the only call that a provider's main function needs. The provider
// must implement the interface of at least one [Capability], and may implement [Configurer] and [ClaimWatcher].
// Any PVLabeler of k8s.io/cloud-provider can be passed unchanged.
//
// When run from a shell, the binary supports `install DIR`, `debug SOCKET` and `--version`.
func Serve(info Info, provider any) {
	status, err := run(newServer(info, provider), os.Args[1:])
	if err != nil {
		fmt.Fprintf(os.Stderr, "volume-provider-%s: %v\n", info.Name, err)
		status = 1
	}
	os.Exit(status)
}

func run(s *server, args []string) (status int, err error) {
	if err := s.validate(); err != nil {
		return 0, err
	}
	logOptions := &slog.HandlerOptions{Level: &s.logLevel}
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, logOptions)))

	help := fmt.Sprintf(usage, s.info.Name, s.info.Version, s.capabilities())
	switch {
	case len(args) == 0 && os.Getenv(wire.CookieKey) == wire.CookieValue:
		// Log to the real stderr. go-plugin replaces os.Stderr with a pipe, which loses its last lines in a crash.
		slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, logOptions)))
		go exitWithParent(os.Getppid())
		plugin.Serve(&plugin.ServeConfig{
			HandshakeConfig:  wire.Handshake(),
			VersionedPlugins: wire.Plugins(s.register),
			GRPCServer:       s.newGRPCServer,
			Logger:           hclog.New(&hclog.LoggerOptions{Level: hclog.Error}),
		})
	case len(args) == 2 && args[0] == "install":
		err = install("volume-provider-"+s.info.Name, args[1])
	case len(args) == 2 && args[0] == "debug":
		err = serveSocket(s, args[1])
	case len(args) == 1 && (args[0] == "--version" || args[0] == "version"):
		fmt.Printf("volume-provider-%s %s\n", s.info.Name, s.info.Version)
	case len(args) == 1 && (args[0] == "--help" || args[0] == "-h" || args[0] == "help"):
		fmt.Print(help)
	default:
		fmt.Fprint(os.Stderr, help)
		status = 2
	}
	return status, err
}

// exitWithParent exits when the parent process does. It covers the cases that Linux's parent-death signal misses: other
// operating systems, and a provider that is started by a wrapper script.
func exitWithParent(parent int) {
	for os.Getppid() == parent {
		time.Sleep(time.Second)
	}
	os.Exit(1)
}

func (s *server) newGRPCServer(options []grpc.ServerOption) *grpc.Server {
	options = append(options, grpc.UnaryInterceptor(s.interceptUnary), grpc.StreamInterceptor(interceptStream))
	return grpc.NewServer(options...)
}

func (s *server) interceptUnary(
	ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler,
) (_ any, err error) {
	defer finishCall(&err)
	stop := context.AfterFunc(ctx, func() { s.overdueCalls.Add(1) })
	defer func() {
		if !stop() {
			s.overdueCalls.Add(-1)
		}
	}()
	response, err := next(ctx, req)
	deadline, hasDeadline := ctx.Deadline() // A socket's deadline can fire just before the context's.
	isLate := ctx.Err() != nil || (hasDeadline && !time.Now().Before(deadline))
	if isLate && (err == nil || wire.IsAnswer(string(KindOf(err)))) {
		s.lateAnswers.Add(1)
	}
	return response, err
}

func interceptStream(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) (err error) {
	defer finishCall(&err)
	return next(srv, stream)
}
