package child

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/wire"
)

// process implements go-plugin's runner.Runner. The default runner considers a provider alive as long as its pipes are
// open, and stops reading them after a long line. This one passes go-plugin only the handshake line.
type process struct {
	path   string
	env    []string
	output *output

	// Calling kill cancels killed, which kills the process group. exited is closed once the process is dead and all
	// its output has been read.
	killed context.Context
	kill   context.CancelFunc
	exited chan struct{}
	cmd    *exec.Cmd
	// killRequested is true if kill was called before the process exited. Read it only after exited is closed.
	killRequested bool
	// handshake passes the first line of stdout to go-plugin. firstLine keeps a copy for error messages.
	handshake io.ReadCloser
	firstLine chan string
}

func newProcess(ctx context.Context, path string, out *output) *process {
	killed, kill := context.WithCancel(context.WithoutCancel(ctx))
	return &process{
		path:      path,
		output:    out,
		killed:    killed,
		kill:      kill,
		exited:    make(chan struct{}),
		firstLine: make(chan string, 1),
	}
}

func environment(overrides map[string]string) []string {
	env := os.Environ()
	for name, value := range overrides {
		env = append(env, name+"="+value) // os/exec uses the last value of a duplicated name.
	}
	return env
}

func checkBinary(provider Spec) error {
	stat, err := os.Stat(provider.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("its binary %s does not exist: check the provider's name, and --plugin-dir or its path",
			provider.Path)
	case err != nil:
		return err
	case !stat.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", provider.Path)
	case stat.Mode()&0o111 == 0:
		return fmt.Errorf("%s is not executable (permission denied): run chmod +x on it", provider.Path)
	case provider.SHA256 == "":
		return nil
	}
	file, err := os.Open(provider.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return fmt.Errorf("computing the checksum of %s: %w", provider.Path, err)
	}
	if sum := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(sum, provider.SHA256) {
		return fmt.Errorf("refusing to launch %s: its sha256 checksum is %s, but the configuration requires %s",
			provider.Path, sum, provider.SHA256)
	}
	return nil
}

func (p *process) Start(context.Context) error {
	stdout, stdoutWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdoutWriter.Close()
	stderr, stderrWriter, err := os.Pipe()
	if err != nil {
		return errors.Join(err, stdout.Close())
	}
	defer stderrWriter.Close()

	cmd := exec.CommandContext(p.killed, p.path)
	cmd.Env = p.env
	cmd.Stdout = stdoutWriter
	cmd.Stderr = stderrWriter
	cmd.SysProcAttr = processAttributes()
	handshake, handshakeWriter := io.Pipe()
	p.handshake = handshake

	var readers sync.WaitGroup
	readers.Go(func() { p.output.copy("stderr", stderr) })
	readers.Go(func() {
		buffered := bufio.NewReader(stdout)
		line, _ := buffered.ReadSlice('\n') // After an error, use what was read so far.
		p.firstLine <- strings.TrimSpace(string(line))
		_, _ = handshakeWriter.Write(line)
		_ = handshakeWriter.Close()
		p.output.copy("stdout", buffered)
	})

	started := make(chan error)
	go func() {
		// The parent-death signal is sent when the thread that forked exits, so hold that thread until the child exits.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // The outcome is in ProcessState.
			p.killRequested = p.killed.Err() != nil
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		}
		// A grandchild that left the process group could keep the pipes open forever.
		deadline := time.Now().Add(250 * time.Millisecond)
		_ = stdout.SetReadDeadline(deadline)
		_ = stderr.SetReadDeadline(deadline)
		readers.Wait()
		_ = stdout.Close()
		_ = stderr.Close()
	}()
	switch err := <-started; {
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%w: it is not a valid executable, or was built for an architecture other than %s/%s",
			err, runtime.GOOS, runtime.GOARCH)
	case err != nil:
		return err
	}
	p.cmd = cmd
	return nil
}

// explainHandshake replaces go-plugin's generic handshake error with one based on what the provider printed.
func (p *process) explainHandshake(err error) error {
	if p.cmd == nil {
		return err
	}
	line := <-p.firstLine
	fields := strings.Split(line, "|")
	switch {
	case line == "":
		return errors.New("it printed no handshake line: it failed to start, or is not a provider plugin")
	case len(fields) < 4 || fields[0] != "1":
		return fmt.Errorf("it printed %.200q to stdout instead of the handshake line: "+
			"it is not a provider plugin, or it writes to stdout before the handshake", line)
	case fields[1] != strconv.Itoa(wire.Version):
		return fmt.Errorf("it uses protocol version %.20s, but this manager uses version %d: "+
			"upgrade whichever is older", fields[1], wire.Version)
	}
	return fmt.Errorf("its handshake failed: %w", err)
}

// end kills the process and returns its exit status. A process that is already exiting gets a moment to finish.
// The status is empty if our own SIGKILL ended the process: it explains nothing, and would look like an OOM kill.
func (p *process) end() string {
	defer p.kill()
	if p.cmd == nil {
		return ""
	}
	_ = p.Kill(context.Background())
	status, _ := p.cmd.ProcessState.Sys().(syscall.WaitStatus)
	if p.killRequested && status.Signal() == syscall.SIGKILL {
		return ""
	}
	return p.cmd.ProcessState.String()
}

func (p *process) Kill(context.Context) error {
	defer time.AfterFunc(100*time.Millisecond, p.kill).Stop()
	<-p.exited
	return nil
}

func (p *process) Wait(context.Context) error {
	<-p.exited
	return nil
}

func (p *process) ID() string {
	if p.cmd == nil {
		return ""
	}
	return strconv.Itoa(p.cmd.Process.Pid)
}

func (p *process) Name() string                  { return p.path }
func (p *process) Stdout() io.ReadCloser         { return p.handshake }
func (*process) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (*process) Diagnose(context.Context) string { return "" }

func (*process) PluginToHost(network, address string) (string, string, error) {
	if network != "unix" {
		return "", "", fmt.Errorf("it listens on %.20q, but must listen on a Unix socket", network)
	}
	return network, address, nil
}

func (*process) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
