package status

import (
	"fmt"
	"testing"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

const rotation = "keyrotation"

func now() time.Time { return time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC) }

func TestARowSumsUpItsDecisions(t *testing.T) {
	type runStatus = reconcile.RunStatus
	scheduled := runStatus{State: reconcile.RunsScheduled, Schedule: "@daily"}
	for name, test := range map[string]struct {
		runs    []runStatus
		finding decision.FindingType
		want    string
	}{
		"the CronJob's schedule is the one in force": {
			runs: []runStatus{{State: reconcile.RunsPending, Schedule: "@weekly"}, scheduled},
			want: "scheduled @daily []",
		},
		"a Job keeps the schedule": {
			runs: []runStatus{{State: reconcile.RunsActive}, scheduled},
			want: "active @daily []",
		},
		"a run that has only just become due": {
			runs: []runStatus{{State: reconcile.RunsMissed}},
			want: "missed  []",
		},
		"a run that nobody starts": {
			runs: []runStatus{{State: reconcile.RunsMissed, MissedRun: now().Add(-time.Minute)}},
			want: "missed  [RunMissed]",
		},
		"overdue without a schedule": {
			runs: []runStatus{{State: reconcile.RunsUnscheduled, OverdueSince: now()}},
			want: "unscheduled  [Overdue]",
		},
		"the same Warning twice": {
			runs:    []runStatus{scheduled, scheduled},
			finding: decision.Warning,
			want:    "scheduled @daily [Found]",
		},
		"a note is not a problem": {
			runs:    []runStatus{scheduled},
			finding: decision.Note,
			want:    "scheduled @daily []",
		},
		"unless it says why the schedule is invalid": {
			runs:    []runStatus{{State: reconcile.RunsInvalid}},
			finding: decision.Note,
			want:    "invalid  [Found]",
		},
	} {
		pvc := &caches.PVC{Meta: caches.Meta{Key: "shop/data", Namespace: "shop", Name: "data"}}
		report := NewReport([]Volume{{PVC: pvc}}, []string{rotation}, now())
		for _, s := range test.runs {
			s.Namespace, s.PVC = pvc.Namespace, pvc.Name
			d := &reconcile.Decision{Runs: s}
			if test.finding != "" {
				d.Findings = []decision.Finding{{Type: test.finding, Reason: "Found"}}
			}
			report.Add(reconcile.Name{Operation: rotation}, d)
		}
		rows, _ := report.Rows(Filter{})
		var reasons []string
		for _, problem := range rows[0].Problems {
			reasons = append(reasons, problem.Reason)
		}
		operation := rows[0].Operations[rotation]
		if got := fmt.Sprintf("%s %s %v", operation.State, operation.Schedule, reasons); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestFilter(t *testing.T) {
	rotated := func(phase string, daysAgo int) decision.VolumeStatus {
		operation := decision.OperationStatus{LastSuccess: now().AddDate(0, 0, -daysAgo)}
		return decision.VolumeStatus{Phase: phase, Operations: map[string]decision.OperationStatus{rotation: operation}}
	}
	broken := rotated(phaseBound, 1)
	broken.Problems = []decision.Problem{{}}
	ninetyDays := map[string]time.Duration{rotation: 90 * 24 * time.Hour}
	filters := []Filter{{}, {Problems: true}, {OlderThan: ninetyDays}, {Problems: true, OlderThan: ninetyDays}}
	for name, test := range map[string]struct {
		volume decision.VolumeStatus
		want   []bool
	}{
		"healthy":          {rotated(phaseBound, 89), []bool{true, false, false, false}},
		"with a problem":   {broken, []bool{true, true, false, true}},
		"rotated long ago": {rotated(phaseBound, 91), []bool{true, false, true, true}},
		"never rotated":    {decision.VolumeStatus{Phase: phaseBound}, []bool{true, false, true, true}},
		"released":         {rotated("Released", 91), []bool{true, false, false, false}},
	} {
		for i, filter := range filters {
			if got := filter.selects(test.volume, now()); got != test.want[i] {
				t.Errorf("%s: %+v selects it: %v", name, filter, got)
			}
		}
	}
}

func TestAFailedCheckOfAnUnknownObjectMakesTheStatusIncomplete(t *testing.T) {
	report := NewReport(nil, nil, now())
	report.Add(reconcile.Name{}, &reconcile.Decision{Incomplete: true})
	if _, summary := report.Rows(Filter{}); summary.Incomplete != 1 {
		t.Errorf("got %+v", summary)
	}
}
