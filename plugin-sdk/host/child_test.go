package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// The test binary doubles as the provider. This variable selects how it behaves.
const roleVariable = "TEST_PROVIDER_ROLE"

func TestMain(m *testing.M) {
	info := pluginsdk.Info{Name: "test", Claims: pluginsdk.Claims{CSIDrivers: []string{"test.example.com"}}}
	switch os.Getenv(roleVariable) {
	case "":
		os.Exit(m.Run())
	case "noisy":
		fmt.Println("Welcome to our provider!")
	case "listing":
		pluginsdk.Serve(info, &listing{})
	case "discovering":
		pluginsdk.Serve(info, &discovering{})
	}
	pluginsdk.Serve(info, &scripted{})
}

// scripted is a provider that treats each volume handle as a command to run.
type scripted struct {
	Zone string `json:"zone"`
}

func (s *scripted) Configure(_ context.Context, config pluginsdk.Config) error {
	return config.Decode(s)
}

func (s *scripted) GetLabelsForVolume(ctx context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	labels := map[string]string{"zone": s.Zone, "pid": strconv.Itoa(os.Getpid()), "env": os.Getenv("TEST_SETTING")}
	switch command, argument, _ := strings.Cut(pv.Spec.CSI.VolumeHandle, " "); command {
	case "fail":
		return nil, fmt.Errorf("wrapped: %w", pluginsdk.Errorf(pluginsdk.ErrorKind(argument), "as asked"))
	case "throttle":
		return nil, pluginsdk.Throttledf(7*time.Second, "as asked")
	case "panic":
		panic("as asked")
	case "crash":
		os.Exit(3)
	case "block":
		<-ctx.Done()
		return nil, errors.Join(ctx.Err(), os.WriteFile(argument, nil, 0o600))
	case "grandchild":
		cmd := exec.Command("sleep", "600")
		cmd.Stdout, cmd.Stderr = os.NewFile(1, "stdout"), os.NewFile(2, "stderr")
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: argument == "detached"}
		if err := cmd.Start(); err != nil {
			return nil, err
		}
		labels["grandchild"] = strconv.Itoa(cmd.Process.Pid)
	case "flood":
		// Write to both the real descriptors and the pipes that go-plugin replaces them with.
		for i, out := range []*os.File{os.NewFile(1, "stdout"), os.NewFile(2, "stderr"), os.Stdout, os.Stderr} {
			fmt.Fprintln(out, `{"@message": 1, "@level": [], "@timestamp": {}}`)
			fmt.Fprintf(out, "\xff\x1b[2J\n%s\nsurvived %d\n", strings.Repeat("x", 10<<20), i)
			keepOpen = append(keepOpen, out)
		}
	case "leak":
		fmt.Fprintln(os.Stderr, "using", os.Getenv("TEST_SECRET"))
		return nil, fmt.Errorf("bad key %s", os.Getenv("TEST_SECRET"))
	case "log":
		slog.Debug("Details")
		slog.Warn("Slow disk", "disk", "d-1", "bytes", 1<<60, "provider", "another", "a\nb", os.Getenv("TEST_SECRET"))
		slog.Error("Broken disk", "err", errors.New("no space"))
		slog.Info("Attached", "msg", "from the cloud")
		fmt.Fprintln(os.Stderr, `{"level": "INFO", "msg": "Signed in", "as": "correct\u0022horse\u005cbattery"}`)
	case "label":
		key, value, _ := strings.Cut(argument, "=")
		labels[key] = value
	case "many":
		n, _ := strconv.Atoi(argument)
		for i := range n {
			labels[fmt.Sprint("label-", i)] = "value"
		}
	}
	return labels, nil
}

// keepOpen stops a finalizer from closing the real descriptors.
var keepOpen []*os.File

// discovering is a provider that supports the drivers listed in a file. It is not synced while the file is missing.
type discovering struct{ scripted }

func (*discovering) WatchClaims(
	ctx context.Context, update func(map[pluginsdk.Capability]pluginsdk.Claims, bool),
) error {
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		content, err := os.ReadFile(os.Getenv("TEST_DRIVERS_FILE"))
		supported := pluginsdk.Claims{CSIDrivers: strings.Fields(string(content))}
		update(map[pluginsdk.Capability]pluginsdk.Claims{pluginsdk.CapabilityPVLabeler: supported}, err == nil)
	}
	return nil
}
