package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
)

// Decision is a [decision.Decision] together with what it takes to apply it safely.
type Decision struct {
	// Object is empty when there is nothing to look after under the key.
	Object decision.Object
	// State sums the object up in a word. It is a label of the metric volume_manager_objects.
	State string
	// Incomplete says that something could not be read, so that changes may be missing.
	Incomplete bool
	// Unchecked is the driver of a volume that no provider could be asked about.
	Unchecked string
	Runs      RunStatus
	// Changes are made in order. One that fails stops the rest, unless it is Independent.
	Changes  []Change
	Findings []decision.Finding
	// Shared are Warnings on other objects, which many decisions may have in common. Each is recorded once for all.
	Shared []Event
	// Occupies are the limits that the object counts against, for work that goes on outside this process.
	Occupies []Limit
	// RecheckAfter, if not 0, asks for another decision even if nothing changes.
	RecheckAfter time.Duration

	// Report, if set, returns the Events to record after some of the changes were made.
	Report func(made int) []Event
	// MayRecord, if set, says whether the manager has the permission to record an Event.
	MayRecord func(context.Context, Event) bool

	// facts are formatted only by Export, since a running manager never prints them.
	facts []func() []decision.Fact
}

// Event is a finding, and the object to record it on.
type Event struct {
	On decision.Object
	decision.Finding
	// Once is for a shared Warning whose cause is no object. It is recorded on the first object that has it.
	Once bool
}

// Change is a write, or with the verb Run a provider call that changes a volume.
type Change struct {
	decision.Change
	// Independent says that the changes after this one do not wait for it.
	Independent bool
	// Background says that nobody waits for the change. While other keys are queued, it is left for a later decision
	// at low priority.
	Background bool
	// IfPermitted says that the change is left out, with no Event and no retry, if RBAC does not allow it.
	IfPermitted bool
	// Intent identifies the state that the change brings about, so that a fight over it is detected: see [fights]. The
	// default is the object's name and the patch.
	Intent string

	// Confirm names the cached objects that justify the change. It is made only if the API server has the same.
	Confirm []caches.Input
	// GracePeriod delays the change until none of those inputs has changed for this long.
	GracePeriod time.Duration
	// Verify, if set, confirms what Confirm cannot name. It returns [caches.ErrStale] if the change is not justified.
	// It is called again before each retry of the write.
	Verify func(context.Context) error
	// NotAfter, if set, is when a write stops being justified, such as the end of a maintenance window. It is not sent
	// or retried after that. A request in flight is canceled, but may still take effect.
	NotAfter time.Time

	// Limits, if set, make a write that starts work elsewhere wait for a slot. The key holds the slot until a later
	// decision has no [Decision.Occupies].
	Limits []Limit
	// Operation carries out a change with the verb Run.
	Operation *Operation
	// Done, if set, gets the result of the write: nil only if it was really made, and [ErrNotPermitted] if it was left
	// out under IfPermitted.
	Done func(context.Context, error)
}

// AlsoConfirm adds the inputs that Confirm does not have yet.
func (c *Change) AlsoConfirm(inputs ...caches.Input) {
	for _, input := range inputs {
		isSame := func(other caches.Input) bool { return other.Resource == input.Resource && other.Key == input.Key }
		if !slices.ContainsFunc(c.Confirm, isSame) {
			c.Confirm = append(slices.Clip(c.Confirm), input)
		}
	}
}

// Operation is a provider call that changes a volume.
type Operation struct {
	Call
	// Start is written once the call is admitted. The call is made only if that succeeds, so its precondition keeps a
	// stale cache from repeating an operation. A call that is safe to repeat needs neither Start nor Started.
	Start decision.Change
	// Started gets the object's resourceVersion after that write, before the call is made.
	Started func(resourceVersion string)
	// State is the object's while the call is in flight.
	State string
}

// isBareCall reports whether the change is a provider call with no write to the API server.
func (c *Change) isBareCall() bool { return c.Operation != nil && c.Operation.Start.Verb == "" }

// AddFact adds a line to what `explain` prints. The arguments must not change afterwards.
func (d *Decision) AddFact(name, format string, args ...any) {
	d.AddFacts(func() []decision.Fact { return []decision.Fact{{Name: name, Value: fmt.Sprintf(format, args...)}} })
}

// AddFacts adds facts that are worked out only if they are printed.
func (d *Decision) AddFacts(describe func() []decision.Fact) { d.facts = append(d.facts, describe) }

// Warn adds a Warning: what is wrong, and what the user can do about it.
func (d *Decision) Warn(reason, message, remedy string) {
	warning := decision.Finding{Type: decision.Warning, Reason: reason, Message: message, Remedy: remedy}
	d.Findings = append(d.Findings, warning)
}

// WarnOn adds a Warning about an object whose effect reaches that of the decision, such as its StorageClass.
func (d *Decision) WarnOn(object decision.Object, reason, message, remedy string) {
	if object == d.Object {
		d.Warn(reason, message, remedy)
		return
	}
	warning := decision.Finding{Type: decision.Warning, Reason: reason, Message: message, Remedy: remedy}
	d.Shared = append(d.Shared, Event{On: object, Finding: warning})
}

// WarnOnce adds a Warning whose cause many objects share, such as a missing permission in the cloud.
func (d *Decision) WarnOnce(warning decision.Finding) {
	warning.Type = decision.Warning
	d.Shared = append(d.Shared, Event{On: d.Object, Finding: warning, Once: true})
}

// Note adds a finding that `plan` and `explain` show, but that is not an Event.
func (d *Decision) Note(reason, message, remedy string) {
	note := decision.Finding{Type: decision.Note, Reason: reason, Message: message, Remedy: remedy}
	d.Findings = append(d.Findings, note)
}

// Export returns the decision as `plan` prints it.
func (d *Decision) Export(name Name) decision.Decision {
	exported := decision.Decision{
		Controller:   name.Controller,
		Operation:    name.Operation,
		Object:       d.Object,
		State:        d.State,
		Incomplete:   d.Incomplete,
		Changes:      d.PlainChanges(),
		Findings:     d.AllFindings(),
		RecheckAfter: d.RecheckAfter,
	}
	for _, describe := range d.facts {
		exported.Facts = append(exported.Facts, describe()...)
	}
	return exported
}

// AllFindings returns the findings, followed by the shared ones.
func (d *Decision) AllFindings() []decision.Finding {
	findings := slices.Clip(d.Findings)
	for _, event := range d.Shared {
		findings = append(findings, event.Finding)
	}
	return findings
}

// PlainChanges returns the changes without what it takes to apply them.
func (d *Decision) PlainChanges() (changes []decision.Change) {
	for _, change := range d.Changes {
		changes = append(changes, change.Change)
	}
	return changes
}

// Name identifies a Controller in logs, metrics and plans.
type Name struct {
	Controller string
	// Operation is set for a controller that runs once for each operation.
	Operation string
}

// Kind is a kind of object, with the resource that holds it.
type Kind struct {
	schema.GroupVersionKind
	Resource string
}

// CoreKind returns a kind of the core group.
func CoreKind(kind, resource string) Kind {
	return Kind{v1.SchemeGroupVersion.WithKind(kind), resource}
}

// PVCKind returns the kind PersistentVolumeClaim.
func PVCKind() Kind { return CoreKind("PersistentVolumeClaim", "persistentvolumeclaims") }

// PVKind returns the kind PersistentVolume.
func PVKind() Kind { return CoreKind("PersistentVolume", "persistentvolumes") }

// NamespaceKind returns the kind Namespace.
func NamespaceKind() Kind { return CoreKind("Namespace", "namespaces") }

// StorageClassKind returns the kind StorageClass.
func StorageClassKind() Kind {
	return Kind{storagev1.SchemeGroupVersion.WithKind("StorageClass"), "storageclasses"}
}

// GroupVersionResource returns the kind's resource.
func (k Kind) GroupVersionResource() schema.GroupVersionResource {
	return k.GroupVersion().WithResource(k.Resource)
}

// Ref names an object of this kind in a decision.
func (k Kind) Ref(obj caches.Identity) decision.Object {
	return decision.Object{
		APIVersion: k.GroupVersion().String(),
		Kind:       k.Kind,
		Resource:   k.Resource,
		Namespace:  obj.GetNamespace(),
		Name:       obj.GetName(),
		UID:        obj.GetUID(),
	}
}

// Change starts a change whose preconditions are the object's UID and resourceVersion.
func (k Kind) Change(verb decision.Verb, obj caches.Identity, summary, reason string) Change {
	return Change{Change: decision.Change{
		Verb:            verb,
		Object:          k.Ref(obj),
		ResourceVersion: obj.GetResourceVersion(),
		Summary:         summary,
		Reason:          reason,
		Irreversible:    verb == decision.Delete || verb == decision.Run,
	}}
}
