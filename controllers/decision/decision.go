// Package decision says what a controller wants changed, and why. Its JSON is the schema of `plan` and `status`. It
// knows neither how a decision is reached nor how it is carried out.
package decision

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Object names a Kubernetes object.
type Object struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Namespace  string    `json:"namespace,omitempty"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid,omitempty"`
	// Resource is the kind's plural, as in a URL.
	Resource string `json:"-"`
}

func (o Object) String() string {
	if o.Namespace == "" {
		return o.Kind + "/" + o.Name
	}
	return o.Kind + "/" + o.Namespace + "/" + o.Name
}

// Decision is what one controller has decided for one object.
type Decision struct {
	Controller string `json:"controller"`
	// Operation is reclaimspace or keyrotation, for a controller that handles both.
	Operation string `json:"operation,omitempty"`
	// Object is empty when the object is gone.
	Object Object `json:"object"`
	// PVC is the NAMESPACE/NAME in the claimRef, if the object is a PersistentVolume.
	PVC string `json:"pvc,omitempty"`
	// State sums the object up in a word. It is a label of the metric volume_manager_objects.
	State string `json:"state"`
	// Incomplete says that something could not be read, so that there may be changes which are not listed.
	Incomplete bool `json:"incomplete,omitempty"`
	// Facts are what the decision rests on, in the order that `explain` prints them.
	Facts []Fact `json:"facts,omitempty"`
	// Changes are made in order. One that depends on an earlier one is not made if that fails.
	Changes  []Change  `json:"changes,omitempty"`
	Findings []Finding `json:"findings,omitempty"`
	// RecheckAfter, if not 0, asks for another decision even if nothing changes.
	RecheckAfter time.Duration `json:"-"`
}

// Fact is one line of an explanation.
type Fact struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Verb is the kind of a Change.
type Verb string

// The verbs. Run stands for a reclaim, a rotation or a change to a disk's tags, which is no write to the API server.
const (
	Create Verb = "create"
	Patch  Verb = "patch"
	Delete Verb = "delete"
	Run    Verb = "run"
)

// Change is one write. A patch or a deletion always has Object.UID as a precondition.
type Change struct {
	Verb        Verb   `json:"verb"`
	Object      Object `json:"object"`
	Subresource string `json:"subresource,omitempty"`
	// ResourceVersion, if set, is a precondition too.
	ResourceVersion string `json:"resourceVersion,omitempty"`
	// Summary says what changes, and Reason why.
	Summary      string `json:"summary"`
	Reason       string `json:"reason"`
	Irreversible bool   `json:"irreversible"`
	// Patch is a JSON merge patch, without the preconditions.
	Patch map[string]any `json:"patch,omitempty"`
	// New is the object to create.
	New any `json:"new,omitempty"`
}

// Set puts a value into the merge patch, at a path of keys. nil removes the key from the object.
func (c *Change) Set(value any, path ...string) {
	if c.Patch == nil {
		c.Patch = map[string]any{}
	}
	node := c.Patch
	for _, key := range path[:len(path)-1] {
		if node[key] == nil {
			node[key] = map[string]any{}
		}
		node = node[key].(map[string]any)
	}
	node[path[len(path)-1]] = value
}

// FindingType says where a Finding is shown.
type FindingType string

const (
	// Warning is an Event, recorded once while nothing changes.
	Warning FindingType = "Warning"
	// Normal is an Event that reports the decision's changes, recorded once one is made.
	Normal FindingType = "Normal"
	// Note shows in `plan`, `explain` and --dry-run only.
	Note FindingType = "Note"
)

// Finding is something that the user should know.
type Finding struct {
	Type    FindingType `json:"type"`
	Reason  string      `json:"reason"`
	Message string      `json:"message"`
	// Cause is the text of an error. It may differ between attempts without making this a new finding.
	Cause  string `json:"cause,omitempty"`
	Remedy string `json:"remedy,omitempty"`
}

// Problem is the message with its cause.
func (f Finding) Problem() string {
	if f.Cause == "" {
		return f.Message
	}
	return f.Message + ": " + strings.TrimRight(f.Cause, ". \n")
}

func (f Finding) String() string {
	return strings.TrimSpace(f.Problem() + ". " + f.Remedy)
}

// Tell adds a fact.
func (d *Decision) Tell(name, format string, args ...any) {
	d.Facts = append(d.Facts, Fact{Name: name, Value: fmt.Sprintf(format, args...)})
}

// Plan is the output of `plan -o json`.
type Plan struct {
	// Notes say what was not checked, what the plan assumes, and which settings are in force.
	Notes []string `json:"notes"`
	// Errors name the controllers that could not plan.
	Errors []string `json:"errors"`
	// Decisions are those with a change or a finding.
	Decisions []Decision `json:"decisions"`
	Summary   Summary    `json:"summary"`
	// UncheckedVolumes counts the PersistentVolumes that no provider was asked about.
	UncheckedVolumes int `json:"uncheckedVolumes,omitempty"`
}

// Summary counts a Plan.
type Summary struct {
	Checked      int `json:"checked"`
	Changes      int `json:"changes"`
	Irreversible int `json:"irreversible"`
	Warnings     int `json:"warnings"`
	Incomplete   int `json:"incomplete"`
}
