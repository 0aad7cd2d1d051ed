//go:build soak

// Package soak runs two managers with every controller and the webhook, while simulated users make random edits and
// faults are injected one after another. The managers and their providers have the race detector on. The seed fixes
// the order of edits and faults, but not their timing.
package soak

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

var (
	duration = flag.Duration("duration", time.Minute, "how long to start new rounds of faults; one takes 2 minutes")
	seed     = flag.Uint64("seed", 1, "the seed of the edits and the faults")
)

const (
	replicas = 2
	// settleTimeout allows for the longest backoff of a Job, which is 5 minutes.
	settleTimeout = 7 * time.Minute
)

var providerNames = []string{"provider-aws", "provider-gce", "provider-csi-addons"}

type soak struct {
	*h.World
	users
	snapshots
	pauses
	random *rand.Rand
	proxy  *proxy
	// managers are those that are running. everyManager also includes those that were killed.
	managers     [replicas]*h.Manager
	everyManager []*h.Manager
	webhookPorts [replicas]int
	providers    []int
	// sockets is the processes' temporary directory, and races gets the race detector's reports.
	sockets, races string
}

func startSoak(t *testing.T) *soak {
	binaries := t.TempDir()
	for _, name := range append([]string{"controller-manager"}, providerNames...) {
		h.Run(t, nil, "go", "build", "-C", h.Path(t), "-race", "-o", binaries+"/", "./cmd/volume-"+name).OK(t)
	}
	s := &soak{World: h.StartWorld(t), random: rand.New(rand.NewPCG(*seed, 0)), races: t.TempDir()}
	s.sockets = h.Must(os.MkdirTemp("/tmp", "soak"))(t)
	t.Cleanup(func() { _ = os.RemoveAll(s.sockets) })
	s.InstallCRDs()
	s.proxy = startProxy(s.World, *seed)
	s.ManagerBinary, s.PluginDir = filepath.Join(binaries, "volume-controller-manager"), binaries
	s.ConfigFile += s.AddonsProvider + tagConfig
	s.Environment = append(s.Environment, "TMPDIR="+s.sockets, "GORACE=log_path="+filepath.Join(s.races, "report"))
	s.Args = append(s.Args, "--kubeconfig="+s.KubeconfigFor(s.proxy.faultyURL, s.Token(h.ManagerAccount)))
	sidecar := s.StartSidecar(h.DriverNamespace+"/plugin", "node-1", "127.0.0.1", sim.NodeReclaim, sim.Rotate)
	s.setUpUsers()
	s.setUpSnapshots()
	s.setUpTags()
	s.setUpPauses(sidecar)
	s.allowCollection()
	for i := range replicas {
		s.webhookPorts[i] = h.FreePort()
		s.startManager(i)
	}
	registerWebhook(s.World, s.webhookPorts)
	h.Eventually(t, func() error { return h.Want(len(sidecar.Calls()) > pvcCount, "nothing runs") })
	return s
}

func (s *soak) allowCollection() {
	s.Grant(h.ManagerAccount, garbageNamespace, h.Rule("", "configmaps", "get,list,watch,delete"))
}

func (s *soak) startManager(replica int) {
	m := s.StartManager("--controllers=*,snapshot,pv-tag", fmt.Sprint("--webhook-port=", s.webhookPorts[replica]),
		"--min-schedule-interval=1s", "--gc-namespaces="+garbageNamespace,
		"--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=4s", "--leader-elect-retry-period=1s")
	s.managers[replica] = m
	s.everyManager = append(s.everyManager, m)
}

func (s *soak) noteProviders(m *h.Manager) {
	for _, name := range providerNames {
		s.providers = append(s.providers, m.Child(name))
	}
}

// resourceUsage sums the goroutines and open files of both managers, so that it does not matter which is the leader.
func (s *soak) resourceUsage() (goroutines, files float64) {
	for _, m := range s.managers {
		goroutines += m.Metric("go_goroutines")
		files += m.Metric("process_open_fds")
	}
	return goroutines, files
}

func TestSoak(t *testing.T) {
	s := startSoak(t)
	goroutines, files := s.resourceUsage()
	s.injectFaults()
	t.Log("the faults stop, and everything settles")
	s.settle()
	h.Eventually(t, func() error {
		nowGoroutines, nowFiles := s.resourceUsage()
		return h.Want(nowGoroutines <= goroutines+30 && nowFiles <= files+6,
			"goroutines went from %v to %v, and open files from %v to %v", goroutines, nowGoroutines, files, nowFiles)
	})
	writes := s.Requests(h.ManagerAccount, 0).Writes()
	runs := s.checkAuditLog(writes)
	s.checkPauses(writes)
	if s.bornLabelled == 0 {
		t.Error("the webhook has labelled no volume")
	}
	s.shutDown(t)
	t.Logf("%d volumes (%d labelled by the webhook), %d Jobs and snapshots, %d suspensions and %d generations",
		len(s.zones), s.bornLabelled, runs, len(s.suspensions), s.generation)
}

func (s *soak) injectFaults() {
	faults := s.faults()
	for start, rounds := time.Now(), 0; rounds == 0 || time.Since(start) < *duration; rounds++ {
		names := slices.Sorted(maps.Keys(faults))
		s.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		for _, name := range names {
			s.T.Logf("%3.0fs: %s", time.Since(start).Seconds(), name)
			s.setSuspended(s.random.IntN(3) == 0)
			heal := faults[name]()
			s.addPVC()
			for range 20 {
				s.edit()
				s.checkInvariants()
				time.Sleep(300 * time.Millisecond) // This paces the edits. It does not wait for a condition.
			}
			if heal != nil {
				heal()
			}
		}
	}
}

// settle ends the schedules, and waits until all work is done.
func (s *soak) settle() {
	s.setSuspended(false)
	s.commit()
	s.Settings("{schedule-precedence: storageclass}")
	s.waitForPruning()
	for _, key := range []string{h.Reclaim.Key("schedule"), h.Rotation.Key("schedule"), h.SnapshotPrefix + "schedule"} {
		s.Annotate(fastClass, key, never)
	}
	h.EventuallyWithin(s.T, settleTimeout, func() error {
		pending := s.checkInvariants()
		for _, op := range h.Operations {
			for _, cronJob := range s.CronJobs(op, "") {
				if cronJob.Spec.Schedule != never || cronJob.Status.Active != nil {
					pending = append(pending, cronJob.Name+" is behind")
				}
			}
		}
		return h.Want(len(pending) == 0 && len(s.cronJobs) == 2*pvcCount+s.addedPVCs,
			"%d CronJobs; %v", len(s.cronJobs), pending)
	})
}

// shutDown stops the managers, and fails the test if any process has left something behind, raced or panicked.
func (s *soak) shutDown(t *testing.T) {
	for _, m := range s.managers {
		s.noteProviders(m)
		if status := m.Stop(); status != 0 {
			t.Errorf("a manager has exited with the status %d", status)
		}
	}
	for _, report := range h.Must(os.ReadDir(s.races))(t) {
		t.Errorf("%.4000s", h.Must(os.ReadFile(filepath.Join(s.races, report.Name())))(t))
	}
	if i := slices.IndexFunc(s.providers, h.Alive); i >= 0 {
		t.Errorf("the provider process %d is still running", s.providers[i])
	}
	if left := h.Must(os.ReadDir(s.sockets))(t); len(left) > 0 {
		t.Errorf("sockets are left in %v", left)
	}
	for _, m := range s.everyManager {
		for _, sign := range []string{"panicked", "panic:"} {
			if _, after, found := strings.Cut(m.Log(), sign); found {
				t.Errorf("%s%.4000s", sign, after)
			}
		}
	}
}
