package apis

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Job is a ReclaimSpaceJob or an EncryptionKeyRotationJob.
//
// +kubebuilder:object:root=true
type Job struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              JobSpec   `json:"spec"`
	Status            JobStatus `json:"status,omitzero"`
}

// JobList is a list of either kind.
//
// +kubebuilder:object:root=true
type JobList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Job `json:"items"`
}

// JobSpec names a volume, and how long to try.
type JobSpec struct {
	Target Target `json:"target"`
	// How often to try again after a failure. 0 means the default.
	// +optional
	// +kubebuilder:default=6
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=60
	BackOffLimit int32 `json:"backOffLimit,omitempty"`
	// How long after the first try the last may start. 0 means the default.
	// +optional
	// +kubebuilder:default=600
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1800
	RetryDeadlineSeconds int64 `json:"retryDeadlineSeconds,omitempty"`
	// The seconds that one try may take. The default is 3 minutes, or for a reclaim the ConfigMap's reclaim-space-timeout.
	// +optional
	// +kubebuilder:validation:Minimum=60
	Timeout *int64 `json:"timeout,omitempty"`
}

// Target is the volume of a Job.
type Target struct {
	// A claim in the Job's own namespace.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the claim cannot be changed"
	PersistentVolumeClaim string `json:"persistentVolumeClaim,omitempty"`
}

// Result is how a Job ended. It is empty until then.
type Result string

// The results.
const (
	Succeeded Result = "Succeeded"
	Failed    Result = "Failed"
)

// JobStatus is the status of a ReclaimSpaceJob. That of an EncryptionKeyRotationJob is its Progress alone.
type JobStatus struct {
	Progress `json:",inline"`
	// Usage before minus usage after. It is absent where the driver gives no figures.
	// +optional
	ReclaimedSpace *resource.Quantity `json:"reclaimedSpace,omitempty"`
}

// Progress says how far a Job has come.
type Progress struct {
	// Succeeded means that the storage system did it. Failed is final too.
	// +optional
	Result Result `json:"result,omitempty"`
	// The outcome in words, or the last error.
	// +optional
	Message string `json:"message,omitempty"`
	// Running while it is unfinished, then Complete or Failed.
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// The tries after the first.
	// +optional
	Retries int32 `json:"retries,omitempty"`
	// +optional
	StartTime *metav1.Time `json:"startTime,omitempty"`
	// +optional
	CompletionTime *metav1.Time `json:"completionTime,omitempty"`
}
