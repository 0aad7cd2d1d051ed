package collector

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/controller"
	"github.com/volumecontrollermanager/volume-controller-manager/test/seeded"
)

func typeOf(name string) *apiType {
	return &apiType{Kind: controller.Kind{GroupVersionKind: schema.ParseGroupKind(name).WithVersion("v1"), Resource: name}, namespaced: true}
}

// The five conditions are written out again here from the manual, on the objects as the API server has them. A child
// is condemned exactly when all hold.
func TestOnlyTheFiveConditionsCondemn(t *testing.T) {
	allowed, _ := Allow([]string{"statefulsets"})
	kinds := map[string]bool{"ConfigMap": true, "Service": true, "StatefulSet.apps": true, "Secret": false, "RoleBinding.authorization.openshift.io": false, "Endpoints": false}
	numbers := map[string]int{"1": 1, "2": 2, "10": 10}
	generations := rapid.SampledFrom([]string{"1", "1", "1", "2", "2", "2", "10", "10", "", "0", "-1", "+1", "01", "1.0", "x", "99999999999999999999"})
	rarely := func(t *rapid.T, label string) bool { return rapid.IntRange(0, 7).Draw(t, label) == 3 }
	uid := func(t *rapid.T) types.UID {
		return map[bool]types.UID{false: "owner", true: "other"}[rarely(t, "other UID")]
	}
	deleting := func(t *rapid.T) *metav1.Time { return map[bool]*metav1.Time{true: {}}[rarely(t, "deleting")] }
	condemned := 0
	seeded.Check(t, 30000, func(t *rapid.T) {
		owner := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: "owner", UID: uid(t), DeletionTimestamp: deleting(t), Generation: 50}}
		markUID, markGeneration := uid(t), generations.Draw(t, "committed")
		if !rarely(t, "uncommitted") {
			owner.Annotations = map[string]string{CommittedAnnotation: string(markUID) + "/" + markGeneration}
		}
		v := view{owner: owner, ownerKind: typeOf("App.example.com")}
		var objects []*metav1.PartialObjectMetadata
		for i := range rapid.IntRange(1, 6).Draw(t, "children") {
			obj := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
				Name: strconv.Itoa(i), UID: types.UID(strconv.Itoa(i)), ResourceVersion: "7", DeletionTimestamp: deleting(t),
				Labels: map[string]string{OwnerLabel: "owner", GenerationLabel: generations.Draw(t, "generation")},
			}}
			for range rapid.SampledFrom([]int{1, 1, 1, 1, 0, 2}).Draw(t, "owners") {
				obj.OwnerReferences = append(obj.OwnerReferences, metav1.OwnerReference{UID: uid(t)})
			}
			if rarely(t, "keep") {
				obj.Annotations = map[string]string{keepAnnotation: ""}
			}
			obj.Kind = rapid.SampledFrom(slices.Sorted(maps.Keys(kinds))).Draw(t, "kind")
			objects, v.children = append(objects, obj), append(v.children, newChild(typeOf(obj.Kind), obj))
		}

		committed := numbers[markGeneration]
		isTrue := func(obj *metav1.PartialObjectMetadata) bool {
			return len(obj.OwnerReferences) == 1 && obj.OwnerReferences[0].UID == owner.UID && obj.Labels[OwnerLabel] == string(owner.UID)
		}
		witness := slices.ContainsFunc(objects, func(obj *metav1.PartialObjectMetadata) bool {
			return isTrue(obj) && numbers[obj.Labels[GenerationLabel]] == committed && obj.DeletionTimestamp == nil && obj.Kind != "Endpoints"
		})
		d, suspects := allowed.decide(v), allowed.suspects(v.children)
		for i, obj := range objects {
			generation := numbers[obj.Labels[GenerationLabel]]
			want := owner.Annotations != nil && markUID == owner.UID &&
				generation > 0 && generation < committed && witness &&
				isTrue(obj) &&
				owner.DeletionTimestamp == nil && obj.DeletionTimestamp == nil && obj.Annotations == nil &&
				kinds[obj.Kind]
			got := slices.ContainsFunc(d.Changes, func(c decision.Change) bool { return c.Object.UID == obj.UID && c.ResourceVersion == "7" })
			if got != want || (want && !slices.Contains(suspects, v.children[i])) {
				t.Fatalf("child %d: condemned %t, want %t; %d suspects", i, got, want, len(suspects))
			}
			told := strings.Contains(fmt.Sprint(d.Findings), fmt.Sprintf("/%d is kept", i))
			if (generation == 0 || generation < committed && markUID == owner.UID && owner.Annotations != nil && owner.UID == "owner") && !got && !told {
				t.Fatalf("child %d is kept with no word of why", i)
			}
		}
		condemned += len(d.Changes)
	})
	if condemned < 100 {
		t.Errorf("only %d children were condemned, so the inputs prove little", condemned)
	}
}
