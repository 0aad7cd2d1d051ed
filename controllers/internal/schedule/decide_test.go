package schedule

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/settings"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/sources"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

type edit func(*view)

func annotate(annotations *caches.Pairs, key, value string) {
	all := annotations.Map()
	all[key] = value
	*annotations = caches.PairsOf(all)
}

func onPVC(key, value string) edit { return func(v *view) { annotate(&v.PVC.Annotations, key, value) } }
func onClass(key, value string) edit {
	return func(v *view) { annotate(&v.Class.Annotations, key, value) }
}

func onNamespace(key, value string) edit {
	return func(v *view) { annotate(&v.Namespace.Annotations, key, value) }
}

// existing adds a weekly CronJob that came from the StorageClass. The annotations are keys and values in turn.
func existing(name string, age int64, annotations ...string) edit {
	return func(v *view) {
		cronJob := &apis.CronJob{Spec: apis.CronJobSpec{Schedule: "@weekly"}, ObjectMeta: metav1.ObjectMeta{
			Name:              name,
			CreationTimestamp: metav1.Unix(1000-age, 0),
			OwnerReferences:   []metav1.OwnerReference{ownedBy(v.PVC)},
			Annotations: map[string]string{
				operation.State:          operation.Managed,
				operation.ScheduleSource: "StorageClass/fast",
			},
		}}
		for i := 0; i < len(annotations); i += 2 {
			cronJob.Annotations[annotations[i]] = annotations[i+1]
		}
		v.cronJobs = append(v.cronJobs, operation.CronJobOf(cronJob))
	}
}

// newView returns that of the bound PVC shop/data, of the class fast.
func newView() view {
	meta := caches.Meta{Namespace: "shop", Name: "data", UID: "1"}
	return view{
		View: sources.View{
			Effect: policy.Effect{Volume: policy.Volume{
				PVC:       &caches.PVC{Meta: meta, Class: "fast", Bound: true},
				PV:        &caches.PV{Source: pluginsdk.Source{CSIDriver: "csi.example.com"}},
				Namespace: &caches.Annotated{Meta: caches.Meta{Name: "shop"}},
			}},
			Class:    &caches.Annotated{Meta: caches.Meta{Name: "fast"}},
			Settings: settings.Values{Precedence: precedence.PVCFirst},
			Inputs:   []caches.Input{{Key: "sources"}},
		},
		nameTaken: func(string) bool { return false },
	}
}

// describeDecision lists the changes to CronJobs, and then the findings. A deletion names the first input that it
// confirms.
func describeDecision(r rules, edits []edit) string {
	v := newView()
	for _, change := range edits {
		change(&v)
	}
	d := r.decide(v)
	var parts []string
	for _, change := range d.Changes {
		if change.Verb == decision.Delete {
			parts = append(parts, "delete "+change.Object.Name+" given "+change.Confirm[0].Key)
		} else if change.Object.Kind == r.op.CronJob.Kind {
			parts = append(parts, fmt.Sprint(change.Verb, " ", change.Summary))
		}
	}
	for _, finding := range d.Findings {
		parts = append(parts, finding.Reason)
	}
	for _, event := range d.Shared {
		parts = append(parts, event.Reason+" on "+event.On.Name)
	}
	return strings.Join(parts, "; ")
}

func TestDecisions(t *testing.T) {
	filter, _ := labelfilter.New("")
	r := newRules(operation.All()[0], cronspec.NewParser(time.Minute), filter)
	schedule, enable, drivers := r.keys.schedule, r.keys.enable, r.keys.drivers
	weekly, ours := onClass(schedule, "@weekly"), existing("ours", 0)
	dailyNamespace, dailyPVC := onNamespace(schedule, "@daily"), onPVC(schedule, "@daily")
	scFirst := func(v *view) { v.Settings.Precedence = precedence.SCFirst }
	noClass := func(v *view) { v.Class = nil }
	unsupported := func(v *view) { v.support.unsupportedHint = "see --providers" }
	sharedBlock := func(v *view) { v.PVC.SharedBlock = true }
	unreadable := func(v *view) { v.cronJobs[0].Unreadable = errors.New("bad") }
	from := func(source string) edit { return existing("ours", 0, operation.ScheduleSource, source) }
	governedBy := func(mode v1alpha1.Mode, block v1alpha1.Operation) edit {
		return func(v *view) {
			obj := &v1alpha1.VolumePolicy{Spec: v1alpha1.Spec{Mode: mode, ReclaimSpace: &block}}
			obj.Name = "p"
			v.Effect = policy.NewSet([]*policy.Policy{policy.Compile(obj, r.parser)}).Effect(r.op.Name, v.Volume)
		}
	}
	enforced := governedBy(v1alpha1.Enforce, v1alpha1.Operation{Schedule: new("@daily")})
	byDefault := governedBy(v1alpha1.Default, v1alpha1.Operation{Schedule: new("@daily")})
	suspended := governedBy(v1alpha1.Default, v1alpha1.Operation{Suspend: true})
	restored := func(minutesAgo int64) edit {
		return func(v *view) {
			v.PVC.Labels = caches.PairsOf(map[string]string{caches.VeleroRestoreLabel: "monday"})
			v.PVC.Created, v.now = 1, time.Unix(1+60*minutesAgo, 0)
			annotate(&v.PVC.Annotations, r.keys.cronJob, "from-the-backup")
		}
	}
	const createDaily, deleteOurs = `create schedule "@daily"`, "delete ours given sources"

	for name, c := range map[string]struct {
		edits []edit
		want  string
	}{
		"the Namespace before the class": {[]edit{weekly, dailyNamespace}, createDaily},
		"a Namespace for this driver": {
			[]edit{dailyNamespace, onNamespace(drivers, "a, csi.example.com")}, createDaily,
		},
		"a Namespace for other drivers": {
			[]edit{weekly, dailyNamespace, onNamespace(drivers, "a, b")}, `create schedule "@weekly"; DriverNotListed`,
		},

		"any source switches it off": {
			[]edit{ours, dailyPVC, onClass(enable, " False")}, deleteOurs + "; ScheduleIgnored",
		},
		"but only one that counts":  {[]edit{ours, weekly, scFirst, onPVC(enable, "false")}, "ScheduleIgnored"},
		"an enable that is neither": {[]edit{ours, weekly, onPVC(enable, "no")}, "InvalidAnnotation"},

		"an invalid one does not fall back": {[]edit{weekly, onPVC(schedule, "daily")}, "InvalidSchedule"},
		"nor does it delete a duplicate":    {[]edit{ours, existing("b", 1), onPVC(schedule, "")}, "InvalidSchedule"},
		"an invalid one that loses": {
			[]edit{ours, weekly, scFirst, onNamespace(schedule, "daily")}, "ScheduleIgnored",
		},

		"no schedule any more":              {[]edit{ours}, deleteOurs},
		"a missing class says nothing":      {[]edit{ours, noClass}, ""},
		"nor under sc-first":                {[]edit{from("Namespace/shop"), noClass, scFirst}, ""},
		"a schedule that its user withdrew": {[]edit{from("PersistentVolumeClaim/data"), noClass}, deleteOurs},

		"a policy overrides a tenant":  {[]edit{enforced, onPVC(enable, "false")}, createDaily + "; ScheduleIgnored"},
		"and a class":                  {[]edit{enforced, weekly}, createDaily + "; ScheduleIgnored on fast"},
		"but not one that agrees":      {[]edit{enforced, dailyPVC}, createDaily},
		"nor an excluded CronJob":      {[]edit{enforced, existing("a", 1, r.keys.exclude, "")}, ""},
		"a class that never existed":   {[]edit{byDefault, noClass}, createDaily},
		"one that may come back":       {[]edit{byDefault, noClass, ours}, ""},
		"a policy that was deleted":    {[]edit{from("VolumePolicy/p"), noClass}, deleteOurs},
		"suspended duplicates stay":    {[]edit{suspended, weekly, existing("a", 1), existing("b", 2)}, ""},
		"policies that cannot be read": {[]edit{dailyPVC, func(v *view) { v.PoliciesUnknown = true }}, ""},
		"a restored PVC waits":         {[]edit{dailyPVC, restored(14)}, ""},
		"but not for ever":             {[]edit{dailyPVC, restored(15)}, createDaily},
		"a step that is too large": {
			[]edit{onPVC(schedule, "*/90 * * * *")}, `create schedule "*/90 * * * *"; StepTooLarge`,
		},

		"shared block volumes are skipped": {[]edit{weekly, sharedBlock}, ""},
		"a policy gets a Warning of that":  {[]edit{enforced, sharedBlock}, "ScheduleUnsupported on p"},
		"unless the PVC asks":              {[]edit{sharedBlock, dailyPVC}, createDaily},
		"unsupported: none is created":     {[]edit{weekly, unsupported}, "ScheduleUnsupported on fast"},
		"unsupported: none is deleted":     {[]edit{weekly, unsupported, ours}, "ScheduleUnsupported on fast"},
		"unsupported: the PVC may ask":     {[]edit{unsupported, dailyPVC}, createDaily + "; ScheduleUnsupported"},
		"support is not known yet":         {[]edit{weekly, func(v *view) { v.support.unknown = true }}, ""},
		"without providers it is created even so": {
			[]edit{weekly, unsupported, func(v *view) { v.support.noProviders = true }},
			`create schedule "@weekly"; ScheduleUnsupported on fast`,
		},

		"of duplicates the oldest stays": {[]edit{weekly, existing("a", 1), existing("b", 2)}, "delete a given b"},
		"or the one that the PVC names": {
			[]edit{weekly, existing("a", 1), existing("b", 2), onPVC(r.keys.cronJob, "a")}, "delete b given a",
		},
		"excluded ones all stay": {
			[]edit{existing("a", 1, r.keys.exclude, ""), existing("b", 2, operation.State, "unmanaged")}, "",
		},
		"one that is being deleted":    {[]edit{weekly, ours, func(v *view) { v.cronJobs[0].Deleting = true }}, ""},
		"one that is unreadable":       {[]edit{ours, unreadable}, ""},
		"an unbound PVC keeps its own": {[]edit{ours, func(v *view) { v.PVC.Bound = false }}, ""},
		"a volume with no CSI driver": {
			[]edit{dailyPVC, func(v *view) { v.PV.Source = pluginsdk.Source{InTree: "nfs"} }}, "ScheduleIgnored",
		},
		"someone else's label of the same key": {[]edit{weekly, ours, func(v *view) {
			v.PVC.Labels = caches.PairsOf(map[string]string{"team": "a"})
			v.cronJobs[0].Labels = caches.PairsOf(map[string]string{"team": "b"})
		}}, ""},
	} {
		if got := describeDecision(r, c.edits); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
