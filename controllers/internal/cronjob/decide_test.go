package cronjob

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// at returns a time, given as HH:MM, on the day of the tests.
func at(clock string) time.Time {
	t, _ := time.Parse(time.RFC3339, "2030-01-01T"+clock+":00Z")
	return t
}

func seconds(clock string) caches.Seconds { return caches.Seconds(at(clock).Unix()) }

type edit func(*view)

// job adds a Job that was scheduled at a time, and is named after it.
func job(clock string, result apis.Result) edit {
	return func(v *view) {
		v.jobs = append(v.jobs, &operation.Job{
			Meta:        caches.Meta{Name: clock, Created: seconds(clock)},
			Annotations: caches.PairsOf(map[string]string{operation.ScheduledAt: timing.Timestamp(at(clock)).String()}),
			Result:      result,
			Completed:   seconds(clock),
			Whole:       &apis.Job{},
		})
	}
}

func stored(active, lastSchedule, lastSuccess string) edit {
	return func(v *view) {
		v.cronJob.Active, v.cronJob.LastSchedule = active, seconds(lastSchedule)
		if lastSuccess != "" {
			v.cronJob.LastSuccess = seconds(lastSuccess)
		}
	}
}

func spec(change func(*apis.CronJobSpec)) edit { return func(v *view) { change(&v.cronJob.Spec) } }

func governedBy(block v1alpha1.Operation) edit {
	return func(v *view) {
		obj := &v1alpha1.VolumePolicy{Spec: v1alpha1.Spec{ReclaimSpace: &block}}
		v.Effect = policy.NewSet([]*policy.Policy{policy.Compile(obj, nil)}).Effect("reclaimspace", policy.Volume{
			PVC: &caches.PVC{Bound: true},
			PV:  &caches.PV{Meta: caches.Meta{Created: seconds("01:00")}, Source: pluginsdk.Source{CSIDriver: "rbd"}},
		})
	}
}

func opensAt(schedule string) edit {
	return governedBy(v1alpha1.Operation{Window: &v1alpha1.Window{Schedule: schedule, Duration: "1h"}})
}

func recorded(lastSuccess string) edit {
	return func(v *view) { v.record.LastSuccess = at(lastSuccess) }
}

// decideAt1210 decides for an hourly CronJob that was created at 08:30.
func decideAt1210(edits ...edit) (decision.Decision, []string, time.Time) {
	filter, _ := labelfilter.New("")
	r := rules{op: operation.All()[0], parser: cronspec.NewParser(time.Minute), filter: filter}
	v := view{now: at("12:10"), cronJob: &operation.CronJob{
		Meta: caches.Meta{Key: "shop/c", Name: "c", Created: seconds("08:30")},
		Spec: apis.CronJobSpec{Schedule: "@hourly"},
	}}
	v.jobNamed = func(string) *operation.Job { return nil }
	v.checkDeletion = func() operation.PendingDeletion { return operation.PendingDeletion{} }
	for _, change := range edits {
		change(&v)
	}
	d, overdueSince := r.decide(v)

	// Each change is described by its verb and its subject. "+" marks an independent one, and each "?" an input that
	// is confirmed. "<" is followed by the time by which it must be made.
	shorten := strings.NewReplacer("2030-01-01T", "", ":00Z", "", fmt.Sprint("c-", at("12:00").Unix()), "12:00")
	var described []string
	for _, change := range d.Changes {
		text := change.Summary
		if change.Verb != decision.Patch {
			text = fmt.Sprint(change.Verb, " ", change.Object.Name)
		}
		if change.Independent {
			text += "+"
		}
		if !change.NotAfter.IsZero() {
			text += fmt.Sprint(" <", timing.Timestamp(change.NotAfter))
		}
		described = append(described, shorten.Replace(text)+strings.Repeat("?", len(change.Confirm)))
	}
	for _, finding := range d.Findings {
		described = append(described, finding.Reason)
	}
	return decision.Decision{State: d.State, RecheckAfter: d.RecheckAfter}, described, overdueSince
}

func TestDecisions(t *testing.T) {
	const run = "create 12:00?; status: active 12:00, lastScheduleTime 12:00+"
	keepOne := spec(func(s *apis.CronJobSpec) { s.SuccessfulJobsHistoryLimit = new(int32(1)) })
	keepNone := spec(func(s *apis.CronJobSpec) { s.SuccessfulJobsHistoryLimit = new(int32(0)) })
	deadline := func(n int64) edit { return spec(func(s *apis.CronJobSpec) { s.StartingDeadlineSeconds = &n }) }
	replace := spec(func(s *apis.CronJobSpec) { s.ConcurrencyPolicy = apis.Replace })
	running := []edit{job("11:00", ""), stored("11:00", "11:00", "")}
	history := []edit{job("10:00", apis.Succeeded), job("11:00", apis.Succeeded), keepOne}
	deletion := func(pending operation.PendingDeletion) edit {
		return func(v *view) { v.checkDeletion = func() operation.PendingDeletion { return pending } }
	}
	changedAt := func(text string) edit {
		return func(v *view) {
			v.cronJob.Annotations = caches.PairsOf(map[string]string{operation.ScheduleChangedAt: text})
		}
	}

	for name, c := range map[string]struct {
		edits       []edit
		state, want string
	}{
		"only the latest missed time runs": {nil, stateMissed, run},
		"it has run, and its Job is gone":  {[]edit{stored("", "12:00", "")}, stateIdle, ""},
		"the status was not written": {
			[]edit{job("12:00", "")}, stateActive, "status: active 12:00, lastScheduleTime 12:00+",
		},
		"a Job that was created before its time is not the run": {
			[]edit{job("12:00", apis.Failed), func(v *view) { v.jobs[0].Created = seconds("11:59") }}, stateMissed, run,
		},
		"nor is one for a time that is not scheduled": {[]edit{job("12:05", apis.Failed)}, stateMissed, run},
		"nor one that is labelled as restored": {
			[]edit{job("12:00", ""), func(v *view) { v.jobs[0].RestoredWithoutStatus = true }}, stateMissed, run,
		},
		"nor an unreadable one": {
			[]edit{job("12:00", ""), func(v *view) { v.jobs[0].Unreadable = errors.New("bad") }}, stateMissed, run,
		},
		"nor one that was deleted before it finished": {
			[]edit{job("12:00", ""), func(v *view) { v.jobs[0].Deleting = true }}, stateMissed, run,
		},
		"suspended":           {[]edit{spec(func(s *apis.CronJobSpec) { s.Suspend = new(true) })}, stateSuspended, ""},
		"within the deadline": {[]edit{deadline(600)}, stateMissed, run},
		"past it":             {[]edit{deadline(599)}, stateIdle, "MissedSchedule"},
		"Forbid waits":        {running, stateActive, ""},
		"Replace does not": {
			append(running, replace),
			stateMissed, "delete 11:00?; " + run,
		},
		"the active Job is not in the cache": {
			[]edit{stored("11:00", "11:00", ""), func(v *view) { v.missingJob = make([]caches.Input, 1) }},
			stateMissed, "status: active none+?; create 12:00??; status: active 12:00, lastScheduleTime 12:00+",
		},
		"an unreadable Job holds up no run": {
			append(running, func(v *view) { v.jobs[0].Unreadable = errors.New("bad") }),
			stateMissed, "status: active none+; " + run,
		},

		"it is about to be deleted": {[]edit{deletion(operation.PendingDeletion{Reason: "disabled"})}, stateIdle, ""},
		"the sources of its schedule are confirmed": {
			[]edit{deletion(operation.PendingDeletion{Sources: []caches.Input{{Key: "fast"}}})},
			stateMissed, strings.Replace(run, "?", "??", 1),
		},

		"cleanup comes before the create": {
			append(history, stored("", "11:00", "11:00")), stateMissed, "delete 10:00+?; " + run,
		},
		"so does the status": {
			append(history, stored("11:00", "11:00", "10:00")),
			stateMissed, "status: active none, lastSuccessfulTime 11:00+; delete 10:00+?; " + run,
		},
		"a Job stays until the status has it": {
			[]edit{job("12:00", apis.Succeeded), stored("", "12:00", ""), keepNone},
			stateIdle, "status: lastSuccessfulTime 12:00+",
		},
		"failures have their own limit": {
			[]edit{job("10:00", apis.Failed), job("12:00", apis.Failed), stored("", "12:00", ""), keepNone},
			stateIdle, "delete 10:00+?",
		},

		"a policy suspends runs and cleanup": {
			append(history, stored("", "11:00", "11:00"), governedBy(v1alpha1.Operation{Suspend: true})),
			stateSuspended, "",
		},
		"an open window": {[]edit{opensAt("0 12 * * *")}, stateMissed, strings.Replace(run, "?", " <13:00?", 1)},
		"a closed one":   {[]edit{opensAt("0 13 * * *")}, stateIdle, ""},
		"Replace must be done before the window closes": {
			append(running, opensAt("0 12 * * *"), replace),
			stateMissed, "delete 11:00 <13:00?; " + strings.Replace(run, "?", " <13:00?", 1),
		},
		"a restored Job holds up no run": {
			append(running, func(v *view) { v.jobs[0].RestoredWithoutStatus = true }),
			stateMissed, "status: active none+; " + run,
		},
		"an interval counts from the record": {
			[]edit{spec(func(s *apis.CronJobSpec) { s.Schedule = "@every 10h" }), recorded("02:00")}, stateMissed, run,
		},

		"a new schedule has missed nothing": {[]edit{changedAt("2030-01-01T12:05:00Z")}, stateIdle, ""},
		"a change in the far future":        {[]edit{changedAt("2031-01-01T00:00:00Z")}, stateMissed, run},
		"an edit by hand is stored": {
			[]edit{func(v *view) { v.editedAt = at("12:09") }}, stateIdle, "status: lastScheduleTime 12:09+",
		},
		"a wrong clock": {[]edit{stored("", "20:00", "")}, stateIdle, "status: lastScheduleTime 12:10+; ClockSkew"},
		"an invalid schedule": {
			[]edit{spec(func(s *apis.CronJobSpec) { s.Schedule = "daily" })}, stateInvalid, "InvalidSchedule",
		},
		"unreadable": {
			[]edit{func(v *view) { v.cronJob.Unreadable = errors.New("bad") }}, stateInvalid, "InvalidObject",
		},
		"being deleted": {[]edit{func(v *view) { v.cronJob.Deleting = true }}, stateIdle, ""},
	} {
		t.Run(name, func(t *testing.T) {
			d, described, _ := decideAt1210(c.edits...)
			if got := strings.Join(described, "; "); got != c.want || d.State != c.state {
				t.Errorf("got %s with %q, want %s with %q", d.State, got, c.state, c.want)
			}
		})
	}
}

func TestAJobThatNeverRunsDoesNotKeepTheNameOfARun(t *testing.T) {
	v := view{cronJob: &operation.CronJob{Meta: caches.Meta{Name: "c"}}}
	job("12:00", "")(&v)
	forged, usual := v.jobs[0], reconcile.RunName("c", at("12:00"), "")
	forged.Controller.Name, forged.RestoredWithoutStatus = "c", true
	v.jobNamed = func(name string) *operation.Job { return map[string]*operation.Job{usual: forged}[name] }
	if name := jobName(v, at("12:00")); name == usual {
		t.Errorf("the run's Job is named %s, which is taken", name)
	}
}

func TestATemplateCannotMarkAJobAsRestored(t *testing.T) {
	filter, _ := labelfilter.New("")
	cronJob := &operation.CronJob{}
	cronJob.Spec.JobTemplate.Metadata.Labels = map[string]string{caches.VeleroRestoreLabel: "monday", "team": "shop"}
	labels, _ := rules{filter: filter}.jobMetadata(&reconcile.Decision{}, cronJob)
	if fmt.Sprint(labels) != "map[team:shop]" {
		t.Errorf("the Job gets the labels %v", labels)
	}
}

func TestOverdueAndTheNextDecision(t *testing.T) {
	elsewhere := func(v *view) { v.jobsRunElsewhere = true }
	wasOverdue := func(v *view) { v.record.OverdueSince = at("03:00") }
	createdAt := func(clock string) edit { return func(v *view) { v.cronJob.Created = seconds(clock) } }
	every2h := spec(func(s *apis.CronJobSpec) { s.Schedule = "@every 2h" })
	maxAge := func(age v1alpha1.Duration) edit { return governedBy(v1alpha1.Operation{MaxAge: age}) }
	invalid := spec(func(s *apis.CronJobSpec) { s.Schedule = "daily" })
	for name, c := range map[string]struct {
		lastSuccess    string
		edits          []edit
		overdueSince   string
		recheckMinutes int
	}{
		"up to date":              {"12:00", nil, "", 50},
		"a run has time to retry": {"11:00", nil, "", 5},
		"overdue":                 {"10:00", nil, "11:00", 50},
		"it never succeeded":      {"", nil, "09:00", 50},

		"a user's Job clears it":            {"10:00", []edit{recorded("12:05")}, "", 50},
		"a record from before the CronJob":  {"", []edit{recorded("02:00")}, "09:00", 50},
		"a new CronJob has missed nothing":  {"", []edit{recorded("02:00"), createdAt("12:05")}, "", 50},
		"but an interval counts from it":    {"", []edit{recorded("02:00"), createdAt("12:05"), every2h}, "04:00", 115},
		"the record overrules the status":   {"12:00", []edit{recorded("10:00")}, "11:00", 50},
		"unless it is a copy of the status": {"12:00", []edit{recorded("10:00"), elsewhere}, "", 50},
		"an earlier CronJob was overdue":    {"", []edit{wasOverdue}, "03:00", 50},
		"but there was a success since":     {"12:00", []edit{wasOverdue}, "", 50},
		"waiting for a window":              {"10:00", []edit{opensAt("0 14 * * *")}, "", 110},
		"but not for an invalid one":        {"10:00", []edit{opensAt("never")}, "11:00", 0},

		"within maxAge":                    {"", []edit{recorded("12:00"), maxAge("30m")}, "", 20},
		"past it":                          {"", []edit{recorded("12:00"), maxAge("5m")}, "12:05", 50},
		"it counts from the PV's creation": {"", []edit{invalid, maxAge("2h")}, "03:00", 0},
	} {
		t.Run(name, func(t *testing.T) {
			d, _, overdueSince := decideAt1210(append(c.edits, stored("", "12:00", c.lastSuccess))...)
			wantRecheck := time.Duration(c.recheckMinutes) * time.Minute
			if !overdueSince.Equal(at(c.overdueSince)) || d.RecheckAfter != wantRecheck {
				t.Errorf("overdue since %s, with a recheck after %s", overdueSince, d.RecheckAfter)
			}
		})
	}
}
