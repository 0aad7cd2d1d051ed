//go:build soak

// Package soak runs two managers, built with the race detector and with every controller on, while users edit at random
// and everything around them fails in turn. The seed fixes the order of edits and faults, though not their timing.
package soak

import (
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

var (
	duration = flag.Duration("duration", time.Minute, "how long faults go on, at least until each has been tried")
	seed     = flag.Uint64("seed", 1, "the seed of the edits and the faults")
)

type soak struct {
	*h.World
	users
	random  *rand.Rand
	proxy   *proxy
	revoked *unstructured.Unstructured
	// managers are the two that run, and everyManager has the killed ones too.
	managers, everyManager []*h.Manager
	providers              []int
}

func (s *soak) startManager() *h.Manager {
	m := s.StartManager("--min-schedule-interval=1s", "--gc-namespaces=garbage",
		"--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=4s", "--leader-elect-retry-period=1s")
	s.everyManager = append(s.everyManager, m)
	return m
}

func (s *soak) noteProviders(m *h.Manager) {
	for _, name := range []string{"provider-aws", "provider-gce", "provider-csi-addons"} {
		s.providers = append(s.providers, m.Child(name))
	}
}

// held returns the goroutines and the open files of both managers together, so that it does not matter who leads.
func (s *soak) held() (goroutines, files float64) {
	for _, m := range s.managers {
		goroutines, files = goroutines+m.Metric("go_goroutines"), files+m.Metric("process_open_fds")
	}
	return goroutines, files
}

func TestSoak(t *testing.T) {
	binary := h.Build(t, "./cmd/volume-controller-manager", "-race")
	s := &soak{World: h.StartWorld(t), random: rand.New(rand.NewPCG(*seed, 0))}
	sockets := h.Must(os.MkdirTemp("/tmp", "soak"))(t)
	t.Cleanup(func() { _ = os.RemoveAll(sockets) })
	s.InstallCRDs()
	s.ManagerKubeconfig()
	s.proxy = startProxy(s.World, *seed)
	s.ManagerBinary, s.ConfigFile, s.Environment = binary, s.ConfigFile+s.AddonsProvider, append(s.Environment, "TMPDIR="+sockets)
	s.Args = append(s.Args, "--kubeconfig="+s.KubeconfigFor(s.proxy.url, s.Token(h.ManagerAccount)))
	sidecar := s.StartSidecar(h.DriverNamespace+"/plugin", "node-1", "127.0.0.1", sim.NodeReclaim, sim.Rotate)
	s.setUpUsers()
	s.heal()
	s.managers = []*h.Manager{s.startManager(), s.startManager()}
	h.Eventually(t, func() error { return h.Want(len(sidecar.Calls()) > claims, "nothing runs") })
	goroutines, files := s.held()

	faults := s.faults()
	for start, rounds := time.Now(), 0; rounds == 0 || time.Since(start) < *duration; rounds++ {
		names := slices.Sorted(maps.Keys(faults))
		s.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		for _, name := range names {
			t.Logf("%3.0fs: %s", time.Since(start).Seconds(), name)
			faults[name]()
			for range 20 {
				s.edit()
				s.checkNothingIsWrong()
				time.Sleep(300 * time.Millisecond) // The pace of the users, and no wait for anything.
			}
			s.heal()
		}
	}

	t.Log("the faults stop, and everything settles")
	s.commit()
	s.Settings("{schedule-precedence: storageclass}")
	for _, op := range h.Operations {
		s.Annotate(h.Ref{APIVersion: "storage.k8s.io/v1", Kind: "StorageClass", Key: "fast"}, op.Key("schedule"), "@every 1000h")
	}
	// The longest backoff of a Job is 5 minutes.
	h.EventuallyWithin(t, 7*time.Minute, func() error {
		undone := s.checkNothingIsWrong()
		for _, op := range h.Operations {
			for _, cronJob := range s.CronJobs(op, "") {
				if cronJob.Spec.Schedule != "@every 1000h" || cronJob.Status.Active != nil {
					undone = append(undone, cronJob.Name+" is behind")
				}
			}
		}
		return h.Want(len(undone) == 0 && len(s.cronJobs) == 2*claims, "%d CronJobs; %v", len(s.cronJobs), undone)
	})
	h.Eventually(t, func() error {
		nowGoroutines, nowFiles := s.held()
		return h.Want(nowGoroutines <= goroutines+30 && nowFiles <= files+6, "goroutines went from %v to %v, and open files from %v to %v", goroutines, nowGoroutines, files, nowFiles)
	})
	jobs := s.checkTheAuditLog()

	for _, m := range s.managers {
		s.noteProviders(m)
		m.Shutdown()
	}
	if i := slices.IndexFunc(s.providers, h.Alive); i >= 0 {
		t.Errorf("the provider process %d is left", s.providers[i])
	}
	if left := h.Must(os.ReadDir(sockets))(t); len(left) > 0 {
		t.Errorf("sockets are left in %v", left)
	}
	for _, m := range s.everyManager {
		for _, sign := range []string{"DATA RACE", "panicked", "panic:"} {
			if _, after, found := strings.Cut(m.Log(), sign); found {
				t.Errorf("%s%.4000s", sign, after)
			}
		}
	}
	t.Logf("%d volumes, %d Jobs and %d generations, with nothing wrong", len(s.zones), jobs, s.generation)
}
