package collector

import (
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The marks.
const (
	OwnerLabel          = "gc.volume-manager.io/owner"
	GenerationLabel     = "gc.volume-manager.io/generation"
	CommittedAnnotation = "gc.volume-manager.io/committed"
	keepAnnotation      = "gc.volume-manager.io/keep"
)

// parseGeneration returns 0 for all but a positive decimal integer, written as Go would write it.
func parseGeneration(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n <= 0 || strconv.FormatInt(n, 10) != text {
		return 0
	}
	return n
}

// Committed returns the generation that an owner has committed with its own UID, or 0.
func Committed(owner metav1.Object) int64 {
	uid, generation, _ := strings.Cut(owner.GetAnnotations()[CommittedAnnotation], "/")
	if types.UID(uid) != owner.GetUID() {
		return 0
	}
	return parseGeneration(generation)
}

// child is all that is kept of an object with the owner label.
type child struct {
	kind                  *apiType
	namespace, name       string
	uid                   types.UID
	resourceVersion       string
	ownerMark, generation string
	// owner is nil unless the child has exactly one ownerReference.
	owner          *metav1.OwnerReference
	keep, deleting bool
}

func newChild(kind *apiType, obj *metav1.PartialObjectMetadata) *child {
	c := &child{
		kind: kind, namespace: obj.Namespace, name: obj.Name, uid: obj.UID, resourceVersion: obj.ResourceVersion,
		ownerMark: obj.Labels[OwnerLabel], generation: obj.Labels[GenerationLabel], deleting: obj.DeletionTimestamp != nil,
	}
	_, c.keep = obj.Annotations[keepAnnotation]
	if len(obj.OwnerReferences) == 1 {
		c.owner = &obj.OwnerReferences[0]
	}
	return c
}

// family is the key of the children that one namespace has of one owner.
func (c *child) family() string { return c.namespace + "/" + c.ownerMark }

// isTrue is false for an object that merely inherited the labels, as Endpoints do from a Service.
func (c *child) isTrue() bool { return c.owner != nil && string(c.owner.UID) == c.ownerMark }

func (c *child) meta() *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Namespace: c.namespace, Name: c.name, UID: c.uid, ResourceVersion: c.resourceVersion}
}
