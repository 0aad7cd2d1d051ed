package trigger

import (
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/snapshot"
)

// registration is all that differs between the operations.
type registration struct {
	// title is the operation's name in a sentence.
	title string
	// kind is that of the object that asks for one run.
	kind reconcile.Kind
	// prepare completes that object. It warns of what would hold the run back, and says what it could not check.
	prepare func(context.Context, *run, *v1.PersistentVolumeClaim, *unstructured.Unstructured) error
	// progress reads the object's status.
	progress func(*unstructured.Unstructured) progress

	// installHint says how to get the CRD. createHint and readHint say how to get those permissions.
	installHint, createHint, readHint string
	// notStartedHint lists the causes of a run that nothing picks up.
	notStartedHint string
	// resultEvent is the reason of a Warning Event that only repeats the result.
	resultEvent string
}

type phase int

const (
	notStarted phase = iota
	started
	succeeded
	failed
)

// progress is how far a run has come.
type progress struct {
	phase phase
	// text describes a started run, or its result, in whole sentences.
	text string
}

func (p progress) isFinal() bool { return p.phase == succeeded || p.phase == failed }

// registrations returns the operations that can be triggered, by name.
func registrations() map[string]registration {
	all := map[string]registration{snapshot.Name: snapshotRegistration()}
	for _, op := range operation.All() {
		all[op.Name] = jobRegistration(op)
	}
	return all
}

// Operations returns the names of the operations that can be triggered.
func Operations() []string { return slices.Sorted(maps.Keys(registrations())) }
