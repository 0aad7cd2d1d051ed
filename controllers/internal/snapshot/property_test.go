package snapshot

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// retainedByModel returns the times that a keep retains. It is written from the manual, and shares no code with the
// controller. A keep that it cannot read retains everything.
func retainedByModel(keep string, times []time.Time, zone *time.Location) map[int64]bool {
	periodOf := map[string]func(time.Time) string{
		"last":    func(t time.Time) string { return t.UTC().Format(time.DateTime) },
		"hourly":  func(t time.Time) string { return t.Format("2006-01-02 15") },
		"daily":   func(t time.Time) string { return t.Format(time.DateOnly) },
		"weekly":  func(t time.Time) string { return t.AddDate(0, 0, -(int(t.Weekday())+6)%7).Format(time.DateOnly) },
		"monthly": func(t time.Time) string { return t.Format("2006-01") },
	}
	retained := map[int64]bool{}
	for item := range strings.SplitSeq(keep, ",") {
		name, number, _ := strings.Cut(item, "=")
		count, _ := strconv.Atoi(number)
		if periodOf[name] == nil {
			name, count = "last", len(times)
		}
		newest := map[string]int64{}
		for _, t := range times {
			period := periodOf[name](t.In(zone))
			newest[period] = max(newest[period], t.Unix())
		}
		periods := slices.Sorted(maps.Keys(newest))
		for _, period := range periods[max(0, len(periods)-count):] {
			retained[newest[period]] = true
		}
	}
	return retained
}

func randomKeep(random *rand.Rand) string {
	var items []string
	for len(items) == 0 {
		for _, name := range []string{"last", "hourly", "daily", "weekly", "monthly"} {
			if random.IntN(3) == 0 {
				items = append(items, fmt.Sprint(name, "=", 1+random.IntN(6)))
			}
		}
	}
	return strings.Join(items, ",")
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// simulation runs the controller's decisions against a cluster, through caches that may lag.
type simulation struct {
	t      *testing.T
	random *rand.Rand
	rules  rules
	zone   *time.Location
	now    time.Time

	live *cluster
	// cached is what the controller sees. events has each version of the snapshots that its watch has yet to deliver.
	cached   cluster
	events   []map[string]*stored
	observed *observations
	// The watches of the snapshots, the PV and the sources are each held back until a time.
	heldUntil [3]time.Time

	// scheduled has the time of each snapshot that the controller has made, by UID.
	scheduled map[types.UID]time.Time
	// outcomes has what the driver will do to a snapshot, and when.
	outcomes map[types.UID]outcome
	// succeeded has the times that have had a ready snapshot, by Unix time.
	succeeded map[int64]time.Time
	writes    int
	deletions int
}

type outcome struct {
	at     time.Time
	change func(*snapshotv1.VolumeSnapshot)
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{
		t:         t,
		random:    rand.New(rand.NewPCG(seed, 0)),
		rules:     testRules(t),
		now:       time.Date(2026, time.January, 1, 0, 30, 0, 0, time.UTC),
		scheduled: map[types.UID]time.Time{},
		outcomes:  map[types.UID]outcome{},
		succeeded: map[int64]time.Time{},
	}
	s.zone, _ = time.LoadLocation(pick(s.random, "UTC", "America/Santiago", "Asia/Kolkata", "Europe/Berlin"))
	s.live = newCluster(map[string]string{ScheduleKey: s.randomSchedule(), keepKey: randomKeep(s.random)})
	s.restart()
	return s
}

func (s *simulation) randomSchedule() string {
	return "CRON_TZ=" + s.zone.String() + " " + pick(s.random, "0 2 * * *", "0 */6 * * *", "@every 9h", "0 23 * * 0,3")
}

func (s *simulation) restart() {
	s.cached, s.events, s.heldUntil = *s.live, nil, [3]time.Time{}
	s.observed = &observations{byPVC: map[types.UID]runs{}}
	// A run can be repeated only if its snapshot was deleted before the PV had its record, and the manager restarted.
	recorded := s.live.view(s.rules, s.now).record.Progress.NextRunAfter
	maps.DeleteFunc(s.succeeded, func(_ int64, at time.Time) bool {
		return at.After(recorded) && s.live.snapshots[fmt.Sprint("data-", at.Unix())] == nil
	})
	for _, snapshot := range s.cached.snapshots {
		s.observe(nil, snapshot)
	}
}

func (s *simulation) observe(before, after *stored) {
	pvc := testPVC()
	if before != nil && before.record.isOf(pvc) && (after == nil || after.UID != before.UID) {
		s.observed.deleted(pvc, before.record, s.now)
	}
	if after != nil && after.record.isOf(pvc) {
		s.observed.saw(pvc, after.record, s.now)
	}
}

func (s *simulation) publish() { s.events = append(s.events, s.live.snapshots) }

// deliver brings each cache up to date whose watch is not held back.
func (s *simulation) deliver() {
	snapshots, onPV := s.cached.snapshots, s.cached.onPV
	if !s.now.Before(s.heldUntil[0]) {
		for _, next := range s.events {
			for name, before := range snapshots {
				if next[name] != before {
					s.observe(before, next[name])
				}
			}
			for name, after := range next {
				if snapshots[name] == nil {
					s.observe(nil, after)
				}
			}
			snapshots = next
		}
		s.events = nil
	}
	if !s.now.Before(s.heldUntil[1]) {
		onPV = s.live.onPV
	}
	if !s.now.Before(s.heldUntil[2]) {
		s.cached = *s.live
	}
	s.cached.snapshots, s.cached.onPV = snapshots, onPV
}

// reconcile makes one decision, and applies it as the reconciler and the API server would.
func (s *simulation) reconcile(nextOutcome func() outcome) {
	s.deliver()
	v := s.cached.view(s.rules, s.now)
	v.observed, v.confirmDeletion = s.observed.of(v.PVC), s.live.confirmDeletion
	v.taken = func(scheduled time.Time) { s.observed.taken(v.PVC, scheduled) }
	d, _ := s.rules.decide(v)
	for _, change := range d.Changes {
		existing := s.live.snapshots[change.Object.Name]
		switch {
		case change.Verb == decision.Patch:
			s.live.patchPV(change)
		case s.cached.sourcesVersion != s.live.sourcesVersion:
			continue
		case change.Verb == decision.Create && existing == nil:
			s.create(change, nextOutcome())
		case change.Verb == decision.Delete && existing != nil && existing.ResourceVersion == change.ResourceVersion &&
			change.Verify(s.t.Context()) == nil:
			s.checkDeletion(existing)
			s.live.delete(existing.Name)
			s.deletions++
		default:
			continue
		}
		s.writes++
		s.publish()
	}
}

func (s *simulation) create(change reconcile.Change, result outcome) {
	obj := change.New.(*snapshotv1.VolumeSnapshot)
	unix, _ := strconv.ParseInt(strings.TrimPrefix(obj.Name, "data-"), 10, 64)
	if _, ok := s.succeeded[unix]; ok {
		s.t.Fatalf("%v: %s is taken again after it was ready", s.now, obj.Name)
	}
	if len(s.live.policies) > 0 || s.live.onClass[ScheduleKey] == "" {
		s.t.Fatalf("%v: %s is taken while suspended, or without a schedule", s.now, obj.Name)
	}
	s.live.create(obj, s.now)
	s.scheduled[obj.UID], s.outcomes[obj.UID] = time.Unix(unix, 0), result
	change.Done(s.t.Context(), nil)
}

// readyTimes returns those of the controller's snapshots that are ready, and the newest of them.
func (s *simulation) readyTimes() (times []time.Time, newest *stored) {
	for _, name := range s.live.names() {
		if at, isOurs := s.scheduled[s.live.snapshots[name].UID]; isOurs && s.live.snapshots[name].isReady() {
			times, newest = append(times, at), s.live.snapshots[name]
		}
	}
	return times, newest
}

func (s *simulation) checkDeletion(victim *stored) {
	at, isOurs := s.scheduled[victim.UID]
	times, newest := s.readyTimes()
	_, wasReady := s.succeeded[at.Unix()]
	for other := range s.succeeded {
		// One that took so long that it was replaced counts as failed again, once a later one has been ready.
		wasReady = wasReady && other <= at.Unix()
	}
	var wrong string
	switch keep, isGiven := s.live.onClass[keepKey]; {
	case !isOurs:
		wrong = "is someone else's"
	case victim.Annotations[holdKey] != "":
		wrong = "is held"
	case victim.Name == s.live.inUse:
		wrong = "is in use"
	case len(s.live.policies) > 0 || s.live.onClass[ScheduleKey] == "" || keep == "7d":
		wrong = "is pruned while suspended, or without a valid schedule and keep"
	case victim == newest:
		wrong = "is the newest ready one"
	case !victim.isReady() && wasReady:
		wrong = "is the last that has been ready"
	case !victim.isReady():
	case isGiven && retainedByModel(keep, times, s.zone)[at.Unix()]:
		wrong = "is retained by the keep " + keep
	case retainedByModel(newest.Annotations[keepKey], times, s.zone)[at.Unix()]:
		wrong = "is retained by the recorded keep " + newest.Annotations[keepKey]
	}
	if wrong != "" {
		s.t.Fatalf("%v: %s is deleted, and %s. There are %v", s.now, victim.Name, wrong, s.live.names())
	}
}

// runDriver finishes the snapshots whose time has come.
func (s *simulation) runDriver() {
	for _, name := range s.live.names() {
		uid := s.live.snapshots[name].UID
		if result, ok := s.outcomes[uid]; ok && !s.now.Before(result.at) {
			delete(s.outcomes, uid)
			s.live.update(name, result.change)
			s.publish()
			if s.live.snapshots[name].isReady() {
				s.succeeded[s.scheduled[uid].Unix()] = s.scheduled[uid]
			}
		}
	}
}

func (s *simulation) succeed() outcome { return outcome{s.now, ready} }

func (s *simulation) randomOutcome() outcome {
	switch s.random.IntN(8) {
	case 0, 1:
		return outcome{s.now, failingSince(s.now)}
	case 2:
		return outcome{s.now.Add(time.Duration(s.random.IntN(60)) * time.Hour), ready}
	}
	return s.succeed()
}

// disturb does one thing that a user, an admin or a fault might.
func (s *simulation) disturb() {
	live := s.live
	var target string
	if names := live.names(); len(names) > 0 {
		target = pick(s.random, names[len(names)-1], pick(s.random, names...))
	}
	switch action := s.random.IntN(13); {
	case action == 0:
		s.restart()
	case action <= 2:
		s.heldUntil[s.random.IntN(3)] = s.now.Add(time.Duration(s.random.IntN(100)) * time.Hour)
	case action == 3:
		live.onClass = with(live.onClass, keepKey, pick(s.random, randomKeep(s.random), randomKeep(s.random), "", "7d"))
		live.sourcesVersion++
	case action == 4:
		live.onClass = with(live.onClass, ScheduleKey, pick(s.random, s.randomSchedule(), s.randomSchedule(), ""))
		live.sourcesVersion++
	case action == 5:
		suspend := &v1alpha1.Snapshot{Operation: v1alpha1.Operation{Suspend: true}}
		live.policies = pick(s.random, nil, nil, nil, []v1alpha1.Spec{{Snapshot: suspend}})
		live.sourcesVersion++
	case action == 6:
		s.addForeignSnapshot()
	case target == "":
	case action == 7:
		live.inUse = pick(s.random, target, "")
	case action == 8:
		live.update(target, held)
	case action == 9:
		if !s.scheduled[live.snapshots[target].UID].After(live.view(s.rules, s.now).record.Progress.NextRunAfter) {
			live.update(target, failingSince(s.now))
		}
	default:
		live.delete(target)
	}
	s.publish()
}

// addForeignSnapshot adds one that looks much like the controller's.
func (s *simulation) addForeignSnapshot() {
	obj := manifest(s.now.Add(-time.Duration(1+s.random.IntN(1000))*time.Hour+time.Second), "last=1")
	switch s.random.IntN(4) {
	case 3:
		obj.Name = "data-" + s.now.Format("20060102")
	case 0:
		obj.Labels = nil
	case 1:
		obj.Labels[PVCUIDLabel] = "uid-of-an-earlier-pvc"
	default:
		obj.Name = fmt.Sprint("copy-of-", obj.Name)
	}
	ready(obj)
	if s.live.snapshots[obj.Name] == nil {
		s.live.create(obj, s.now)
	}
}

func TestAYearOfFaultsLosesNoSnapshot(t *testing.T) {
	deletions := 0
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := newSimulation(t, seed)
			for end := s.now.AddDate(1, 0, 0); s.now.Before(end); s.now = s.now.Add(3 * time.Hour) {
				s.reconcile(s.randomOutcome)
				s.runDriver()
				if s.random.IntN(6) == 0 {
					s.disturb()
				}
			}
			deletions += s.deletions
		})
	}
	if deletions < 1000 {
		t.Errorf("only %d deletions were checked", deletions)
	}
}

func TestAYearOfRunsKeepsWhatTheModelKeeps(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := newSimulation(t, seed)
			for end := s.now.AddDate(1, 0, 0); s.now.Before(end); s.now = s.now.Add(3 * time.Hour) {
				s.reconcile(s.succeed)
				s.runDriver()
				s.reconcile(s.succeed)
				if s.now.YearDay()%30 > 0 {
					continue
				}
				times, _ := s.readyTimes()
				want := retainedByModel(s.live.onClass[keepKey], slices.Collect(maps.Values(s.succeeded)), s.zone)
				if got := retainedByModel("all", times, s.zone); !maps.Equal(got, want) {
					t.Fatalf("%v: with %v there are %v, want %v", s.now, s.live.onClass, got, want)
				}
				s.restart()
			}
			if runs := len(s.succeeded); runs < 100 || s.writes > 3*runs {
				t.Errorf("%d runs took %d writes", runs, s.writes)
			}
		})
	}
}
