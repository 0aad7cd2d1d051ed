package host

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

	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/wire"
)

const (
	// startDeadline covers the handshake, the configuration and the first claims.
	startDeadline = 15 * time.Second
	stopDeadline  = 2 * time.Second
	// maxAnswerBytes bounds any one message from a provider.
	maxAnswerBytes = 64 << 10
)

// instance is one run of a provider.
type instance struct {
	// process and client are nil for an attached provider.
	process *process
	client  *plugin.Client
	conn    *grpc.ClientConn
	output  *output

	info        *pb.GetInfoResponse
	claims      grpc.ServerStreamingClient[pb.WatchClaimsResponse]
	firstClaims *pb.WatchClaimsResponse
	endClaims   context.CancelFunc
}

// launch returns a configured provider, or an error that tells all that is known of why there is none.
func (h *Host) launch(ctx context.Context, provider Provider) (*instance, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startDeadline, fmt.Errorf("it did not finish its handshake and configuration within %s", startDeadline))
	defer cancel()
	env := environment(provider.Env)
	i := &instance{output: newOutput(klog.FromContext(ctx).WithValues("provider", provider.Name), env)}

	var err error
	if provider.Attach != "" {
		i.conn, err = grpc.NewClient("unix://"+provider.Attach, append(dialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	} else {
		if err := checkBinary(provider); err != nil {
			return nil, err
		}
		err = i.handshake(ctx, provider.Path, env, h.sockets.path)
	}
	if err == nil {
		err = i.configure(ctx, provider, h.options)
	}
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return nil, i.abort(err)
	}
	return i, nil
}

func dialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswerBytes)),
		grpc.WithMaxHeaderListSize(maxAnswerBytes),
	}
}

func (i *instance) handshake(ctx context.Context, path string, env []string, socketDir string) error {
	certificate, certificatePEM, err := newClientCertificate()
	if err != nil {
		return err
	}
	i.process = newProcess(ctx, path, i.output)
	// go-plugin has no deadline for connecting to a provider that froze after its handshake line.
	defer context.AfterFunc(ctx, i.process.kill)()
	i.client = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  wire.Handshake(),
		VersionedPlugins: wire.Plugins(nil),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		TLSConfig:        &tls.Config{Certificates: []tls.Certificate{certificate}, ServerName: "localhost", MinVersion: tls.VersionTLS12},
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

func (i *instance) configure(ctx context.Context, provider Provider, options Options) (err error) {
	service := pb.NewProviderServiceClient(i.conn)
	if i.info, err = service.GetInfo(ctx, &pb.GetInfoRequest{}); err != nil {
		return fmt.Errorf("asking for its info: %w", i.decodeError(ctx, err))
	}
	request := &pb.ConfigureRequest{ConfigJson: provider.Config, ManagerNamespace: options.ManagerNamespace, ReadOnly: options.ReadOnly}
	for request.GetVerbosity() < 10 && klog.FromContext(ctx).V(int(request.GetVerbosity())+1).Enabled() {
		request.Verbosity++
	}
	if i.info.GetNeedsCluster() {
		request.Kubeconfig = options.Kubeconfig
	}
	if _, err := service.Configure(ctx, request); err != nil {
		return fmt.Errorf("it rejected its configuration: %w", i.decodeError(ctx, err))
	}

	streaming, endClaims := context.WithCancel(context.WithoutCancel(ctx))
	i.endClaims = endClaims
	defer context.AfterFunc(ctx, endClaims)()
	if i.claims, err = service.WatchClaims(streaming, &pb.WatchClaimsRequest{}); err == nil {
		i.firstClaims, err = i.claims.Recv()
	}
	if err != nil {
		return fmt.Errorf("asking for its claims: %w", i.decodeError(ctx, err))
	}
	return nil
}

// stop asks the provider to exit, and kills it if it does not: go-plugin's Kill would wait for a frozen one for ever.
func (i *instance) stop() {
	if i.endClaims != nil {
		i.endClaims()
	}
	if i.process != nil {
		defer time.AfterFunc(stopDeadline, i.process.kill).Stop()
		i.client.Kill()
	} else if i.conn != nil {
		_ = i.conn.Close()
	}
}

// abort kills the provider, and adds its exit status and last words to the cause.
func (i *instance) abort(cause error) error {
	message := i.output.redact.Replace(cause.Error())
	if i.process != nil {
		if status := i.process.end(); status != "" {
			message += " (" + status + ")"
		}
	}
	i.stop()
	if lines := i.output.lastLines(); len(lines) > 0 {
		message += "; its last lines of stderr:\n  " + strings.Join(lines, "\n  ")
	}
	return errors.New(message)
}
