package pvtag

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// parse reads "a=1 b=2".
func parse(text string) tags {
	parsed := tags{}
	for item := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(item, "=")
		parsed[key] = value
	}
	return parsed
}

func recordOf(text, handle string) string {
	r := record{}
	for key, value := range parse(text) {
		r[key] = []string{value}
	}
	annotation, _ := r.annotation(handle).(string)
	return annotation
}

func TestDecide(t *testing.T) {
	everything := config.PVTag{FromPVCLabels: []string{"*"}, FromNamespaceLabels: []string{"team", "acme.io/*"}}
	withStatic, overwriting := everything, everything
	withStatic.Static, overwriting.Overwrite = parse("cluster=eu"), true
	for name, c := range map[string]struct {
		settings                     *config.PVTag
		pvc, namespace, disk, record string
		maxTags                      int
		hasNoPVC                     bool
		// The tags on the disk and in the record afterwards, and the Warnings with the kind of their object.
		wantDisk, wantRecord, warnings string
	}{
		"nothing is configured": {settings: &config.PVTag{}, pvc: "app=db", namespace: "team=a"},
		"each source": {
			settings: &withStatic, pvc: "app=db", namespace: "team=a acme.io/unit=7 other=x",
			wantDisk: "app=db team=a acme_io_unit=7 cluster=eu", wantRecord: "app=db team=a acme_io_unit=7 cluster=eu",
		},
		"a * passes through the filter, and an exact key does not": {
			settings: &config.PVTag{FromPVCLabels: []string{"*", "app.kubernetes.io/name"}},
			pvc:      "app.kubernetes.io/name=db app.kubernetes.io/instance=x volume-manager.io/y=z",
			wantDisk: "app_kubernetes_io_name=db", wantRecord: "app_kubernetes_io_name=db",
		},
		"the stronger source wins": {
			settings:  &config.PVTag{FromNamespaceLabels: []string{"*"}, Static: parse("cluster=eu")},
			namespace: "cluster=mine kubernetes.io/metadata.name=shop",
			wantDisk:  "cluster=eu", wantRecord: "cluster=eu",
		},
		"a PVC cannot stand in for its Namespace": {pvc: "team=b acme.io/unit=1"},
		"nor in another case":                     {pvc: "TEAM=b", warnings: "TagInvalid"},
		"nor in another spelling of a prefix":     {pvc: "acme_io.unit=1", warnings: "TagInvalid"},
		"nor for a static tag": {
			settings: &withStatic, pvc: "Cluster=us", wantDisk: "cluster=eu", wantRecord: "cluster=eu",
			warnings: "TagInvalid",
		},
		"a key beside a prefix is free": {pvc: "acme.iou=1", wantDisk: "acme_iou=1", wantRecord: "acme_iou=1"},
		"two keys become one": {
			pvc: "a.b=1 a/b=2 c=3", wantDisk: "a_b=1 c=3", wantRecord: "a_b=1 c=3", warnings: "TagInvalid",
		},
		"a value is too long": {pvc: "a=123456789 c=3", wantDisk: "c=3", wantRecord: "c=3", warnings: "TagInvalid"},
		"reserved keys are not set, even with overwrite": {
			settings: &overwriting, pvc: "cloud.id=2 name=x", disk: "cloud_id=1", wantDisk: "cloud_id=1",
			warnings: "TagInvalid",
		},
		"nor removed, even if the record has them": {
			disk: "cloud_id=1 Name=x", record: "cloud_id=1 Name=x", wantDisk: "cloud_id=1 Name=x",
		},
		"a value changes":   {pvc: "a=2", disk: "a=1", record: "a=1", wantDisk: "a=2", wantRecord: "a=2"},
		"a key's case does": {pvc: "A=1", disk: "a=1", record: "a=1", wantDisk: "a=1", wantRecord: "a=1"},
		"a label goes":      {disk: "a=1 b=2", record: "a=1", wantDisk: "b=2"},
		"a label goes whose tag someone has changed": {disk: "a=9", record: "a=1", wantDisk: "a=9"},
		"drift": {
			pvc: "a=1 b=2", disk: "a=9", record: "a=1 b=2", wantDisk: "a=1 b=2", wantRecord: "a=1 b=2",
		},
		"someone else's tag is not adopted": {pvc: "a=1", disk: "A=1", wantDisk: "A=1"},
		"someone else's tag differs":        {pvc: "a=1", disk: "a=9", wantDisk: "a=9", warnings: "TagConflict"},
		"overwrite": {
			settings: &overwriting, pvc: "a=1 b=2", disk: "a=9 b=2", wantDisk: "a=1 b=2", wantRecord: "a=1 b=2",
		},
		"a full disk drops the weakest source's": {
			pvc: "a=1", namespace: "team=a", disk: "a=1 x=1", record: "a=1", maxTags: 2,
			wantDisk: "team=a x=1", wantRecord: "team=a", warnings: "TagInvalid",
		},
		"and of those the new ones": {
			pvc: "a=1 b=2", disk: "b=2 x=1", record: "b=2", maxTags: 2,
			wantDisk: "b=2 x=1", wantRecord: "b=2", warnings: "TagInvalid",
		},
		"without a PVC, static tags are set and none is removed": {
			settings: &withStatic, hasNoPVC: true, disk: "a=1", record: "a=1",
			wantDisk: "a=1 cluster=eu", wantRecord: "a=1 cluster=eu",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := &world{
				settings:    *cmp.Or(c.settings, &everything),
				onPVC:       parse(c.pvc),
				onNamespace: parse(c.namespace),
				hasNoPVC:    c.hasNoPVC,
				annotation:  recordOf(c.record, "disk-1"),
				onDisk:      parse(c.disk),
				maxTags:     c.maxTags,
			}
			w.restart()
			d := w.settle()
			var warnings []string
			for _, finding := range d.AllFindings() {
				warnings = append(warnings, finding.Reason)
			}
			if !maps.Equal(w.onDisk, parse(c.wantDisk)) || w.annotation != recordOf(c.wantRecord, "disk-1") ||
				strings.Join(warnings, " ") != c.warnings {
				t.Errorf("got the tags %v, the record %s and %v", w.onDisk, w.annotation, d.AllFindings())
			}
			w.restart()
			if again := w.decide(); len(again.Changes) > 0 {
				t.Errorf("after a restart it would %s", again.Changes[0].Summary)
			}
		})
	}
}

func newWorld(pvc string) *world {
	w := &world{settings: config.PVTag{FromPVCLabels: []string{"*"}}, onPVC: parse(pvc), onDisk: tags{}}
	w.restart()
	return w
}

func TestARecordCountsOnlyForItsOwnDisk(t *testing.T) {
	w := newWorld("")
	w.onDisk, w.annotation = parse("a=1"), recordOf("a=1", "the-original-disk")
	if w.settle(); len(w.sent) > 0 {
		t.Errorf("got the updates %v", w.sent)
	}
}

func TestSomeoneWhoSetsATagFirstKeepsIt(t *testing.T) {
	w := newWorld("a=1")
	changes := w.decide().Changes
	w.apply(changes[0])
	w.onDisk = parse("a=theirs")
	w.apply(changes[1])
	d := w.settle()
	if w.onDisk["a"] != "theirs" || w.annotation != "" || d.State != stateConflict {
		t.Errorf("got the tags %v, the record %q and the state %s", w.onDisk, w.annotation, d.State)
	}
}

func TestALaggingReadOfARemovedTagIsNoConflict(t *testing.T) {
	w := newWorld("a=1")
	w.settle()
	w.onPVC, w.visible = nil, func() tags { return parse("a=1") }
	w.settle()
	w.onPVC = parse("a=2")
	if d := w.settle(); d.State != stateTagged || w.onDisk["a"] != "2" {
		t.Errorf("got the tags %v and %v", w.onDisk, d.AllFindings())
	}
}

func TestARefusedUpdateBacksOffAndHasOneEventForAllVolumes(t *testing.T) {
	w := newWorld("a=1")
	w.update = func(func()) error { return pluginsdk.Errorf(pluginsdk.PermissionDenied, "ec2:CreateTags") }
	d := w.settle()
	if d.State != stateFailed || d.RecheckAfter != 5*time.Second || len(d.Shared) != 1 || !d.Shared[0].Once {
		t.Fatalf("got %+v", d)
	}
	for i := range 2 * maxRecordSize {
		w.onPVC = tags{fmt.Sprint("key-", i): ""}
		w.clock.Step(time.Hour)
		w.settle()
	}
	if _, recorded := w.volume(); recorded.size() > maxRecordSize+1 {
		t.Errorf("the record has grown to %d tags", recorded.size())
	}
	w.update = nil
	w.clock.Step(time.Hour)
	if d := w.settle(); d.State != stateTagged || !maps.Equal(w.onDisk, w.onPVC) {
		t.Errorf("got the tags %v and the state %s", w.onDisk, d.State)
	}
}

func TestDriftIsRepairedAfterALostResponse(t *testing.T) {
	w := newWorld("a=1")
	w.update = func(apply func()) error {
		apply()
		return errors.New("the response was lost")
	}
	w.settle()
	w.update = nil
	for range 2 {
		w.clock.Step(time.Hour)
		if d := w.settle(); d.State != stateTagged || w.onDisk["a"] != "1" {
			t.Fatalf("got the tags %v and %v", w.onDisk, d.AllFindings())
		}
		w.onDisk = parse("a=edited")
	}
}

func TestATenantsRefusedTagDoesNotKeepTheOthersOff(t *testing.T) {
	w := newWorld("a=refused")
	w.settings.Static = parse("cluster=eu")
	w.restart()
	w.update = func(apply func()) error {
		if strings.Contains(w.sent[len(w.sent)-1], "refused") {
			return errors.New("TagPolicyViolation")
		}
		apply()
		return nil
	}
	var d reconcile.Decision
	for range 8 {
		w.clock.Step(time.Minute)
		d = w.settle()
	}
	if !maps.Equal(w.onDisk, parse("cluster=eu")) || d.State != stateFailed || len(d.Findings) != 1 {
		t.Errorf("got the tags %v, the state %s and %v", w.onDisk, d.State, d.Findings)
	}
}

func TestOnlyTakingOverATagIsIrreversible(t *testing.T) {
	for disk, want := range map[string]bool{"": false, "a=1": true, "a=9": true} {
		w := newWorld("a=1")
		w.onDisk, w.settings.Overwrite = parse(disk), true
		w.restart()
		if changes := w.decide().Changes; changes[0].Irreversible != want {
			t.Errorf("with %q on the disk, got %+v", disk, changes[0].Change)
		}
	}
}

func TestWhichVolumesAreTagged(t *testing.T) {
	namespace := &caches.Annotated{}
	pvc := &caches.PVC{Meta: caches.Meta{UID: "data"}, Volume: "pv"}
	skip := caches.PairsOf(tags{skipAnnotation: ""})
	meta := caches.Meta{Name: "pv"}
	for name, c := range map[string]struct {
		pv                caches.PV
		pvc               *caches.PVC
		isSkipped, hasPVC bool
	}{
		"bound":                  {pv: caches.PV{Meta: meta, PVCUID: "data"}, pvc: pvc, hasPVC: true},
		"available":              {pv: caches.PV{Meta: meta}},
		"released":               {pv: caches.PV{Meta: meta, PVCUID: "data"}, isSkipped: true},
		"its PVC was re-created": {pv: caches.PV{Meta: meta, PVCUID: "earlier"}, pvc: pvc, isSkipped: true},
		"opted out":              {pv: caches.PV{Meta: meta, Annotations: skip}, pvc: pvc, isSkipped: true},
	} {
		if v := newVolume(&c.pv, c.pvc, namespace); (v.skipped != "") != c.isSkipped || (v.pvc != nil) != c.hasPVC {
			t.Errorf("%s: got %+v", name, v)
		}
	}
}
