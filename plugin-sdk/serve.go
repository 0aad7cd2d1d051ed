package pluginsdk

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"syscall"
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
	// Version defaults to that of the main module, from the binary's build information.
	Version string
	// Claims are the volumes that the provider serves, with every capability that it has.
	Claims Claims
	// NeedsCluster asks for [Config].Kubeconfig.
	NeedsCluster bool
}

const usage = `volume-provider-%[1]s %[2]s is a provider for volume-controller-manager, with the capabilities %[3]v.
The manager starts it: put it in the manager's --plugin-dir, and pass --providers=%[1]s.

Usage:
  volume-provider-%[1]s install DIR    copy this binary into DIR, as an init container does
  volume-provider-%[1]s debug SOCKET   serve on a Unix socket, for a manager with "attach: SOCKET"
  volume-provider-%[1]s --version
`

// Serve is a provider's whole main function, and does not return. The provider implements one or more of [PVLabeler],
// [SpaceReclaimer] and [KeyRotator], and may implement [Configurer] and [ClaimWatcher]. Any PVLabeler of
// k8s.io/cloud-provider will do.
//
// Started by hand, the binary offers `install DIR`, `debug SOCKET` and `--version`.
func Serve(info Info, provider any) {
	if build, ok := debug.ReadBuildInfo(); ok && info.Version == "" {
		info.Version = build.Main.Version
	}
	status, err := run(&server{info: info, provider: provider}, os.Args[1:])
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
	// This is the real stderr. go-plugin later swaps os.Stderr for a pipe, whose last lines a crash would lose.
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: &s.logLevel})))

	help := fmt.Sprintf(usage, s.info.Name, s.info.Version, s.capabilities())
	switch {
	case len(args) == 0 && os.Getenv(wire.CookieKey) == wire.CookieValue:
		go exitWithParent(os.Getppid())
		plugin.Serve(&plugin.ServeConfig{
			HandshakeConfig:  wire.Handshake(),
			VersionedPlugins: wire.Plugins(s.register),
			GRPCServer:       newGRPCServer,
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

// exitWithParent covers what Linux's parent-death signal does not: other systems, and a start through a wrapper script.
func exitWithParent(parent int) {
	for os.Getppid() == parent {
		time.Sleep(time.Second)
	}
	os.Exit(1)
}

// serveSocket serves without a handshake or TLS, so the socket's permissions are what keeps other users out.
func serveSocket(s *server, path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	mask := syscall.Umask(0o077)
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	syscall.Umask(mask)
	if err != nil {
		return err
	}
	grpcServer := newGRPCServer(nil)
	s.register(grpcServer)
	context.AfterFunc(ctx, grpcServer.Stop)
	fmt.Printf("Waiting for a manager. Its --config needs:\n\nproviders:\n- name: %s\n  attach: %s\n", s.info.Name, path)
	return grpcServer.Serve(listener)
}

func newGRPCServer(options []grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append(options,
		grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (resp any, err error) {
			defer finishCall(&err)
			return handle(ctx, req)
		}),
		grpc.StreamInterceptor(func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) (err error) {
			defer finishCall(&err)
			return handle(srv, stream)
		}))...)
}
