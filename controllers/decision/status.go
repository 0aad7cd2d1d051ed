package decision

import "time"

// Status is the output of `status -o json`.
type Status struct {
	Volumes []VolumeStatus `json:"volumes"`
	// Notes say what was not checked, and what is wrong with objects that are not volumes.
	Notes []string `json:"notes"`
	// Errors name the controllers that could not read their inputs.
	Errors  []string      `json:"errors"`
	Summary StatusSummary `json:"summary"`
	// Operations has the name of every operation, in the order in which they are printed.
	Operations []string `json:"-"`
}

// StatusSummary counts a Status.
type StatusSummary struct {
	// Volumes counts those that are listed, and Problems those among them that have any.
	Volumes  int `json:"volumes"`
	Problems int `json:"problems"`
	// Total counts the volumes before --problems and --older-than are applied. So do the next two.
	Total int `json:"total"`
	// Unchecked counts the volumes whose topology no provider was asked for.
	Unchecked int `json:"unchecked"`
	// Incomplete counts the volumes whose check has failed.
	Incomplete int `json:"incomplete"`
}

// VolumeStatus is the state of one PersistentVolume.
type VolumeStatus struct {
	PV           string `json:"pv"`
	Namespace    string `json:"namespace"`
	PVC          string `json:"pvc"`
	Phase        string `json:"phase"`
	StorageClass string `json:"storageClass"`
	// Driver is the CSI driver, or the in-tree source.
	Driver   string `json:"driver"`
	Capacity string `json:"capacity"`
	Zone     string `json:"zone"`
	// Topology is the volume's state under the pv-label controller, or "unchecked".
	Topology string `json:"topology"`
	// Tags is its state under the pv-tag controller, if that is enabled.
	Tags       string                     `json:"tags,omitempty"`
	Operations map[string]OperationStatus `json:"operations"`
	Problems   []Problem                  `json:"problems"`
}

// OperationStatus is how a volume stands under one operation. A time that is not known is left out.
type OperationStatus struct {
	State    string `json:"state"`
	Schedule string `json:"schedule,omitempty"`
	// Source is the KIND/NAME of the object that the schedule comes from.
	Source      string    `json:"source,omitempty"`
	LastSuccess time.Time `json:"lastSuccess,omitzero"`
	NextRun     time.Time `json:"nextRun,omitzero"`
	Overdue     bool      `json:"overdue"`
}

// Problem is something that is wrong with a volume.
type Problem struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
}
