package reconcile

import (
	"cmp"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
)

// RunState sums up the runs of one operation on one volume. Where decisions differ, the greatest counts.
type RunState int

// The states. docs/status.md says what each means.
const (
	RunsUnscheduled RunState = iota + 1
	RunsUnknown
	RunsPending
	RunsSuspended
	RunsScheduled
	RunsWaiting
	RunsActive
	RunsMissed
	RunsUnsupported
	RunsInvalid
)

func (s RunState) String() string {
	return [...]string{
		RunsUnscheduled: "unscheduled",
		RunsUnknown:     "unknown",
		RunsPending:     "pending",
		RunsSuspended:   "suspended",
		RunsScheduled:   "scheduled",
		RunsWaiting:     "waiting",
		RunsActive:      "active",
		RunsMissed:      "missed",
		RunsUnsupported: "unsupported",
		RunsInvalid:     "invalid",
	}[cmp.Or(s, RunsUnknown)]
}

// RunStatus is what one decision knows of a volume's runs of the controller's operation, for `status`. It says what is,
// and never what the decision's changes would bring about. A field is zero if the decision says nothing of it.
type RunStatus struct {
	// Namespace and PVC name the volume. Without them, the decision is about none.
	Namespace, PVC string
	State          RunState
	// Schedule is the one in force, and Source the KIND/NAME of the object that it comes from.
	Schedule, Source                   string
	LastSuccess, NextRun, OverdueSince time.Time
	// MissedRun is when a run should have started that a healthy manager would have started by now.
	MissedRun time.Time
	// Failure describes the last run, if that has failed.
	Failure *decision.Finding
}
