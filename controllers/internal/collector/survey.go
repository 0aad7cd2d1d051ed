package collector

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// Survey makes the [Controller]'s decisions for a caller who has only read permissions. It lists every type that it
// may, assumes the permission to delete, and reads every owner, so that it can say why each child is kept.
type Survey struct {
	*collector
	namespaceCaches
	// unlisted has a key for each namespace in which a list has failed.
	unlisted []string
}

// unlistedPrefix and a namespace make the key of a decision that only says that children may have been missed there.
const unlistedPrefix = "unlisted:"

// NewSurvey returns a Survey.
func NewSurvey(env *reconcile.Env) (*Survey, error) {
	c, err := newCollector(env, &Reviews{})
	if err != nil {
		return nil, err
	}
	namespaces := newNamespaceCaches(c)
	if only := env.Caches.Namespace(); only != "" {
		isCollected := namespaces[only] != nil || namespaces[allNamespaces] != nil
		namespaces = namespaceCaches{}
		if isCollected {
			namespaces[only] = newNamespaceCache(c, only)
		}
	}
	return &Survey{collector: c, namespaceCaches: namespaces}, nil
}

// Sync lists each namespace once.
func (s *Survey) Sync(ctx context.Context) error {
	for _, n := range s.namespaceCaches {
		r := s.review(ctx, n.name)
		if r.err != nil {
			return r.err
		}
		n.current.Store(r)
		types := r.listable()
		listed := n.listTypes(ctx, r, types)
		mayHideChildren := func(t *apiType) bool {
			_, isListed := listed[t]
			return !isListed && t.supportsDelete && !isNeverCollected(t.GroupKind())
		}
		if slices.ContainsFunc(types, mayHideChildren) {
			s.unlisted = append(s.unlisted, unlistedPrefix+n.name)
		}
	}
	return nil
}

// Watch does nothing, as a Survey is of one moment.
func (*Survey) Watch(context.Context, reconcile.Enqueue) {}

// Keys returns those of the owners, and of the namespaces in which a list has failed.
func (s *Survey) Keys() []string { return append(s.namespaceCaches.Keys(), s.unlisted...) }

// Decide says what would be deleted of one owner's children, and why the others are kept.
func (s *Survey) Decide(ctx context.Context, key string) (reconcile.Decision, error) {
	if namespace, ok := strings.CutPrefix(key, unlistedPrefix); ok {
		d := reconcile.Decision{Object: reconcile.NamespaceKind().Ref(&caches.Meta{Name: namespace}), Incomplete: true}
		d.Note("NotChecked", "A type could not be listed, so stale children may be missing from the plan", "")
		return d, nil
	}
	n := s.forKey(key)
	children := n.children.get(key)
	if len(children) == 0 {
		return reconcile.Decision{}, nil
	}
	owned := slices.DeleteFunc(slices.Clone(children), func(c *child) bool { return !c.isOwned() })
	v, err := s.view(ctx, n.current.Load(), children, owned)
	if err == nil && v.missingPermission != nil && v.ownerKind != nil && len(s.allowed.candidates(owned)) > 0 {
		err = fmt.Errorf("you may not get %s in %s", v.ownerKind.GroupVersionResource().GroupResource(), n.name)
	}
	d := s.allowed.decide(v)
	if err != nil {
		d.Incomplete = true
		d.Findings = append(d.Findings, decision.Finding{
			Type:    decision.Note,
			Reason:  "OwnerUnread",
			Message: "The owner could not be read",
			Cause:   err.Error(),
		})
	}
	return d, nil
}

// Notes say what the plan assumes, and what it could not see.
func (s *Survey) Notes(context.Context) []string {
	names := slices.Sorted(maps.Keys(s.namespaceCaches))
	if len(names) == 0 {
		return []string{"gc does not collect in this namespace: see --gc-namespaces."}
	}
	notes := []string{"gc looked in " + strings.Join(names, ", ") +
		" at every type that you may list, and assumes the permission to delete them."}
	for _, name := range names {
		for _, gap := range s.namespaceCaches[name].gaps {
			notes = append(notes, "gc made a partial pass in "+name+": "+gap+".")
		}
	}
	return notes
}
