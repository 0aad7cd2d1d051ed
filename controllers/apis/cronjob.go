package apis

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// CronJob is a ReclaimSpaceCronJob or an EncryptionKeyRotationCronJob.
//
// +kubebuilder:object:root=true
type CronJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              CronJobSpec   `json:"spec"`
	Status            CronJobStatus `json:"status,omitzero"`
}

// CronJobList is a list of either kind.
//
// +kubebuilder:object:root=true
type CronJobList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []CronJob `json:"items"`
}

// ConcurrencyPolicy says what becomes of a run that is due while the last one is unfinished.
//
// +kubebuilder:validation:Enum=Forbid;Replace
type ConcurrencyPolicy string

const (
	// Forbid lets the new run wait.
	Forbid ConcurrencyPolicy = "Forbid"
	// Replace deletes the unfinished Job.
	Replace ConcurrencyPolicy = "Replace"
)

// CronJobSpec says when Jobs are made, and what they hold.
type CronJobSpec struct {
	// Five cron fields, @hourly to @yearly, or @every DURATION. It is in UTC, unless CRON_TZ=Zone comes first.
	// +kubebuilder:validation:MinLength=1
	Schedule string `json:"schedule"`
	// A run that cannot start within this time of being due is left out.
	// +optional
	StartingDeadlineSeconds *int64 `json:"startingDeadlineSeconds,omitempty"`
	// With Forbid a due run waits for the unfinished one. With Replace that one is deleted.
	// +optional
	// +kubebuilder:default=Forbid
	ConcurrencyPolicy ConcurrencyPolicy `json:"concurrencyPolicy,omitempty"`
	// Stops new Jobs. One that has started goes on.
	// +optional
	Suspend *bool `json:"suspend,omitempty"`
	// What each Job holds.
	JobTemplate JobTemplate `json:"jobTemplate"`
	// How many Jobs that succeeded are kept.
	// +optional
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=60
	SuccessfulJobsHistoryLimit *int32 `json:"successfulJobsHistoryLimit,omitempty"`
	// How many Jobs that failed are kept.
	// +optional
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=60
	FailedJobsHistoryLimit *int32 `json:"failedJobsHistoryLimit,omitempty"`
}

// JobTemplate is the pattern for a CronJob's Jobs.
type JobTemplate struct {
	// +optional
	Metadata TemplateMetadata `json:"metadata,omitzero"`
	Spec     JobSpec          `json:"spec"`
}

// TemplateMetadata is put on each Job. The CRDs of csi-addons prune it.
type TemplateMetadata struct {
	// These are not filtered, and win over the CronJob's own labels.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`
}

// CronJobStatus says what has run.
type CronJobStatus struct {
	// The unfinished Job, if there is one.
	// +optional
	Active *v1.ObjectReference `json:"active,omitempty"`
	// Every time of the schedule up to this one has had its Job, or was passed over.
	// +optional
	LastScheduleTime *metav1.Time `json:"lastScheduleTime,omitempty"`
	// When the last Job that succeeded ended.
	// +optional
	LastSuccessfulTime *metav1.Time `json:"lastSuccessfulTime,omitempty"`
}
