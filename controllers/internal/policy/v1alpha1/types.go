// Package v1alpha1 has the VolumePolicy types, from which its CRD is generated.
//
// +groupName=volume-manager.io
// +versionName=v1alpha1
// +kubebuilder:object:generate=false
package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// VolumePolicy gives a set of volumes their schedules, and says when those may run.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=volumepolicies,shortName=vpol,categories=volume-manager
// +kubebuilder:metadata:annotations={"helm.sh/resource-policy=keep","argocd.argoproj.io/sync-options=Prune=false,Delete=false","kustomize.toolkit.fluxcd.io/prune=disabled"}
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Mode,type=string,JSONPath=.spec.mode
// +kubebuilder:printcolumn:name=Priority,type=integer,JSONPath=.spec.priority
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=ReclaimSpace,type=string,JSONPath=.status.reclaimSpace.summary
// +kubebuilder:printcolumn:name=KeyRotation,type=string,JSONPath=.status.keyRotation.summary
// +kubebuilder:printcolumn:name=Snapshot,type=string,JSONPath=.status.snapshot.summary
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=.metadata.creationTimestamp
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type VolumePolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status,omitempty"`
}

// Mode says whether a policy's schedules override annotations.
//
// +kubebuilder:validation:Enum=Default;Enforce
type Mode string

// The modes.
const (
	Default Mode = "Default"
	Enforce Mode = "Enforce"
)

// Spec says which PVCs a policy is for, and what holds for each operation.
type Spec struct {
	// The PVCs that the policy is for. Every field that is set must match. If empty, it matches every bound CSI PVC.
	// +optional
	Match Match `json:"match,omitempty"`
	// An Enforce policy's schedule overrides annotations. A Default policy's applies where no annotation does.
	// +optional
	// +kubebuilder:default=Default
	Mode Mode `json:"mode,omitempty"`
	// Among policies of one mode, the highest priority wins, and then the name that sorts first.
	// +optional
	// +kubebuilder:default=0
	Priority int32 `json:"priority,omitempty"`
	// +optional
	ReclaimSpace *Operation `json:"reclaimSpace,omitempty"`
	// +optional
	KeyRotation *Operation `json:"keyRotation,omitempty"`
	// It has an effect only if the snapshot controller is enabled.
	// +optional
	Snapshot *Snapshot `json:"snapshot,omitempty"`
}

// Match selects PVCs.
type Match struct {
	// Selects by the labels of the PVC's Namespace.
	// +optional
	NamespaceSelector *Selector `json:"namespaceSelector,omitempty"`
	// Selects by the PVC's own labels, which its owner can change.
	// +optional
	PVCSelector *Selector `json:"pvcSelector,omitempty"`
	// The PVC's StorageClass must be one of these.
	// +optional
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=253
	StorageClasses []string `json:"storageClasses,omitempty"`
	// The volume's CSI driver must be one of these.
	// +optional
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=253
	Drivers []string `json:"drivers,omitempty"`
}

// Selector is a label selector.
type Selector struct {
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	MatchLabels map[string]string `json:"matchLabels,omitempty"`
	// +optional
	// +kubebuilder:validation:MaxItems=64
	MatchExpressions []Requirement `json:"matchExpressions,omitempty"`
}

// Requirement is one expression of a label selector.
//
// +kubebuilder:validation:XValidation:rule="(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",message="In and NotIn need values, and Exists and DoesNotExist take none"
type Requirement struct {
	// +kubebuilder:validation:MaxLength=317
	Key string `json:"key"`
	// +kubebuilder:validation:Enum=In;NotIn;Exists;DoesNotExist
	Operator metav1.LabelSelectorOperator `json:"operator"`
	// +optional
	// +kubebuilder:validation:MaxItems=1000
	Values []string `json:"values,omitempty"`
}

// Duration is a length of time in h, m and s, such as 90m or 2160h.
//
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self) >= duration('1s')",message="must be a duration of at least 1s, in h, m and s, such as 90m or 2160h"
type Duration string

// Operation is what a policy says of one operation.
type Operation struct {
	// Five cron fields, @hourly to @yearly, or @every DURATION. It is in UTC unless it starts with CRON_TZ=Zone.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	Schedule *string `json:"schedule,omitempty"`
	// If false, there are no scheduled runs.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`
	// If true, nothing is started and nothing is deleted, whatever other policies say. Running attempts finish.
	// +optional
	Suspend bool `json:"suspend,omitempty"`
	// Scheduled runs and their retries start only inside this window.
	// +optional
	Window *Window `json:"window,omitempty"`
	// The timeout of a Job that sets none itself, or how long a snapshot may take to become ready. At most 24h.
	// +optional
	// +kubebuilder:validation:XValidation:rule="!self.matches('^([0-9]+([.][0-9]+)?[hms])+$') || duration(self) <= duration('24h')",message="must be at most 24h"
	Timeout Duration `json:"timeout,omitempty"`
	// A volume is overdue when its last success, or with none its PV, is older than this.
	// +optional
	MaxAge Duration `json:"maxAge,omitempty"`
}

// Snapshot is what a policy says of snapshots.
type Snapshot struct {
	Operation `json:",inline"`
	// Which ready snapshots of each PVC are kept. The others are deleted.
	// +optional
	Keep *Keep `json:"keep,omitempty"`
	// The default is the driver's default VolumeSnapshotClass.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	VolumeSnapshotClassName string `json:"volumeSnapshotClassName,omitempty"`
}

// Keep retains the newest snapshots, and the newest of each of the last hours, days, weeks and months that have one.
//
// +kubebuilder:validation:XValidation:rule="[(has(self.last) ? self.last : 0) + (has(self.hourly) ? self.hourly : 0) + (has(self.daily) ? self.daily : 0) + (has(self.weekly) ? self.weekly : 0) + (has(self.monthly) ? self.monthly : 0)].all(total, total >= 1 && total <= 500)",message="must keep at least 1 snapshot, and at most 500 in all"
type Keep struct {
	// +optional
	// +kubebuilder:validation:Minimum=0
	Last int32 `json:"last,omitempty"`
	// +optional
	// +kubebuilder:validation:Minimum=0
	Hourly int32 `json:"hourly,omitempty"`
	// +optional
	// +kubebuilder:validation:Minimum=0
	Daily int32 `json:"daily,omitempty"`
	// +optional
	// +kubebuilder:validation:Minimum=0
	Weekly int32 `json:"weekly,omitempty"`
	// +optional
	// +kubebuilder:validation:Minimum=0
	Monthly int32 `json:"monthly,omitempty"`
}

// Window is a maintenance window.
type Window struct {
	// When it opens: five cron fields, or @hourly to @yearly.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	Schedule string `json:"schedule"`
	// How long it stays open.
	Duration Duration `json:"duration"`
	// The time zone of the schedule, such as Europe/Berlin. The default is UTC.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	TimeZone string `json:"timeZone,omitempty"`
}

// Status says whether a policy is valid, and how the PVCs that it matches stand.
type Status struct {
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Ready is false if a field is invalid. FullyEnforced is false if another program runs the Jobs.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// +optional
	ReclaimSpace *Counts `json:"reclaimSpace"`
	// +optional
	KeyRotation *Counts `json:"keyRotation"`
	// +optional
	Snapshot *Counts `json:"snapshot"`
}

// Counts are those of one operation.
type Counts struct {
	// The bound CSI PVCs that the policy matches, whichever source wins for them.
	Matched int32 `json:"matched"`
	// Those of them on which the operation cannot run.
	Unsupported int32 `json:"unsupported"`
	// Those of them that are overdue.
	Overdue int32 `json:"overdue"`
	// The counts in words, for kubectl get.
	Summary string `json:"summary"`
}
