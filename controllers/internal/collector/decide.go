package collector

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
)

// view is all that a decision rests on: one family, and its owner as it was read just now.
type view struct {
	children []*child
	// owner is nil if it was not read, and unread then says why.
	owner     *metav1.PartialObjectMetadata
	ownerKind *apiType
	unread    string
}

// protection returns what keeps a child whatever its owner says, or "".
func (a Allowed) protection(c *child) string {
	switch {
	case !c.isTrue():
		return "it has the owner label, but its only ownerReference is not to that UID"
	case parseGeneration(c.generation) == 0:
		return fmt.Sprintf("its label %s is %q, which is malformed: it must be a positive decimal integer", GenerationLabel, c.generation)
	case c.deleting:
		return "it is already being deleted"
	case c.keep:
		return "it has the annotation " + keepAnnotation
	}
	return a.forbids(c.kind.GroupKind())
}

// witnessed returns the generation that a child proves to have been applied, or 0.
func witnessed(c *child) int64 {
	if !c.isTrue() || c.deleting || isNever(c.kind.GroupKind()) {
		return 0
	}
	return parseGeneration(c.generation)
}

func newestGeneration(children []*child) (newest int64) {
	for _, c := range children {
		newest = max(newest, witnessed(c))
	}
	return newest
}

// suspects returns the children that a commit could condemn. Without one, the owner need not be read.
func (a Allowed) suspects(children []*child) []*child {
	newest := newestGeneration(children)
	return slices.DeleteFunc(slices.Clone(children), func(c *child) bool { return parseGeneration(c.generation) >= newest || a.protection(c) != "" })
}

// decide is the pure function behind the controller, `plan` and the library.
func (a Allowed) decide(v view) decision.Decision {
	children := slices.SortedFunc(slices.Values(v.children), func(x, y *child) int {
		return cmp.Or(cmp.Compare(x.kind.Resource, y.kind.Resource), cmp.Compare(x.name, y.name))
	})
	d := decision.Decision{Controller: Name, Object: children[0].kind.Ref(children[0].meta()), State: "settled"}

	// standstill says why the owner's word condemns nobody.
	standstill, committed := v.unread, int64(0)
	if v.owner != nil {
		d.Object, standstill, committed = v.ownerKind.Ref(v.owner), "", Committed(v.owner)
		mark, marked := v.owner.Annotations[CommittedAnnotation]
		switch {
		case string(v.owner.UID) != children[0].ownerMark:
			standstill, committed = "its owner is gone, and another object has that name now", 0
		case v.owner.DeletionTimestamp != nil:
			standstill = "its owner is being deleted"
		case !marked:
			standstill = "its owner has committed no generation"
		case committed == 0:
			standstill = fmt.Sprintf("its owner's %s is %.100q, which is malformed or from another UID, as after a restore: it must be %s/N", CommittedAnnotation, mark, v.owner.UID)
		case !slices.ContainsFunc(children, func(c *child) bool { return witnessed(c) == committed }):
			standstill = fmt.Sprintf("no true child in its namespace carries the committed generation %d", committed)
		}
	}

	// A child of the latest set needs no word, unless its owner's mark is the trouble.
	latest, badMark := max(newestGeneration(children), committed), v.owner != nil && committed == 0 && v.owner.Annotations[CommittedAnnotation] != ""
	for _, c := range children {
		generation, kept := parseGeneration(c.generation), a.protection(c)
		switch {
		case c.isTrue() && generation != 0 && generation >= latest && !badMark:
			continue
		case kept != "":
		case v.owner == nil || standstill != "":
			d.State, kept = "waiting", standstill
		case generation >= committed:
			d.State, kept = "waiting", fmt.Sprintf("its generation %d is not below the committed %d", generation, committed)
		default:
			d.Changes = append(d.Changes, c.kind.Change(decision.Delete, c.meta(), fmt.Sprintf("delete the child of generation %d", generation),
				fmt.Sprintf("%s has committed generation %d", d.Object, committed)))
			continue
		}
		d.Findings = append(d.Findings, decision.Finding{Type: decision.Note, Reason: "Kept", Message: fmt.Sprintf("%s is kept, as %s", c.kind.Ref(c.meta()), kept)})
	}
	if len(d.Changes) > 0 {
		d.State = "collecting"
	}
	return d
}
