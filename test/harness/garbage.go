package harness

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Owner is an object whose children carry the collector's marks.
type Owner struct {
	*unstructured.Unstructured
	c *Cluster
}

// Owner creates a ConfigMap, by NAMESPACE/NAME, to own children.
func (c *Cluster) Owner(key string) Owner {
	c.T.Helper()
	namespace, name, _ := strings.Cut(key, "/")
	c.Namespace(namespace)
	return c.OwnerFrom(c.Apply("apiVersion: v1\nkind: ConfigMap\nmetadata: {namespace: %s, name: %s}", namespace, name))
}

// OwnerFrom makes an owner of any object.
func (c *Cluster) OwnerFrom(obj *unstructured.Unstructured) Owner { return Owner{obj, c} }

// Marks returns a child's labels, as YAML.
func (o Owner) Marks(generation any) string {
	return fmt.Sprintf(`{gc.volume-manager.io/owner: %s, gc.volume-manager.io/generation: "%v"}`, o.GetUID(), generation)
}

// Child applies a stamped child. body is the rest of its YAML.
func (o Owner) Child(ref Ref, generation any, body string) Ref {
	o.c.T.Helper()
	namespace, name, _ := strings.Cut(ref.Key, "/")
	o.c.Apply("apiVersion: %s\nkind: %s\nmetadata: {namespace: %s, name: %s, labels: %s, ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s}]}\n%s",
		ref.APIVersion, ref.Kind, namespace, name, o.Marks(generation), o.GetAPIVersion(), o.GetKind(), o.GetName(), o.GetUID(), body)
	return ref
}

// Simple applies a stamped child of the core group, in the owner's namespace, that needs no body.
func (o Owner) Simple(kind, name string, generation any) Ref {
	o.c.T.Helper()
	return o.Child(Ref{"v1", kind, o.GetNamespace() + "/" + name}, generation, "")
}

// Commit writes the owner's mark.
func (o Owner) Commit(generation int) {
	o.c.T.Helper()
	o.c.Annotate(RefOf(o.Unstructured), "gc.volume-manager.io/committed", fmt.Sprintf("%s/%d", o.GetUID(), generation))
}

// Gone returns an error unless none of the objects exists, for Eventually.
func (c *Cluster) Gone(refs ...Ref) error {
	for _, ref := range refs {
		if c.Get(ref) != nil {
			return fmt.Errorf("%s %s still exists", ref.Kind, ref.Key)
		}
	}
	return nil
}

// WantKept ends the test unless all the objects exist.
func (c *Cluster) WantKept(refs ...Ref) {
	c.T.Helper()
	for _, ref := range refs {
		if obj := c.Get(ref); obj == nil || obj.GetDeletionTimestamp() != nil {
			c.T.Fatalf("%s %s was deleted", ref.Kind, ref.Key)
		}
	}
}

// CRD installs a namespaced kind that holds anything, and returns the CRD's name.
func (c *Cluster) CRD(group, kind string) Ref {
	c.T.Helper()
	return RefOf(c.Apply(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[3]ss.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: %[2]s, plural: %[3]ss}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`, group, kind, strings.ToLower(kind)))
}
