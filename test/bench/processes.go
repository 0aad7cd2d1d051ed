package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

// cpuSeconds returns the CPU time that some processes have had.
func cpuSeconds(t h.T, pids ...int) (sum float64) {
	for _, pid := range pids {
		sum += h.Must(h.Must(procfs.NewProc(pid))(t).Stat())(t).CPUTime()
	}
	return sum
}

// startWorld starts a cluster. With --apart it confines this process too, and so the managers that it starts.
func (b *bench) startWorld(t h.T) *h.World {
	w := h.StartWorld(t)
	if b.apart {
		h.Check(t, h.Want(len(b.cores) > 1, "--apart needs two cores"))
		confine := func(pid int, cores []uint64) {
			list := strings.ReplaceAll(strings.Trim(fmt.Sprint(cores), "[]"), " ", ",")
			h.Run(t, nil, "taskset", "--all-tasks", "--pid", "--cpu-list", list, strconv.Itoa(pid)).OK(t)
		}
		for _, pid := range w.ControlPlanePIDs() {
			confine(pid, b.cores[len(b.cores)/2:])
		}
		confine(os.Getpid(), b.cores[:len(b.cores)/2])
		t.Cleanup(func() { confine(os.Getpid(), b.cores) })
	}
	return w
}

// settle waits until the control plane has digested what went before.
func settle(w *h.World) {
	const look = 500 * time.Millisecond
	h.EventuallyWithin(w.T, longEnough, func() error {
		before := cpuSeconds(w.T, w.ControlPlanePIDs()...)
		time.Sleep(look)
		return h.Want(cpuSeconds(w.T, w.ControlPlanePIDs()...)-before < look.Seconds()/5, "the control plane is busy")
	})
}

// recordMemory files a process's largest resident set so far, which includes the pages of its binary.
func (b *bench) recordMemory(t h.T, row string, n, pid int) {
	status := h.Must(h.Must(procfs.NewProc(pid))(t).NewStatus())(t)
	b.record(row, n, "%.0f MiB (%d of it the binary)", float64(status.VmHWM)/(1<<20), status.RssFile>>20)
}

func (b *bench) saveProfile(name string, n int, profile []byte) {
	_ = os.WriteFile(filepath.Join(b.profiles, fmt.Sprintf("%s-%d.pprof", name, n)), profile, 0o644)
}

func (b *bench) profileHeap(w *h.World, m *h.Manager, work string, n int) {
	if b.profiles != "" {
		_, body := m.Get("/debug/pprof/heap?gc=1", w.Config.BearerToken)
		b.saveProfile(work+"-heap", n, []byte(body))
	}
}

// profileCPU starts profiles of the manager and of the API server, long enough for n objects' writes. Call the result
// after the work.
func (b *bench) profileCPU(w *h.World, m *h.Manager, work string, n, writes int) (wait func()) {
	var running sync.WaitGroup
	if seconds := strconv.Itoa(writes/200 + 1); b.profiles != "" {
		running.Go(func() {
			_, body := m.Get("/debug/pprof/profile?seconds="+seconds, w.Config.BearerToken)
			b.saveProfile(work+"-cpu", n, []byte(body))
		})
		running.Go(func() {
			body, _ := w.Kube.Discovery().RESTClient().Get().AbsPath("/debug/pprof/profile").Param("seconds", seconds).DoRaw(w.T.Context())
			b.saveProfile(work+"-apiserver-cpu", n, body)
		})
	}
	return running.Wait
}
