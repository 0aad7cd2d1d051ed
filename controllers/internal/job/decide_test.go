package job

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

type edit func(*view)

func scheduled(v *view) {
	v.job.Annotations = caches.PairsOf(map[string]string{operation.ScheduledAt: ""})
}

func governedBy(block v1alpha1.Operation) edit {
	return func(v *view) {
		obj := &v1alpha1.VolumePolicy{Spec: v1alpha1.Spec{ReclaimSpace: &block}}
		v.Effect = policy.NewSet([]*policy.Policy{policy.Compile(obj, nil)}).Effect("reclaimspace", v.Volume)
	}
}

func opensAt(schedule string) edit {
	return governedBy(v1alpha1.Operation{Window: &v1alpha1.Window{Schedule: schedule, Duration: "1h"}})
}

func TestDecisions(t *testing.T) {
	now := time.Unix(1_800_000_000, 0) // It is 08:00.
	ago := func(seconds int) time.Time { return now.Add(-time.Duration(seconds) * time.Second) }
	young := func(v *view) { v.job.Whole.CreationTimestamp = metav1.NewTime(ago(2)) }
	noPVC := func(v *view) { v.PVC, v.PV = nil, nil }
	unknown := func(v *view) { v.provider, v.providerKnown = "", false }
	justStarted := func(v *view) { v.providerGraceEnds = ago(-9) }
	owned := func(v *view) { v.cronJob = &operation.CronJob{} }
	unreadable := func(v *view) { v.job.Unreadable = errors.New("bad") }
	started := func(seconds int, retries int32, running metav1.ConditionStatus) edit {
		return func(v *view) {
			v.job.Whole.Status.Progress = apis.Progress{
				StartTime:  new(metav1.NewTime(ago(seconds))),
				Retries:    retries,
				Conditions: condition(conditionRunning, running, "", ago(1)),
			}
		}
	}
	unwritten := func(v *view) {
		v.attempts.unwritten = &apis.JobStatus{}
		v.attempts.unwritten.Conditions = condition(conditionComplete, "True", "Succeeded", now)
	}

	suspended := governedBy(v1alpha1.Operation{Suspend: true})

	// want has the state, then the step, the findings and the recheck, where there are any.
	for name, c := range map[string]struct {
		edits []edit
		want  string
	}{
		"a new Job runs at once":    {[]edit{young}, "waiting run"},
		"a finished one never does": {[]edit{func(v *view) { v.job.Whole.Status.Result = apis.Failed }}, "failed"},
		"no PVC":                    {[]edit{noPVC}, "waiting InvalidTarget"},
		"no PVC yet":                {[]edit{noPVC, young}, "waiting 3s"},
		"an unbound PVC":            {[]edit{func(v *view) { v.PVC.Bound = false }}, "waiting InvalidTarget"},
		"no PV":                     {[]edit{func(v *view) { v.PV = nil }}, "waiting InvalidTarget"},
		"another PVC's PV":          {[]edit{func(v *view) { v.PV.PVCUID = "other" }}, "waiting InvalidTarget"},
		"no provider":               {[]edit{func(v *view) { v.provider = "" }}, "waiting Unsupported"},
		"a provider is down":        {[]edit{unknown}, "waiting BackingOff"},
		"a provider is starting":    {[]edit{unknown, justStarted}, "waiting 9s"},

		"scheduled by its CronJob": {[]edit{scheduled, owned}, "waiting run"},
		"restored without it":      {[]edit{scheduled}, "orphaned JobNotRun"},
		"ahead of the cache":       {[]edit{scheduled, young}, "orphaned 3s"},
		"its CronJob is going": {
			[]edit{scheduled, owned, func(v *view) { v.cronJob.Deleting = true }}, "orphaned JobNotRun",
		},

		"its CronJob has lost its schedule": {
			[]edit{scheduled, owned, func(v *view) { v.deletion.Reason = "it is disabled" }}, "waiting 2s",
		},
		"restored without its status": {
			[]edit{func(v *view) { v.job.RestoredWithoutStatus = true }}, "orphaned JobNotRun JobNotRun",
		},

		"suspended":                   {[]edit{suspended, scheduled, owned}, "suspended"},
		"a user's Job gets an Event":  {[]edit{suspended}, "suspended JobSuspended"},
		"a result is written even so": {[]edit{suspended, unwritten}, "waiting Succeeded"},
		"an open window":              {[]edit{opensAt("30 7 * * *"), scheduled, owned}, "waiting run"},
		"a retry waits for a closed one": {
			[]edit{opensAt("0 7 * * *"), scheduled, owned, started(9, 2, "False")}, "waiting 23h0m0s",
		},
		"an invalid one":               {[]edit{opensAt("never"), scheduled, owned}, "waiting"},
		"a user's Job ignores windows": {[]edit{opensAt("0 7 * * *")}, "waiting run"},

		"the first backoff":          {[]edit{started(1, 0, "False")}, "backing_off 1s"},
		"the third":                  {[]edit{started(9, 2, "False")}, "backing_off 11s"},
		"cut short by the deadline":  {[]edit{started(590, 5, "False")}, "backing_off 10s"},
		"throttled":                  {[]edit{func(v *view) { v.attempts.notBefore = ago(-7) }}, "backing_off 7s"},
		"interrupted, and very late": {[]edit{started(9000, 6, "True")}, "waiting run"},

		"a result is written before anything else": {[]edit{unwritten, noPVC, unreadable}, "waiting Succeeded"},
		"unreadable": {[]edit{unreadable}, "invalid InvalidObject"},
	} {
		t.Run(name, func(t *testing.T) {
			job := &apis.Job{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(ago(60))}}
			job.Spec.Target.PersistentVolumeClaim = "data"
			v := view{
				job: operation.JobOf(job),
				Effect: policy.Effect{Volume: policy.Volume{
					PVC: &caches.PVC{Meta: caches.Meta{UID: "pvc"}, Bound: true},
					PV:  &caches.PV{PVCUID: "pvc"},
				}},
				provider:      "test",
				providerKnown: true,
				now:           now,
			}
			for _, change := range c.edits {
				change(&v)
			}
			d, next := decide(operation.All()[0], v)
			got := []string{d.State}
			if next.run {
				got = append(got, "run")
			}
			if next.status != nil {
				got = append(got, next.status.Conditions[0].Reason)
			}
			for _, finding := range d.Findings {
				got = append(got, finding.Reason)
			}
			if d.RecheckAfter > 0 {
				got = append(got, d.RecheckAfter.String())
			}
			if strings.Join(got, " ") != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestAScheduledAttemptMustStartBeforeItsWindowCloses(t *testing.T) {
	now := time.Date(2030, 1, 1, 8, 0, 0, 0, time.UTC)
	v := view{job: operation.JobOf(&apis.Job{}), now: now}
	v.PVC, v.PV = &caches.PVC{Bound: true}, &caches.PV{}
	opensAt("30 7 * * *")(&v)
	c := &Controller{
		env:  &reconcile.Env{Config: &config.Configuration{}},
		pvcs: &caches.Cache[*caches.PVC]{},
		jobs: &caches.Cache[*operation.Job]{},
	}
	notAfter := func() time.Time {
		var d reconcile.Decision
		c.startAttempt(&d, v, time.Minute)
		return d.Changes[0].NotAfter
	}

	if got := notAfter(); !got.IsZero() {
		t.Errorf("a user's Job must start by %s", got)
	}
	scheduled(&v)
	if got := notAfter(); !got.Equal(now.Add(30 * time.Minute)) {
		t.Errorf("a scheduled Job must start by %s, want 08:30", got)
	}
}

func TestStatusAfterAnAttempt(t *testing.T) {
	start, busy := time.Unix(1_800_000_000, 0), errors.New("busy")
	unsupported := pluginsdk.Errorf(pluginsdk.Unsupported, "never")
	late := start.Add(defaultDeadlineSeconds * time.Second)
	freed := func(bytes int64) outcome { return outcome{result: pluginsdk.ReclaimResult{BytesFreed: &bytes}} }
	for name, c := range map[string]struct {
		retries int32
		outcome outcome
		// want is the result, the condition's reason and the reclaimed space.
		want string
	}{
		"success without figures": {0, outcome{}, "Succeeded Succeeded <nil>"},
		"success with figures":    {0, freed(1 << 30), "Succeeded Succeeded 1Gi"},
		"the volume grew":         {0, freed(-5), "Succeeded Succeeded 0"},
		"a late success":          {9, outcome{at: late}, "Succeeded Succeeded <nil>"},
		"a transient error":       {5, outcome{err: busy, at: start}, " BackingOff <nil>"},
		"too many":                {6, outcome{err: busy, at: start}, "Failed BackOffLimitExceeded <nil>"},
		"too late":                {0, outcome{err: busy, at: late}, "Failed DeadlineExceeded <nil>"},
		"unsupported":             {0, outcome{err: unsupported}, "Failed Unsupported <nil>"},
	} {
		t.Run(name, func(t *testing.T) {
			job := &apis.Job{}
			job.Status.Retries = c.retries
			status := statusAfter(operation.All()[0], job, statusAtStart(job, start), c.outcome)
			got := fmt.Sprint(status.Result, " ", status.Conditions[0].Reason, " ", status.ReclaimedSpace.String())
			if got != c.want || (status.CompletionTime != nil) != (status.Result != "") || status.Retries != c.retries {
				t.Errorf("got %q, want %q, in %+v", got, c.want, status)
			}
		})
	}
}

func TestWaitingSpendsNoDeadline(t *testing.T) {
	op, job, now := operation.All()[0], &apis.Job{}, time.Unix(1_800_000_000, 0)
	job.Spec.BackOffLimit = 60
	// Only the status is carried from one attempt to the next, as through a restart.
	failAfter := func(wait, attempt time.Duration) string {
		now = timing.Latest(now, nextAttempt(job)).Add(wait)
		started := statusAtStart(job, now)
		now = now.Add(attempt)
		job.Status = statusAfter(op, job, started, outcome{err: errors.New("busy"), at: now})
		return job.Status.Conditions[0].Reason
	}
	got := []string{
		failAfter(0, 3*time.Minute),
		failAfter(18*time.Hour, 3*time.Minute),
		failAfter(0, 3*time.Minute),
		failAfter(time.Hour, time.Minute),
	}
	if want := "[BackingOff BackingOff BackingOff DeadlineExceeded]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestWaitingAfterAnInterruptedAttemptSpendsNoDeadline(t *testing.T) {
	job, now := &apis.Job{}, time.Unix(1_800_000_000, 0)
	job.Status = statusAtStart(job, now)
	now = now.Add(18 * time.Hour)
	status := statusAfter(operation.All()[0], job, statusAtStart(job, now), outcome{err: errors.New("busy"), at: now})
	if status.Result != "" || status.Retries != 0 {
		t.Errorf("got %+v, want a Job that backs off after its first attempt", status)
	}
}
