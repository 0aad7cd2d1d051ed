//go:build soak

package soak

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

const (
	// The policy "incident" suspends pausedPVC from time to time. The window of windowedPVC is the first part of each
	// minute.
	pausedPVC, windowedPVC = "data-0", "data-1"
	windowDuration         = 30 * time.Second
	// inFlight is how long after its last check a run may arrive. It covers the proxy's delays and a busy machine.
	inFlight = 4 * time.Second
)

// pauses records when runs were not allowed, and when the sidecar was called.
type pauses struct {
	suspendedSince time.Time
	suspensions    []timeSpan

	callsMu sync.Mutex
	calls   []run
}

type timeSpan struct{ from, to time.Time }

// run is the creation of a Job or a snapshot, or a call to the sidecar. Its name contains that of the PVC.
type run struct {
	name string
	at   time.Time
}

func (s *soak) setUpPauses(sidecar *sim.Sidecar) {
	for _, name := range []string{pausedPVC, windowedPVC} {
		s.Patch(h.PVCRef("shop/"+name), fmt.Sprintf(`{"metadata": {"labels": {"name": %q}}}`, name))
	}
	s.applyPolicy("window", windowedPVC, fmt.Sprintf(`window: {schedule: "* * * * *", duration: %s}`, windowDuration))
	sidecar.SetAnswer(func(_ context.Context, call sim.Call) ([]int64, error) {
		s.callsMu.Lock()
		defer s.callsMu.Unlock()
		s.calls = append(s.calls, run{call.String(), time.Now()})
		return nil, nil
	})
}

func (s *soak) applyPolicy(name, pvc, rule string) {
	s.Policy(name, fmt.Sprintf("match: {pvcSelector: {matchLabels: {name: %s}}}, "+
		"reclaimSpace: {%s}, keyRotation: {%[2]s}, snapshot: {%[2]s}", pvc, rule))
}

func (s *soak) setSuspended(suspend bool) {
	switch isSuspended := !s.suspendedSince.IsZero(); {
	case suspend && !isSuspended:
		s.applyPolicy("incident", pausedPVC, "suspend: true")
		s.suspendedSince = time.Now()
	case !suspend && isSuspended:
		s.suspensions = append(s.suspensions, timeSpan{s.suspendedSince.Add(inFlight), time.Now()})
		s.suspendedSince = time.Time{}
		s.Delete(h.PolicyRef("incident"))
	}
}

// checkPauses fails the test if anything ran while it was suspended or outside its window.
func (s *soak) checkPauses(writes h.Requests) {
	s.callsMu.Lock()
	defer s.callsMu.Unlock()
	runs := slices.Clone(s.calls)
	for _, write := range writes {
		if isRun(write) && write.Status.Code == http.StatusCreated {
			runs = append(runs, run{write.Ref.Resource + " " + write.Ref.Name, write.Received})
		}
	}
	ran := map[string]int{}
	for _, r := range runs {
		switch {
		case strings.Contains(r.name, pausedPVC):
			ran[pausedPVC]++
			for _, span := range s.suspensions {
				if r.at.After(span.from) && r.at.Before(span.to) {
					s.T.Fatalf("%s started %s after it was suspended", r.name, r.at.Sub(span.from)+inFlight)
				}
			}
		case strings.Contains(r.name, windowedPVC):
			ran[windowedPVC]++
			if late := r.at.Sub(r.at.Truncate(time.Minute)) - windowDuration; late > inFlight {
				s.T.Fatalf("%s started %s after its window had closed", r.name, late)
			}
		}
	}
	if ran[pausedPVC] == 0 || ran[windowedPVC] == 0 || len(s.suspensions) == 0 {
		s.T.Fatalf("there was nothing to check: %d suspensions, and the runs %v", len(s.suspensions), ran)
	}
}
