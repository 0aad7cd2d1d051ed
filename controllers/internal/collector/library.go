package collector

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// Library works for one owner at a time, when it is called. It watches nothing.
type Library struct {
	*collector
	writer *reconcile.Writer
}

// NewLibrary returns a Library.
func NewLibrary(env *reconcile.Env) (*Library, error) {
	c, err := newCollector(env, &Reviews{})
	if err != nil {
		return nil, err
	}
	writer, err := reconcile.NewWriter(env, false)
	return &Library{c, writer}, err
}

// Commit annotates the owner with a generation, unless it has it already.
func (l *Library) Commit(ctx context.Context, namespace string, ref metav1.OwnerReference, generation int64) error {
	r := l.review(ctx, namespace)
	if r.err != nil {
		return r.err
	}
	kind := r.typeOf(ref.APIVersion, ref.Kind)
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		owner, err := l.readOwner(ctx, r, kind, namespace, ref.Name)
		if err != nil {
			return fmt.Errorf("reading it: %w", err)
		}
		switch committed := committedGeneration(owner); {
		case owner.UID != ref.UID:
			return errors.New("it is gone, and another object has its name")
		case committed > generation:
			return fmt.Errorf("it has committed generation %d, and a generation must never go down", committed)
		case committed == generation:
			return nil
		}
		summary := fmt.Sprint("commit generation ", generation)
		change := kind.Change(decision.Patch, owner, summary, "all its children are applied")
		change.Set(fmt.Sprintf("%s/%d", owner.UID, generation), "metadata", "annotations", CommittedAnnotation)
		_, err = l.writer.Write(ctx, Name, change.Change)
		return err
	})
}

// Collect makes one pass. A type that cannot be listed costs only its own children, and is named in the error.
func (l *Library) Collect(ctx context.Context, namespace string, ref metav1.OwnerReference) (int, error) {
	selector, err := labels.ValidatedSelectorFromSet(labels.Set{OwnerLabel: string(ref.UID)})
	if err != nil {
		return 0, fmt.Errorf("selecting by the owner's UID: %w", err)
	}
	r := l.review(ctx, namespace)
	problems, index := []error{r.err}, newChildIndex()
	for _, t := range r.collectable() {
		children, _, err := l.list(ctx, r, t, namespace, metav1.ListOptions{LabelSelector: selector.String()})
		problems = append(problems, err)
		index.replace(t.GroupKind(), children)
	}
	children := index.get(namespace + "/" + string(ref.UID))
	candidates := l.allowed.candidates(children)
	if len(candidates) == 0 {
		return 0, errors.Join(problems...)
	}
	v, readErr := l.view(ctx, r, children, candidates)
	if v.missingPermission != nil {
		klog.FromContext(ctx).Info("Missing permission: no child is deleted while its owner cannot be read",
			"verb", "get", "resource", v.missingPermission.Resource, "namespace", namespace)
	}
	d := l.decidePass(v, func() *review { return r }, index)
	deleted, err := reconcile.ApplyOnce(ctx, l.env, l.writer, Name, d)
	return deleted, errors.Join(append(problems, readErr, err)...)
}
