package host

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

func providerInRole(t *testing.T, role string) Provider {
	return Provider{
		Name:   role,
		Path:   h.Must(os.Executable())(t),
		Env:    map[string]string{roleVariable: role},
		Config: []byte(`{"zone": "` + role + `"}`),
	}
}

// script returns a provider that is a shell script. SELF in body stands for the path of the test binary.
func script(t *testing.T, body string) Provider {
	provider := providerInRole(t, "plain")
	path := h.WriteFile(t, "provider", "#!/bin/sh\n"+strings.ReplaceAll(body, "SELF", provider.Path)+"\n")
	h.Check(t, os.Chmod(path, 0o700))
	provider.Path = path
	return provider
}

type running struct {
	*Host
	t   *testing.T
	log ktesting.Buffer
}

func start(t *testing.T, providers ...Provider) running {
	t.Helper()
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true)))
	host := h.Must(Start(klog.NewContext(t.Context(), logger), providers, Options{}))(t)
	t.Cleanup(host.Stop)
	return running{host, t, logger.GetSink().(ktesting.Underlier).GetBuffer()}
}

func volume(handle string) *v1.PersistentVolume {
	return h.NewVolume("pv", h.CSI("test.example.com", handle))
}

func (r running) getLabels(handle string) (map[string]string, error) {
	return r.GetLabelsForVolume(r.t.Context(), volume(handle))
}

// number sends the provider a command, and returns the numeric value of one label of the response.
func (r running) number(command, label string) int {
	labels := h.Must(r.getLabels(command))(r.t)
	return h.Must(strconv.Atoi(labels[label]))(r.t)
}

func (r running) pid() int { return r.number("", "pid") }

// waitForRestart waits until a new process has replaced the one with the old PID, and has been configured.
func (r running) waitForRestart(old int) {
	r.t.Helper()
	h.Eventually(r.t, func() error {
		labels, err := r.getLabels("")
		replaced := labels["pid"] != strconv.Itoa(old) && !h.Alive(old)
		return errors.Join(err, h.Want(replaced && labels["zone"] == "plain", "got %v", labels))
	})
}

func (r running) waitForLog(text string) {
	r.t.Helper()
	h.Eventually(r.t, func() error {
		return h.Want(strings.Contains(r.log.String(), text), "the log does not contain %q", text)
	})
}

func TestErrorsDeadlinesAndPanicsReachTheHost(t *testing.T) {
	t.Setenv("TEST_SETTING", "inherited")
	provider := providerInRole(t, "plain")
	provider.Env["TEST_SETTING"] = "configured"
	r := start(t, provider)
	pid := r.pid()
	if got := h.Must(r.getLabels(""))(t)["env"]; got != "configured" {
		t.Errorf("the environment is %s", got)
	}
	for _, kind := range []pluginsdk.ErrorKind{
		pluginsdk.NotFound,
		pluginsdk.InvalidVolume,
		pluginsdk.PermissionDenied,
		pluginsdk.Throttled,
		pluginsdk.Unavailable,
		pluginsdk.Unsupported,
		"",
	} {
		_, err := r.getLabels("fail " + string(kind))
		if pluginsdk.KindOf(err) != kind || !strings.Contains(fmt.Sprint(err), "wrapped: as asked") {
			t.Errorf("%q arrived as %q: %v", kind, pluginsdk.KindOf(err), err)
		}
	}
	if _, err := r.getLabels("throttle"); pluginsdk.RetryAfter(err) != 7*time.Second {
		t.Errorf("retry after %s", pluginsdk.RetryAfter(err))
	}
	if _, err := r.getLabels("panic"); !strings.Contains(fmt.Sprint(err), "panicked: as asked") {
		t.Errorf("a panic arrived as %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	marker := filepath.Join(t.TempDir(), "marker")
	if _, err := r.GetLabelsForVolume(ctx, volume("block "+marker)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a deadline arrived as %v", err)
	}
	h.Eventually(t, func() error {
		_, err := os.Stat(marker)
		return err
	})

	unsupported := h.NewVolume("other", h.CSI("other.example.com", "crash"))
	if labels, err := r.GetLabelsForVolume(t.Context(), unsupported); labels != nil || err != nil {
		t.Errorf("an unsupported volume got %v, %v", labels, err)
	}
	err := r.RotateKey(t.Context(), pluginsdk.Operation{Volume: volume("")})
	if pluginsdk.KindOf(err) != pluginsdk.Unsupported {
		t.Errorf("a capability that the provider lacks gave %v", err)
	}
	if r.pid() != pid {
		t.Error("the provider was restarted")
	}
}

func TestInvalidResponseIsRejected(t *testing.T) {
	t.Parallel()
	r := start(t, providerInRole(t, "plain"))
	for _, handle := range []string{
		"label bad key=a",
		"label a=bad value",
		"label a=" + strings.Repeat("x", 64),
		"many 40",
		"many 100000",
	} {
		labels, err := r.getLabels(handle)
		if labels != nil || pluginsdk.KindOf(err) != "" || !strings.Contains(fmt.Sprint(err), "invalid response") {
			t.Errorf("%s: got %d labels, %v", handle, len(labels), err)
		}
	}
	h.Must(r.getLabels(""))(t)
}

func TestCrashedProviderIsRestarted(t *testing.T) {
	t.Parallel()
	r := start(t, providerInRole(t, "plain"))
	pid := r.pid()
	if _, err := r.getLabels("crash"); pluginsdk.KindOf(err) != pluginsdk.Unavailable {
		t.Errorf("the call in flight got %v", err)
	}
	r.waitForRestart(pid)
	r.waitForLog("exit status 3")
	pid = r.pid()
	h.Check(t, syscall.Kill(pid, syscall.SIGKILL))
	r.waitForRestart(pid)
	r.waitForLog("(signal: killed)")
}

func TestFrozenProviderIsReplaced(t *testing.T) {
	t.Parallel()
	r := start(t, providerInRole(t, "plain"))
	pid := r.pid()
	h.Check(t, syscall.Kill(pid, syscall.SIGSTOP))
	r.waitForRestart(pid)
	r.waitForLog("health check")
	wantNoKillSignal(t, r.log.String())
}

func TestExitIsDetectedWhileAGrandchildHoldsThePipes(t *testing.T) {
	t.Parallel()
	r := start(t, providerInRole(t, "plain"))
	inGroup := r.number("grandchild", "grandchild")
	detached := r.number("grandchild detached", "grandchild")
	defer func() { _ = syscall.Kill(detached, syscall.SIGKILL) }()
	pid := r.pid()
	h.Check(t, syscall.Kill(pid, syscall.SIGKILL))
	r.waitForRestart(pid)
	// The host sends its own SIGKILL while it waits for the pipes, but that is not what ended the provider.
	r.waitForLog("(signal: killed)")
	h.Eventually(t, func() error { return h.Want(!h.Alive(inGroup), "the grandchild is still running") })
}

func TestMalformedOutputIsForwardedAsText(t *testing.T) {
	t.Parallel()
	provider := providerInRole(t, "plain")
	provider.Env["TEST_SECRET"] = "correct-horse-battery"
	r := start(t, provider)
	pid := r.pid()
	h.Must(r.getLabels("flood"))(t)
	for i := range 4 {
		r.waitForLog(fmt.Sprint("survived ", i))
	}
	_, err := r.getLabels("leak")
	r.waitForLog("using [redacted]")
	log := r.log.String()
	leaked := strings.Contains(log+err.Error(), "correct-horse")
	if leaked || len(log) > 100<<10 || !strings.Contains(log, `provider="plain"`) || r.pid() != pid {
		t.Errorf("error %v, and a log of %d bytes: %.500s", err, len(log), log)
	}
}

func TestLogLinesKeepTheirLevelAndFields(t *testing.T) {
	t.Parallel()
	provider := providerInRole(t, "plain")
	provider.Env["TEST_SECRET"] = `correct"horse\battery`
	r := start(t, provider)
	h.Must(r.getLabels("log"))(t)
	r.waitForLog(`INFO Attached provider="plain" provider.msg="from the cloud"`)
	r.waitForLog(`INFO Signed in provider="plain" as="[redacted]"`)
	r.waitForLog(`ERROR Broken disk err="no space" provider="plain"`)
	r.waitForLog(`INFO Slow disk provider="plain" level="WARN" a_b="[redacted]" bytes="1152921504606846976" ` +
		`disk="d-1" provider.provider="another"`)
	for _, entry := range r.log.Data() {
		if entry.Message == "Details" && entry.Verbosity == 4 {
			return
		}
	}
	t.Errorf("the debug line is not at -v=4:\n%s", r.log)
}

func TestFailedStartReportsItsCause(t *testing.T) {
	t.Parallel()
	with := func(change func(*Provider)) Provider {
		provider := providerInRole(t, "plain")
		change(&provider)
		return provider
	}
	wrongArch := h.WriteFile(t, "wrongArch", "\x7fELF\x02\x01\x01"+strings.Repeat("\x00", 200))
	h.Check(t, os.Chmod(wrongArch, 0o700))
	for name, c := range map[string]struct {
		provider Provider
		want     []string
	}{
		"output before the handshake": {
			provider: providerInRole(t, "noisy"),
			want:     []string{"Welcome to our provider!", "instead of the handshake"},
		},
		"not a plugin": {
			provider: script(t, "echo first >&2; echo no licence >&2; exit 7"),
			want:     []string{"no handshake", "exit status 7", "first\n  no licence"},
		},
		"handshake timeout": {
			provider: script(t, "echo warming up >&2; sleep 600"),
			want:     []string{"within 15s", "warming up"},
		},
		"wrong protocol version": {
			provider: script(t, "echo '1|9|unix|/nowhere|grpc|'; sleep 600"),
			want:     []string{"protocol version 9", "version 1"},
		},
		"wrong architecture": {
			provider: with(func(p *Provider) { p.Path = wrongArch }),
			want:     []string{"an architecture other than"},
		},
		"not executable": {
			provider: with(func(p *Provider) { p.Path = h.WriteFile(t, "provider", "") }),
			want:     []string{"chmod +x"},
		},
		"missing": {
			provider: with(func(p *Provider) { p.Path = "/nonexistent/provider" }),
			want:     []string{"/nonexistent/provider does not exist"},
		},
		"wrong checksum": {
			provider: with(func(p *Provider) { p.SHA256 = strings.Repeat("0", 64) }),
			want:     []string{"sha256"},
		},
		"bad configuration": {
			provider: with(func(p *Provider) { p.Config = []byte(`{"zome": 1}`) }),
			want:     []string{"rejected its configuration", `"zome"`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Start(t.Context(), []Provider{c.provider}, Options{})
			for _, part := range append(c.want, fmt.Sprintf("provider %q", c.provider.Name)) {
				if !strings.Contains(fmt.Sprint(err), part) {
					t.Errorf("missing %q in: %v", part, err)
				}
			}
			wantNoKillSignal(t, fmt.Sprint(err))
		})
	}
}

// wantNoKillSignal fails if text reports the host's own SIGKILL, which a reader would mistake for an OOM kill.
func wantNoKillSignal(t *testing.T, text string) {
	t.Helper()
	if strings.Contains(text, "signal: killed") {
		t.Errorf("the host reported its own SIGKILL: %s", text)
	}
}

func TestCancelledStartReportsOnlyTheCancellation(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err := Start(ctx, []Provider{script(t, "sleep 600")}, Options{})
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the context's error", err)
	}
	wantNoKillSignal(t, fmt.Sprint(err))
}

func TestExternalKillDuringStartIsReported(t *testing.T) {
	t.Parallel()
	_, err := Start(t.Context(), []Provider{script(t, "kill -9 $$")}, Options{})
	if !strings.Contains(fmt.Sprint(err), "(signal: killed)") {
		t.Errorf("got %v, want the signal", err)
	}
}

func TestChecksumIsVerifiedAtEveryLaunch(t *testing.T) {
	provider := script(t, "exec SELF")
	original := h.Must(os.ReadFile(provider.Path))(t)
	provider.SHA256 = fmt.Sprintf("%X", sha256.Sum256(original))
	r := start(t, provider)
	pid := r.pid()
	h.Check(t, os.WriteFile(provider.Path, append(original, "# changed\n"...), 0o700))
	h.Check(t, syscall.Kill(pid, syscall.SIGKILL))
	r.waitForLog("refusing to launch")
	if _, err := r.getLabels(""); pluginsdk.KindOf(err) != pluginsdk.Unavailable {
		t.Errorf("a call while the checksum is wrong got %v", err)
	}
	h.Check(t, os.WriteFile(provider.Path, original, 0o700))
	r.waitForRestart(pid)
}

func TestProviderExitsWithItsParent(t *testing.T) {
	t.Parallel()
	// The parent-death signal does not reach a provider behind a wrapper script, and this test does not kill the
	// process group, so the provider has to notice by itself.
	pidFile := filepath.Join(t.TempDir(), "pid")
	env := []string{
		roleVariable + "=plain",
		"VOLUME_PROVIDER_COOKIE=volume-manager.io",
		"PLUGIN_UNIX_SOCKET_DIR=" + shortDir(t),
	}
	self := h.Must(os.Executable())(t)
	wrapper := h.StartProcess(t, env, "/bin/sh", "-c", `"$0" & echo $! > "$1"; wait`, self, pidFile)
	wrapper.WaitForLog("1|1|unix|")
	content := h.Must(os.ReadFile(pidFile))(t)
	pid := h.Must(strconv.Atoi(strings.TrimSpace(string(content))))(t)
	wrapper.Kill()
	h.Eventually(t, func() error { return h.Want(!h.Alive(pid), "the provider outlives its parent") })
}

func shortDir(t *testing.T) string {
	dir := h.Must(os.MkdirTemp("/tmp", "t"))(t)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func TestSocketDirectoryIsPrivateForAnyTMPDIR(t *testing.T) {
	long := filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	h.Check(t, os.Mkdir(long, 0o700))
	const longestUsable = 42
	longest := filepath.Join(shortDir(t), strings.Repeat("x", longestUsable))[:longestUsable]
	h.Check(t, os.Mkdir(longest, 0o700))
	for _, dir := range []string{long, longest, "/proc/read-only"} {
		t.Setenv("TMPDIR", dir)
		r := start(t, providerInRole(t, "plain"))
		r.pid()
		if mode := h.Must(os.Stat(r.settings.Sockets.Path))(t).Mode().Perm(); mode != 0o700 {
			t.Errorf("%s has the mode %o", r.settings.Sockets.Path, mode)
		}
		r.Stop()
		if _, err := os.Stat(r.settings.Sockets.Path); err == nil {
			t.Errorf("%s is left behind", r.settings.Sockets.Path)
		}
	}
}

func TestDiscoveredDriversAreNotTakenFromOtherProviders(t *testing.T) {
	t.Parallel()
	_, err := Start(t.Context(), []Provider{providerInRole(t, "one"), providerInRole(t, "two")}, Options{})
	if !strings.Contains(fmt.Sprint(err), "both support CSI driver test.example.com") {
		t.Errorf("two providers with the same fixed driver gave %v", err)
	}

	driversFile := filepath.Join(t.TempDir(), "drivers")
	discoverer := providerInRole(t, "discovering")
	discoverer.Env["TEST_DRIVERS_FILE"] = driversFile
	r := start(t, discoverer, providerInRole(t, "plain"))
	expect := func(driver, want string, wantKnown bool) {
		t.Helper()
		h.Eventually(t, func() error {
			got, known := r.Serving(pluginsdk.CapabilityPVLabeler, h.NewVolume("pv", h.CSI(driver, "")))
			return h.Want(got == want && known == wantKnown, "%s is routed to %q, known %t", driver, got, known)
		})
	}
	expect("found.example.com", "", false)
	h.Check(t, os.WriteFile(driversFile, []byte("test.example.com found.example.com"), 0o600))
	expect("found.example.com", "discovering", true)
	expect("test.example.com", "plain", true)
	expect("other.example.com", "", true)

	h.Check(t, os.Remove(driversFile))
	_, _ = r.GetLabelsForVolume(t.Context(), h.NewVolume("pv", h.CSI("found.example.com", "crash")))
	expect("other.example.com", "", false)
	expect("found.example.com", "discovering", true)
}

func TestAttachingToAProviderUnderADebugger(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(shortDir(t), "debug.sock")
	process := h.StartProcess(t, []string{roleVariable + "=plain"}, h.Must(os.Executable())(t), "debug", socket)
	process.WaitForLog("attach: " + socket)
	for range 2 {
		r := start(t, Provider{Name: "test", Attach: socket})
		if r.pid() != process.PID() {
			t.Error("another process answered")
		}
		r.Stop()
	}
	if mode := h.Must(os.Stat(socket))(t).Mode().Perm(); mode&0o077 != 0 || process.Stop() != 0 {
		t.Errorf("the socket has the mode %o, or the provider failed: %s", mode, process.Log())
	}
}

func TestDebugModeReplacesOnlyADeadSocket(t *testing.T) {
	t.Parallel()
	self, env := h.Must(os.Executable())(t), []string{roleVariable + "=plain"}
	socket := filepath.Join(shortDir(t), "debug.sock")
	for range 2 {
		process := h.StartProcess(t, env, self, "debug", socket)
		process.WaitForLog("attach: " + socket)
		if second := h.Run(t, env, self, "debug", socket); second.Status != 1 {
			t.Errorf("a second provider on the same socket gave %+v", second)
		}
		if start(t, Provider{Name: "test", Attach: socket}).pid() != process.PID() {
			t.Error("another process answered")
		}
		process.Kill()
	}
	file := filepath.Join(shortDir(t), "notes")
	h.Check(t, os.WriteFile(file, []byte("mine"), 0o600))
	if result := h.Run(t, env, self, "debug", file); result.Status != 1 || len(h.Must(os.ReadFile(file))(t)) == 0 {
		t.Errorf("a regular file as the socket gave %+v", result)
	}
}
