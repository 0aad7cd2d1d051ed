package collector

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/controller"
)

// Library works for one owner at a time, when it is asked to. It watches nothing.
type Library struct{ *collector }

// NewLibrary returns a Library.
func NewLibrary(env *controller.Env) (*Library, error) {
	c, err := newCollector(env, &Reviews{})
	return &Library{c}, err
}

// Commit writes the owner's mark, unless it has it already.
func (l *Library) Commit(ctx context.Context, namespace string, ref metav1.OwnerReference, generation int64) error {
	g := l.grant(ctx, namespace)
	if g.err != nil {
		return g.err
	}
	kind := g.types[schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()]
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		owner, err := l.readOwner(ctx, g, kind, namespace, ref.Name)
		switch {
		case err != nil:
			return fmt.Errorf("reading it: %w", err)
		case owner.UID != ref.UID:
			return errors.New("it is gone, and another object has its name")
		case Committed(owner) > generation:
			return fmt.Errorf("it has committed generation %d, and a generation must never go down", Committed(owner))
		case Committed(owner) == generation:
			return nil
		}
		change := kind.Change(decision.Patch, owner, fmt.Sprint("commit generation ", generation), "all its children are applied")
		change.Set(fmt.Sprintf("%s/%d", owner.UID, generation), "metadata", "annotations", CommittedAnnotation)
		_, err = l.env.Applier.Apply(ctx, change)
		return err
	})
}

// Collect makes one pass. A type that cannot be listed costs only its own children, and is named in the error.
func (l *Library) Collect(ctx context.Context, namespace string, ref metav1.OwnerReference) (int, error) {
	selector, err := labels.ValidatedSelectorFromSet(labels.Set{OwnerLabel: string(ref.UID)})
	if err != nil {
		return 0, err
	}
	g := l.grant(ctx, namespace)
	problems, family := []error{g.err}, newFamilies(func(string) {})
	for _, t := range g.collectable(false) {
		children, _, err := l.list(ctx, t, namespace, selector.String())
		if apierrors.IsForbidden(err) {
			g.refuse(t)
		}
		problems = append(problems, err)
		family.replace(t.GroupKind(), children)
	}
	children := family.get(namespace + "/" + string(ref.UID))
	suspects := l.allowed.suspects(children)
	if len(suspects) == 0 {
		return 0, errors.Join(problems...)
	}
	v, readErr := l.look(ctx, g, children, suspects)
	deleted, err := l.collect(ctx, func() *grant { return g }, v, l.allowed.decide(v), func(decision.Change) {})
	return deleted, errors.Join(append(problems, readErr, err)...)
}
