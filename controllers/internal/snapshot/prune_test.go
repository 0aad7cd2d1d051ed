package snapshot

import (
	"fmt"
	"slices"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

func TestRetention(t *testing.T) {
	four := taken(7, 10, "2", ready)
	older := func(change func(*snapshotv1.VolumeSnapshot)) []edit {
		return []edit{taken(8, 8, "2", ready, change), taken(9, 10, "2", ready)}
	}
	failing := failingSince(june(1))
	deleting := func(obj *snapshotv1.VolumeSnapshot) { obj.DeletionTimestamp = &metav1.Time{Time: june(10)} }
	suspend := v1alpha1.Snapshot{Operation: v1alpha1.Operation{Suspend: true}}
	testDecisions(t, map[string]decideCase{
		"the oldest go first": {[]edit{four}, "-7 -8"},

		"1: someone else's": {older(func(obj *snapshotv1.VolumeSnapshot) { obj.Labels = nil }), ""},
		"1: an earlier PVC's": {
			older(func(obj *snapshotv1.VolumeSnapshot) { obj.Labels[PVCUIDLabel] = "earlier" }), "",
		},
		"1: another PVC's, with a copied label": {
			older(func(obj *snapshotv1.VolumeSnapshot) { obj.Spec.Source.PersistentVolumeClaimName = new("x") }), "",
		},

		"1: a user's copy with a date":   {older(named("data-20260610")), ""},
		"1: a user's copy with a number": {older(named("data-1")), ""},

		"2: an unready one does not count": {[]edit{taken(8, 9, "2", ready), taken(10, 10, "2")}, ""},
		"2: one that is being deleted does not count": {
			[]edit{taken(8, 9, "2", ready), taken(10, 10, "2", ready, deleting)}, "",
		},
		"2: failures do not push out the last ready one": {
			[]edit{onClass(keepKey, "1"), taken(1, 1, "1", ready), taken(6, 10, "1", failing)}, "-6 -7 SnapshotFailed",
		},
		"2: a failed one goes once a later one is ready": {
			[]edit{taken(9, 9, "2", failing), taken(10, 10, "2", ready, replacing(9))}, "-9",
		},
		"2: the last that was ready stays, even if it once counted as failed": {
			[]edit{recorded(6), taken(6, 6, "2", failing), taken(7, 10, "2", failing, replacing(6))},
			"-7 SnapshotFailed SnapshotFailed",
		},
		"2: one that is no longer ready stays": {
			[]edit{taken(8, 8, "2", failing), taken(9, 10, "2", ready)}, "SnapshotFailed",
		},

		"3: a lowered keep waits":           {[]edit{taken(7, 10, "4", ready)}, "KeepLowered"},
		"3: an unready one does not end it": {[]edit{taken(6, 9, "4", ready), taken(10, 10, "2")}, "KeepLowered"},
		"3: a ready one does":               {[]edit{taken(7, 9, "4", ready), taken(10, 10, "2", ready)}, "-7 -8"},
		"3: a raised keep counts at once":   {[]edit{four, onClass(keepKey, "3")}, "-7"},
		"3: the newest records no keep":     {[]edit{taken(7, 10, "", ready)}, "KeepLowered"},

		"4: held":            {older(held), ""},
		"4: held by a label": {older(func(obj *snapshotv1.VolumeSnapshot) { obj.Labels[holdKey] = "" }), ""},
		"4: held by a misspelt key": {
			older(func(obj *snapshotv1.VolumeSnapshot) { obj.Annotations[Prefix+"/Holds"] = "" }), "",
		},
		"4: in use": {
			[]edit{four, func(c *cluster) { c.inUse = fmt.Sprint("data-", june(7).Unix()) }}, "-8",
		},

		"5: no schedule":                   {[]edit{four, onClass(ScheduleKey, "")}, ""},
		"5: disabled":                      {[]edit{four, onPVC(Prefix+"/enable", "false")}, ""},
		"5: an invalid schedule":           {[]edit{four, onPVC(ScheduleKey, "daily")}, "InvalidSchedule"},
		"5: suspended":                     {[]edit{four, withPolicy("", suspend)}, ""},
		"5: a triggered one is not pruned": {older(named("data-snapshot-24567")), ""},
		"5: a triggered one does not count": {
			[]edit{
				taken(9, 10, "2", ready),
				taken(10, 10, "2", ready, named("data-snapshot-x")),
			}, "",
		},
	})
}

func TestWhichKeepCounts(t *testing.T) {
	history := taken(1, 10, "1", ready) // Its recorded keep protects nothing.
	daily := v1alpha1.Operation{Schedule: new("@daily")}
	eight := &v1alpha1.Keep{Last: 8}
	scFirst := func(c *cluster) { c.order = precedence.SCFirst }
	noKeep, nine := onClass(keepKey, ""), taken(1, 10, "9", ready)
	cases := map[string]decideCase{
		"the PVC's": {[]edit{history, onPVC(keepKey, "9")}, "-1"},
		"the Namespace's": {
			[]edit{history, func(c *cluster) { c.onNamespace = map[string]string{keepKey: "9"} }}, "-1",
		},
		"the class's under sc-first": {
			[]edit{history, scFirst, onClass(keepKey, "9"), onPVC(keepKey, "1")}, "-1 ScheduleIgnored",
		},
		"an annotation's over a Default policy's": {
			[]edit{history, onClass(keepKey, "9"), withPolicy("", v1alpha1.Snapshot{Keep: eight})}, "-1",
		},
		"an Enforce policy's": {
			[]edit{history, withPolicy(v1alpha1.Enforce, v1alpha1.Snapshot{Keep: eight})}, "-1 -2 ScheduleIgnored",
		},
		"no annotation's if the schedule is enforced": {
			[]edit{
				history, noKeep, onPVC(keepKey, "1"),
				withPolicy(v1alpha1.Enforce, v1alpha1.Snapshot{Operation: daily}),
				withPolicy(v1alpha1.Default, v1alpha1.Snapshot{Keep: eight}),
			}, "-1 -2 ScheduleIgnored",
		},
		"not that of a policy whose selector is invalid": {
			[]edit{history, noKeep, withPolicy("", v1alpha1.Snapshot{Keep: eight}), func(c *cluster) {
				c.policies[0].Match.PVCSelector = &v1alpha1.Selector{MatchLabels: map[string]string{"a b": ""}}
			}}, "InvalidPolicy",
		},
		"the recorded one if no source has one": {[]edit{nine, noKeep}, "-1"},
		"none if there is no record either":     {[]edit{taken(1, 10, "", ready), noKeep}, "InvalidKeep"},
		"not an older snapshot's": {
			[]edit{taken(1, 2, "2", ready), taken(3, 10, "", ready), noKeep}, "InvalidKeep",
		},
		"the recorded one while its StorageClass is missing": {
			[]edit{
				nine, classMissing, withPolicy("", v1alpha1.Snapshot{Operation: daily, Keep: &v1alpha1.Keep{Last: 1}}),
			}, "-1",
		},
		"days are those of the schedule's zone": { // Midnight UTC on Monday is Sunday in Denver.
			[]edit{
				taken(7, 10, "weekly=2", ready), onClass(keepKey, "weekly=2"),
				onClass(ScheduleKey, "CRON_TZ=America/Denver 0 18 * * *"),
			}, "-7 -9",
		},
	}
	for _, bad := range []string{"0", "-1", "7d", "dayly=7", "501", " "} {
		cases["none with "+bad] = decideCase{[]edit{history, onPVC(keepKey, bad)}, "InvalidKeep"}
	}
	testDecisions(t, cases)
}

func TestADeletionIsConfirmed(t *testing.T) {
	name := func(day int) string { return fmt.Sprint("data-", june(day).Unix()) }
	for what, c := range map[string]struct {
		happens edit
		allowed bool
	}{
		"nothing":                       {func(*cluster) {}, true},
		"another expired one is gone":   {func(c *cluster) { c.delete(name(8)) }, true},
		"a kept one is gone":            {func(c *cluster) { c.delete(name(10)) }, false},
		"a kept one is no longer ready": {func(c *cluster) { c.update(name(9), failingSince(june(10))) }, false},
		"a PVC waits for it":            {func(c *cluster) { c.inUse = name(7) }, false},
	} {
		r, live := testRules(t), newCluster(map[string]string{ScheduleKey: "@daily", keepKey: "2"})
		taken(7, 10, "2", ready)(live)
		v := live.view(r, june(10))
		v.confirmDeletion = live.confirmDeletion
		d, _ := r.decide(v)
		deletion := changesWith(d, decision.Delete)[0]
		c.happens(live)
		if err := deletion.Verify(t.Context()); (err == nil) != c.allowed {
			t.Errorf("%s: got %v", what, err)
		}
		if !deletion.Irreversible || deletion.Object.UID == "" || deletion.ResourceVersion == "" {
			t.Errorf("the deletion lacks a precondition: %+v", deletion.Change)
		}
	}
}

func TestExplainSaysWhichRuleKeepsEachSnapshot(t *testing.T) {
	const keep = "last=1,weekly=2"
	d := decideAtNoon(t, onClass(keepKey, keep), taken(6, 6, keep, ready, held), taken(7, 10, keep, ready))
	facts := d.Export(reconcile.Name{}).Facts
	for day, want := range map[int]string{
		10: "ready; kept by last, weekly",
		9:  "ready; expired, as the keep last=1,weekly=2 does not retain it",
		7:  "ready; kept by weekly",
		6:  "ready; kept by " + holdKey,
	} {
		if !slices.Contains(facts, decision.Fact{Name: fmt.Sprint("data-", june(day).Unix()), Value: want}) {
			t.Errorf("no fact says %q of day %d: %v", want, day, facts)
		}
	}
}

func TestNothingIsPrunedUntilTheCacheHasTheLastCreated(t *testing.T) {
	r, c := testRules(t), newCluster(map[string]string{ScheduleKey: "@daily", keepKey: "2"})
	taken(6, 9, "2", ready)(c)
	v := c.view(r, june(10))
	v.observed = runs{lastTaken: june(10), lastCreated: june(10), lastSeen: june(9)}
	if d, _ := r.decide(v); summarize(d) != "" {
		t.Errorf("got %s", summarize(d))
	}
}
