// Package child manages one run of a provider: its process, its output and the calls on its connection. It must not
// know about restarts or routing, which belong to package host.
package child

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/klog/v2"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/wire"
)

const (
	// startTimeout covers the handshake, the configuration and the first WatchClaims message.
	startTimeout = 15 * time.Second
	stopTimeout  = 2 * time.Second
	// maxResponseBytes bounds any one message from a provider.
	maxResponseBytes = 64 << 10
)

// Spec says how to start a provider. It has the same fields as host.Provider.
type Spec struct {
	Name, Path, SHA256 string
	Env                map[string]string
	Config             []byte
	Attach             string
}

// Settings are the same for all providers of a host.
type Settings struct {
	Kubeconfig       []byte
	ManagerNamespace string
	ReadOnly         bool
	// Sockets may be nil. The provider's socket is then removed as soon as the provider is connected.
	Sockets *SocketDir
}

// ErrRejected marks a start that failed because the provider rejected its configuration.
var ErrRejected = errors.New("it rejected its configuration")

// Instance is one run of a provider.
type Instance struct {
	// process, client and tlsConfig are nil for an attached provider.
	process   *process
	client    *plugin.Client
	tlsConfig *tls.Config
	conn      *grpc.ClientConn
	output    *output

	Info *pb.GetInfoResponse
	// InitialSupport is the provider's first list of the drivers and in-tree sources that it supports.
	InitialSupport *pb.WatchClaimsResponse
	// supportStream delivers later versions of that list.
	supportStream     grpc.ServerStreamingClient[pb.WatchClaimsResponse]
	stopSupportStream context.CancelFunc
}

// Launch starts and configures a provider. If that fails, the error includes everything that is known about the cause.
func Launch(ctx context.Context, provider Spec, settings Settings) (*Instance, error) {
	timedOut := fmt.Errorf("it did not finish its handshake and configuration within %s", startTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, timedOut)
	defer cancel()
	env := environment(provider.Env)
	i := &Instance{output: newOutput(klog.FromContext(ctx).WithValues("provider", provider.Name), env)}

	var err error
	if provider.Attach != "" {
		options := append(dialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()))
		i.conn, err = grpc.NewClient("unix://"+provider.Attach, options...)
	} else {
		if err := checkBinary(provider); err != nil {
			return nil, err
		}
		sockets := settings.Sockets
		if sockets == nil {
			if sockets, err = NewSocketDir(); err != nil {
				return nil, err
			}
			// The connection is never made again: when it breaks, the provider is restarted.
			defer sockets.Remove()
		}
		err = i.handshake(ctx, provider.Path, env, sockets.Path)
	}
	if err == nil {
		err = i.configure(ctx, provider, settings)
	}
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return nil, i.Abort(err)
	}
	return i, nil
}

func dialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxResponseBytes)),
		grpc.WithMaxHeaderListSize(maxResponseBytes),
	}
}

func (i *Instance) handshake(ctx context.Context, path string, env []string, socketDir string) error {
	certificate, certificatePEM, err := newClientCertificate()
	if err != nil {
		return err
	}
	i.process = newProcess(ctx, path, i.output)
	// go-plugin has no deadline for connecting to a provider that froze after its handshake line.
	defer context.AfterFunc(ctx, i.process.kill)()
	i.tlsConfig = &tls.Config{
		Certificates: []tls.Certificate{certificate},
		ServerName:   "localhost",
		MinVersion:   tls.VersionTLS12,
	}
	i.client = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  wire.Handshake(),
		VersionedPlugins: wire.Plugins(nil),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		TLSConfig:        i.tlsConfig,
		GRPCDialOptions:  dialOptions(),
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: socketDir},
		SkipHostEnv:      true,
		RunnerFunc: func(_ hclog.Logger, cmd *exec.Cmd, _ string) (runner.Runner, error) {
			i.process.env = append(append(env, cmd.Env...), "PLUGIN_CLIENT_CERT="+string(certificatePEM))
			return i.process, nil
		},
		// At any other level go-plugin parses log lines, and panics on some.
		Logger:     hclog.New(&hclog.LoggerOptions{Level: hclog.Off}),
		SyncStdout: i.output.stream("stdout"),
		SyncStderr: i.output.stream("stderr"),
	})
	protocol, err := i.client.Client()
	if err != nil {
		return i.process.explainHandshake(err)
	}
	i.conn = protocol.(*plugin.GRPCClient).Conn
	return nil
}

func (i *Instance) configure(ctx context.Context, provider Spec, settings Settings) error {
	service := pb.NewProviderServiceClient(i.conn)
	info, err := service.GetInfo(ctx, &pb.GetInfoRequest{})
	if err != nil {
		return fmt.Errorf("getting its info: %w", i.decodeError(ctx, err))
	}
	i.Info = info

	request := &pb.ConfigureRequest{
		ConfigJson:       provider.Config,
		ManagerNamespace: settings.ManagerNamespace,
		ReadOnly:         settings.ReadOnly,
	}
	for request.GetVerbosity() < 10 && klog.FromContext(ctx).V(int(request.GetVerbosity())+1).Enabled() {
		request.Verbosity++
	}
	if i.Info.GetNeedsCluster() {
		request.Kubeconfig = settings.Kubeconfig
	}
	if _, err := service.Configure(ctx, request); err != nil {
		return configureError(i.decodeError(ctx, err))
	}

	// The stream outlives ctx, which only bounds the wait for the first message.
	streamCtx, stopStream := context.WithCancel(context.WithoutCancel(ctx))
	i.stopSupportStream = stopStream
	defer context.AfterFunc(ctx, stopStream)()
	i.supportStream, err = service.WatchClaims(streamCtx, &pb.WatchClaimsRequest{})
	if err == nil {
		i.InitialSupport, err = i.supportStream.Recv()
	}
	if err != nil {
		return fmt.Errorf("getting its supported drivers: %w", i.decodeError(ctx, err))
	}
	return nil
}

// CurrentInfo calls GetInfo again, for the counts of calls in its response.
func (i *Instance) CurrentInfo(ctx context.Context) (*pb.GetInfoResponse, error) {
	info, err := pb.NewProviderServiceClient(i.conn).GetInfo(ctx, &pb.GetInfoRequest{})
	if err != nil {
		return nil, i.decodeError(ctx, err)
	}
	return info, nil
}

// Stop asks the provider to exit, and kills it if it does not. On its own, go-plugin's Kill would wait forever for a
// frozen provider.
func (i *Instance) Stop() {
	if i.stopSupportStream != nil {
		i.stopSupportStream()
	}
	if i.process != nil {
		defer time.AfterFunc(stopTimeout, i.process.kill).Stop()
		i.client.Kill()
	} else if i.conn != nil {
		_ = i.conn.Close()
	}
}

// Abort kills the provider and returns cause with the provider's last lines of stderr added. It also adds the exit
// status, unless the provider was still running and we killed it.
func (i *Instance) Abort(cause error) error {
	message := i.output.redact.Replace(cause.Error())
	if i.process != nil {
		if status := i.process.end(); status != "" {
			message += " (" + status + ")"
		}
	}
	i.Stop()
	if lines := i.output.lastLines(); len(lines) > 0 {
		message += "; its last lines of stderr:\n  " + strings.Join(lines, "\n  ")
	}
	return &failure{message, cause}
}

// failure is an error with a redacted message. It keeps the original cause for errors.Is.
type failure struct {
	message string
	cause   error
}

func (f *failure) Error() string { return f.message }
func (f *failure) Unwrap() error { return f.cause }

// configureError distinguishes a provider that rejected its configuration from one that crashed while handling it.
func configureError(err error) error {
	if pluginsdk.KindOf(err) == pluginsdk.Unavailable {
		return fmt.Errorf("sending its configuration: %w", err)
	}
	return fmt.Errorf("%w: %w", ErrRejected, err)
}

// ExitStatus returns the process's exit code, or -1 if it was killed. Call it only after Stop or Abort.
func (i *Instance) ExitStatus() int { return i.process.cmd.ProcessState.ExitCode() }
