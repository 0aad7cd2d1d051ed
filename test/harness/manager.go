package harness

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// ConfigHeader is the first two lines of a configuration file.
const ConfigHeader = "apiVersion: config.volume-manager.io/v1alpha1\nkind: VolumeControllerManagerConfiguration\n"

// World is a cluster and the simulated clouds. It starts managers that use both.
type World struct {
	*Cluster
	*Clouds
	// ConfigFile and Args apply to every manager that is started later. They default to the chart's, with the aws and
	// gce providers and without the webhook. Append AddonsProvider to ConfigFile to add the csi-addons provider.
	ConfigFile, AddonsProvider string
	Args                       []string
	// Environment is added to each manager's environment.
	Environment []string
	// ManagerBinary and PluginDir, if set, take the place of the binaries in bin/.
	ManagerBinary, PluginDir string
}

// StartWorld starts a cluster and the clouds.
func StartWorld(t T) *World {
	t.Helper()
	w := &World{Cluster: StartCluster(t), Clouds: StartClouds(t)}
	chart := RenderedForTests(t)
	w.ConfigFile, w.AddonsProvider = splitAddons(t, chart.ConfigFile(t, w.Clouds))
	w.Args = append(chart.Args(t), "--webhook-port=0")
	// The tests' chart has the permissions for snapshots and tags, but a test has to ask for those controllers.
	for i, arg := range w.Args {
		w.Args[i] = strings.NewReplacer(",snapshot", "", ",pv-tag", "").Replace(arg)
	}
	w.Environment = append(w.Env(), "KUBECONFIG=")
	return w
}

func (w *World) command(extraArgs []string) (binary string, args []string) {
	w.T.Helper()
	binary = cmp.Or(w.ManagerBinary, Binary(w.T, "volume-controller-manager"))
	paths := []string{
		"--config=" + WriteFile(w.T, "config.yaml", w.ConfigFile),
		"--plugin-dir=" + cmp.Or(w.PluginDir, Path(w.T, "bin")),
	}
	all := slices.Concat(w.Args, paths, extraArgs)
	if !hasFlag(all, "--kubeconfig") {
		all = append(all, "--kubeconfig="+w.ManagerKubeconfig())
	}
	// Keep only the last value of each flag. The manager would merge the values of a repeated list flag.
	for i, arg := range all {
		name, _, isFlag := strings.Cut(arg, "=")
		if !isFlag || !hasFlag(all[i+1:], name) {
			args = append(args, arg)
		}
	}
	return binary, args
}

func hasFlag(args []string, name string) bool {
	return slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, name+"=") })
}

func containsAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

// Run runs a subcommand of the manager, such as plan, and waits for it to exit.
func (w *World) Run(args ...string) Result {
	w.T.Helper()
	binary, args := w.command(args)
	return Run(w.T, w.Environment, binary, args...)
}

// Manager is a running manager.
type Manager struct {
	*Process
	cluster *Cluster
	url     string
}

// StartManager starts a manager, and waits until it is ready.
func (w *World) StartManager(args ...string) *Manager {
	w.T.Helper()
	port := FreePort()
	serving := []string{"--bind-address=127.0.0.1", fmt.Sprint("--secure-port=", port)}
	binary, args := w.command(slices.Concat(args, serving))
	m := &Manager{
		Process: StartProcess(w.T, w.Environment, binary, args...),
		cluster: w.Cluster,
		url:     fmt.Sprintf("https://127.0.0.1:%d", port),
	}
	m.Eventually(func() error {
		status, body := m.Get("/readyz", "")
		return Want(status == http.StatusOK, "the manager is not ready: %d %s", status, body)
	})
	return m
}

// InsecureClient accepts any certificate, because the manager generates its own in memory.
func InsecureClient() *http.Client {
	return &http.Client{Transport: &http.Transport{
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
		DisableKeepAlives: true,
	}}
}

// Get sends a GET request to the manager's HTTPS endpoint. The status is 0 if there is no response.
func (m *Manager) Get(path, token string) (status int, body string) {
	request := Must(http.NewRequestWithContext(m.t.Context(), http.MethodGet, m.url+path, nil))(m.t)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := InsecureClient().Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	content, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(content)
}

// Metric returns the sum of a metric's series that have all the labels, each written as name="value".
func (m *Manager) Metric(name string, labels ...string) (sum float64) {
	m.t.Helper()
	var body string
	m.Eventually(func() error {
		var status int
		status, body = m.Get("/metrics", m.cluster.Config.BearerToken)
		return Want(status == http.StatusOK, "/metrics: %d %s", status, body)
	})
	for line := range strings.Lines(body) {
		isSeries := strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ")
		if isSeries && containsAll(line, labels) {
			value := strings.TrimSpace(line[strings.LastIndexByte(line, ' '):])
			sum += Must(strconv.ParseFloat(value, 64))(m.t)
		}
	}
	return sum
}

// WaitForMetric waits until Metric returns want.
func (m *Manager) WaitForMetric(want int, name string, labels ...string) {
	m.t.Helper()
	m.Eventually(func() error {
		got := m.Metric(name, labels...)
		return Want(got == float64(want), "%s%v is %v, want %d", name, labels, got, want)
	})
}

// WaitForState waits until a controller reports n objects in a state.
func (m *Manager) WaitForState(controller, state string, n int) {
	m.t.Helper()
	m.WaitForMetric(n, "volume_manager_objects", `controller="`+controller+`"`, `state="`+state+`"`)
}

// Shutdown sends SIGTERM, and ends the test unless the exit status is 0.
func (m *Manager) Shutdown() {
	m.t.Helper()
	if status := m.Stop(); status != 0 {
		m.t.Fatalf("exit status %d after SIGTERM", status)
	}
}
