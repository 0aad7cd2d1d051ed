package snapshot

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"
	"unique"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// june returns midnight on a day of June 2026, whose first is a Monday.
func june(day int) time.Time { return time.Date(2026, time.June, day, 0, 0, 0, 0, time.UTC) }

type edit func(*cluster)

func onPVC(key, value string) edit { return func(c *cluster) { c.onPVC = with(c.onPVC, key, value) } }
func onClass(key, value string) edit {
	return func(c *cluster) { c.onClass = with(c.onClass, key, value) }
}

func withPolicy(mode v1alpha1.Mode, snapshot v1alpha1.Snapshot) edit {
	return func(c *cluster) { c.policies = append(c.policies, v1alpha1.Spec{Mode: mode, Snapshot: &snapshot}) }
}

func withClass(name, driver string, isDefault bool) edit {
	return func(c *cluster) {
		class := &snapshotClass{Meta: caches.Meta{Name: name}, driver: driver, isDefault: isDefault}
		c.classes = append(c.classes, class)
	}
}

// taken adds a snapshot for each day from first to last.
func taken(first, last int, keep string, changes ...func(*snapshotv1.VolumeSnapshot)) edit {
	return func(c *cluster) {
		for day := first; day <= last; day++ {
			obj := manifest(june(day), keep)
			for _, change := range changes {
				change(obj)
			}
			c.create(obj, june(day))
		}
	}
}

func recorded(day int) edit {
	return func(c *cluster) { c.onPV = with(c.onPV, Prefix+"/next-run-after", june(day).Format(time.RFC3339)) }
}

// hadSchedule records a schedule that has been in force since 1 June.
func hadSchedule(schedule string) edit {
	return func(c *cluster) {
		c.onPV = with(c.onPV, Prefix+"/last-schedule", schedule)
		c.onPV = with(c.onPV, Prefix+"/last-schedule-since", june(1).Format(time.RFC3339))
	}
}

// hadScheduleOf is hadSchedule for one that came from a kind of object.
func hadScheduleOf(kind, schedule string) edit {
	return func(c *cluster) {
		hadSchedule(schedule)(c)
		c.onPV = with(c.onPV, Prefix+"/last-schedule-source", kind)
	}
}

func classMissing(c *cluster) { c.classMissing = true }

func named(name string) func(*snapshotv1.VolumeSnapshot) {
	return func(obj *snapshotv1.VolumeSnapshot) { obj.Name = name }
}

func replacing(day int) func(*snapshotv1.VolumeSnapshot) {
	return func(obj *snapshotv1.VolumeSnapshot) { obj.Annotations[failedSinceKey] = june(day).Format(time.RFC3339) }
}

// decideAtNoon decides on 10 June, for a StorageClass with a daily schedule and the keep 2.
func decideAtNoon(t *testing.T, edits ...edit) reconcile.Decision {
	c := newCluster(map[string]string{ScheduleKey: "@daily", keepKey: "2"})
	for _, edit := range edits {
		edit(c)
	}
	r := testRules(t)
	d, _ := r.decide(c.view(r, june(10).Add(12*time.Hour)))
	return d
}

// summarize returns the days whose snapshots are deleted and created, such as "-1 -2 +10", and the Warnings.
func summarize(d reconcile.Decision) string {
	var words []string
	for _, change := range d.Changes {
		var unix int64
		_, _ = fmt.Sscan(change.Object.Name[strings.LastIndexByte(change.Object.Name, '-')+1:], &unix)
		if sign := map[decision.Verb]string{decision.Create: "+", decision.Delete: "-"}[change.Verb]; sign != "" {
			words = append(words, fmt.Sprint(sign, time.Unix(unix, 0).UTC().Day()))
		}
	}
	for _, finding := range d.AllFindings() {
		words = append(words, finding.Reason)
	}
	return strings.Join(words, " ")
}

type decideCase struct {
	edits []edit
	want  string
}

func testDecisions(t *testing.T, cases map[string]decideCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			if got := summarize(decideAtNoon(t, c.edits...)); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestCreating(t *testing.T) {
	lateMorning := june(10).Add(11*time.Hour + 30*time.Minute)
	suspend := v1alpha1.Snapshot{Operation: v1alpha1.Operation{Suspend: true}}
	night := v1alpha1.Snapshot{Operation: v1alpha1.Operation{
		Window: &v1alpha1.Window{Schedule: "0 22 * * *", Duration: "1h"},
	}}
	hourly := onClass(ScheduleKey, "@hourly")
	cut := func(obj *snapshotv1.VolumeSnapshot) { obj.Status.CreationTime = new(metav1.NewTime(june(10))) }
	testDecisions(t, map[string]decideCase{
		"a new schedule has missed nothing":   {nil, ""},
		"nor has a changed one":               {[]edit{recorded(3), hadSchedule("@monthly")}, ""},
		"nor has one that is back":            {[]edit{recorded(3), hadSchedule("")}, ""},
		"an unchanged one has":                {[]edit{hadSchedule("@daily")}, "+10"},
		"only the latest missed time is run":  {[]edit{recorded(3)}, "+10"},
		"a time is run once":                  {[]edit{taken(10, 10, "2")}, ""},
		"a deleted ready one is not repeated": {[]edit{recorded(10)}, ""},
		"disabled":                            {[]edit{recorded(3), onPVC(Prefix+"/enable", "false")}, ""},
		"suspended":                           {[]edit{recorded(3), withPolicy("", suspend)}, ""},
		"outside the window":                  {[]edit{recorded(3), withPolicy("", night)}, ""},
		"an invalid schedule":                 {[]edit{recorded(3), onPVC(ScheduleKey, "x")}, "InvalidSchedule"},
		"an invalid keep":                     {[]edit{recorded(3), onPVC(keepKey, "7d")}, "+10 InvalidKeep"},
		"a misspelt key": {
			[]edit{recorded(3), onPVC(Prefix+"/kep", "1")}, "+10 InvalidAnnotation",
		},
		"the newest is not ready":            {[]edit{hourly, taken(10, 10, "2")}, ""},
		"its error is less than an hour old": {[]edit{hourly, taken(10, 10, "2", failingSince(lateMorning), cut)}, ""},
		"its error keeps changing, and the driver has not even begun": {
			[]edit{hourly, taken(10, 10, "2", failingSince(lateMorning))}, "+10 SnapshotFailed",
		},
		"its error is older": {
			[]edit{hourly, taken(10, 10, "2", failingSince(june(10)))}, "+10 SnapshotFailed",
		},
		"a failed one is not taken again":      {[]edit{taken(10, 10, "2", failingSince(june(10)))}, "SnapshotFailed"},
		"it has not been ready for a day":      {[]edit{taken(9, 9, "2")}, "+10 SnapshotFailed"},
		"a name from the future delays no run": {[]edit{recorded(9), taken(20, 20, "2", ready)}, "+10"},
	})
}

func TestASnapshotMustBeCreatedBeforeItsWindowCloses(t *testing.T) {
	midday := v1alpha1.Snapshot{Operation: v1alpha1.Operation{
		Window: &v1alpha1.Window{Schedule: "0 9 * * *", Duration: "4h"},
	}}
	create := changesWith(decideAtNoon(t, recorded(3), withPolicy("", midday)), decision.Create)[0]
	if !create.NotAfter.Equal(june(10).Add(13 * time.Hour)) {
		t.Errorf("it must be created by %s, want 13:00", create.NotAfter)
	}
}

func TestAMissingStorageClass(t *testing.T) {
	hourly := withPolicy("", v1alpha1.Snapshot{Operation: v1alpha1.Operation{Schedule: new("@hourly")}})
	testDecisions(t, map[string]decideCase{
		"a new interval starts now": {[]edit{classMissing, onPVC(ScheduleKey, "@every 24h")}, ""},
		"so does a new schedule":    {[]edit{classMissing, onPVC(ScheduleKey, "@daily")}, ""},
		"and a new policy":          {[]edit{classMissing, hourly}, ""},
		"a policy that was in force stays so": {
			[]edit{classMissing, hourly, hadScheduleOf("VolumePolicy", "@hourly")}, "+10",
		},
		"a policy does not take the place of the class": {
			[]edit{classMissing, hourly, hadScheduleOf("StorageClass", "@daily"), taken(1, 9, "2", ready)},
			"ScheduleIgnored",
		},
		"nor that of a PVC which the class had exempted from sc-first": {
			[]edit{
				classMissing, hourly, hadScheduleOf("PersistentVolumeClaim", "@daily"), taken(1, 9, "2", ready),
				func(c *cluster) { c.order = precedence.SCFirst },
			},
			"ScheduleIgnored",
		},
		"the PVC does": {
			[]edit{classMissing, onPVC(ScheduleKey, "@daily"), hadScheduleOf("StorageClass", "@daily")}, "+10",
		},
	})
}

func TestANewSourceOfTheSameScheduleIsRecorded(t *testing.T) {
	for kind, want := range map[string]int{"StorageClass": 0, "VolumePolicy": 1} {
		d := decideAtNoon(t, recorded(10), hadScheduleOf(kind, "@daily"))
		if got := len(changesWith(d, decision.Patch)); got != want {
			t.Errorf("after a schedule of a %s, got %d writes, want %d", kind, got, want)
		}
	}
}

func TestAScheduleWithNothingToCountFromStartsNow(t *testing.T) {
	d := decideAtNoon(t, func(c *cluster) { c.onPV = with(c.onPV, Prefix+"/last-schedule", "@daily") })
	if got := summarize(d); got != "" || len(changesWith(d, decision.Patch)) != 1 {
		t.Errorf("got %q with the changes %v, want only a new record", got, d.PlainChanges())
	}
}

func TestTheClass(t *testing.T) {
	for name, c := range map[string]decideCase{
		"the only one": {[]edit{withClass("other", "another.example.com", true)}, "standard"},
		"the default":  {[]edit{withClass("gold", driver, true)}, "gold"},
		"a named one":  {[]edit{withClass("gold", driver, true), onPVC(ClassKey, " standard ")}, "standard"},
		"no default":   {[]edit{withClass("gold", driver, false)}, "ScheduleUnsupported"},
		"two defaults": {
			[]edit{withClass("a", driver, true), withClass("b", driver, true)}, "ScheduleUnsupported",
		},
		"none":               {[]edit{func(c *cluster) { c.classes = nil }}, "ScheduleUnsupported"},
		"one that is absent": {[]edit{onClass(ClassKey, "gold")}, "InvalidSnapshotClass"},
		"another driver's": {
			[]edit{withClass("gold", "x", false), onClass(ClassKey, "gold")}, "InvalidSnapshotClass",
		},
	} {
		d := decideAtNoon(t, append(c.edits, taken(1, 9, "2", ready))...)
		got := summarize(d)
		if created := changesWith(d, decision.Create); len(created) > 0 {
			got = *created[0].New.(*snapshotv1.VolumeSnapshot).Spec.VolumeSnapshotClassName
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestTheNewSnapshot(t *testing.T) {
	foreign := func(obj *snapshotv1.VolumeSnapshot) { obj.Labels = nil }
	for _, nameIsTaken := range []bool{false, true} {
		edits := []edit{recorded(9)}
		if nameIsTaken {
			edits = append(edits, taken(10, 10, "2", foreign))
		}
		obj := changesWith(decideAtNoon(t, edits...), decision.Create)[0].New.(*snapshotv1.VolumeSnapshot)
		c := newCluster(nil)
		c.create(obj, june(10))
		if isPlain := obj.Name == fmt.Sprint("data-", june(10).Unix()); isPlain == nameIsTaken ||
			!c.snapshots[obj.Name].record.scheduled.Time().Equal(june(10)) {
			t.Errorf("got the name %s", obj.Name)
		}
		if !maps.Equal(obj.Labels, map[string]string{"team": "shop", PVCUIDLabel: string(pvcUID)}) ||
			obj.Annotations[keepKey] != "last=2" || len(obj.OwnerReferences) > 0 {
			t.Errorf("got %+v", obj.ObjectMeta)
		}
	}
}

func TestAFirstSnapshotRecordsTheDefaultKeep(t *testing.T) {
	created := changesWith(decideAtNoon(t, recorded(9), onClass(keepKey, "")), decision.Create)
	if got := created[0].New.(*snapshotv1.VolumeSnapshot).Annotations[keepKey]; got != "last=7" {
		t.Errorf("got the keep %q", got)
	}
}

func TestALongNameIsShortenedAndStillRecognized(t *testing.T) {
	names := map[string]bool{}
	for _, last := range []string{"a", "b"} {
		s := &volumeSnapshot{origin: unique.Make(origin{pvc: strings.Repeat("x", 252) + last})}
		s.Name = reconcile.RunName(s.pvc(), june(10), "")
		if len(s.Name) > 253 || names[s.Name] || !scheduledTimeOf(s).Time().Equal(june(10)) {
			t.Errorf("got the name %s", s.Name)
		}
		names[s.Name] = true
	}
}

func TestThePVCsOfANamespaceShareAStagger(t *testing.T) {
	r := testRules(t)
	nextRun := func(namespace, name string) time.Time {
		v := newCluster(map[string]string{ScheduleKey: "@daily"}).view(r, june(10).Add(12*time.Hour))
		v.PVC.Namespace, v.PVC.Name, v.PVC.UID = namespace, name, types.UID(name)
		v.PVC.Key, v.PV.PVCUID = caches.KeyOf(namespace, name), v.PVC.UID
		v.Settings.Stagger = 2 * time.Hour
		d, _ := r.decide(v)
		return d.Runs.NextRun
	}
	data, logs, other := nextRun("shop", "data"), nextRun("shop", "logs"), nextRun("bank", "data")
	if !data.Equal(logs) || data.Equal(other) {
		t.Errorf("the runs are at %v and %v, and in another namespace at %v", data, logs, other)
	}
}

func TestAStuckSnapshotHoldsItsSlotForTenMinutes(t *testing.T) {
	r, c := testRules(t), newCluster(map[string]string{ScheduleKey: "@daily"})
	taken(10, 10, "2")(c)
	if d, _ := r.decide(c.view(r, june(10).Add(9*time.Minute))); len(d.Occupies) != 1 || d.RecheckAfter != time.Minute {
		t.Errorf("after 9 minutes it occupies %v, and is checked again in %v", d.Occupies, d.RecheckAfter)
	}
	if d, _ := r.decide(c.view(r, june(10).Add(10*time.Minute))); len(d.Occupies) > 0 || d.State != stateActive {
		t.Errorf("after 10 minutes it is %s, and occupies %v", d.State, d.Occupies)
	}
}

func TestOverdue(t *testing.T) {
	maxAge := v1alpha1.Snapshot{Operation: v1alpha1.Operation{MaxAge: "6h"}}
	for name, c := range map[string]struct {
		edits []edit
		since time.Time
	}{
		"on time":                  {[]edit{taken(10, 10, "2", ready)}, time.Time{}},
		"a run is missed":          {[]edit{taken(8, 8, "2", ready)}, june(9)},
		"there has never been one": {[]edit{recorded(8)}, june(9)},
		"one is slow":              {[]edit{taken(9, 9, "2", ready), taken(10, 10, "2")}, time.Time{}},
		"one has failed":           {[]edit{recorded(9), taken(10, 10, "2", failingSince(june(10)))}, june(10)},
		"there is no class":        {[]edit{recorded(8), func(c *cluster) { c.classes = nil }}, june(9)},
		"a shorter schedule":       {[]edit{recorded(1), hadSchedule("@monthly")}, time.Time{}},
		"disabling does not clear it": {
			[]edit{recorded(8), hadSchedule("@daily"), onPVC(Prefix+"/enable", "false")}, june(9),
		},
		"nor does another schedule": {
			[]edit{recorded(8), hadSchedule("@daily"), onPVC(ScheduleKey, "@yearly")}, june(9),
		},
		"nor does an invalid one": {[]edit{recorded(8), hadSchedule("@daily"), onPVC(ScheduleKey, "x")}, june(9)},
		"nor does an unknown precedence": {
			[]edit{recorded(8), hadSchedule("@daily"), func(c *cluster) { c.order = precedence.Unknown }}, june(9),
		},
		"nor does a missing StorageClass": {
			[]edit{recorded(8), hadScheduleOf("StorageClass", "@daily"), classMissing}, june(9),
		},
		"past the maxAge": {
			[]edit{taken(10, 10, "2", ready), withPolicy("", maxAge)}, june(10).Add(6 * time.Hour),
		},
	} {
		before := decideAtNoon(t, c.edits...)
		after := decideAtNoon(t, append(c.edits, func(c *cluster) {
			for _, change := range changesWith(before, decision.Patch) {
				c.patchPV(change)
			}
		})...)
		if !before.Runs.OverdueSince.Equal(c.since) || !after.Runs.OverdueSince.Equal(c.since) {
			t.Errorf("%s: overdue since %v, and once that is recorded since %v, want %v",
				name, before.Runs.OverdueSince, after.Runs.OverdueSince, c.since)
		}
		if again := changesWith(after, decision.Patch); len(again) > 0 {
			t.Errorf("%s: the record is written again: %v", name, again[0].Patch)
		}
	}
}
