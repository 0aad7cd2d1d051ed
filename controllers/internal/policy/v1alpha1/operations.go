package v1alpha1

// Block ties an operation to its place in one policy.
type Block struct {
	// Operation is its name in annotations and metrics, and Field its name in the spec and the status.
	Operation, Field string
	// Controller is the one that acts on its schedule.
	Controller string
	// Spec is nil if the policy says nothing of the operation.
	Spec *Operation
	// Counts points to the field in the status.
	Counts **Counts
}

// Blocks returns a Block for each operation.
func (p *VolumePolicy) Blocks() []Block {
	var snapshot *Operation
	if p.Spec.Snapshot != nil {
		snapshot = &p.Spec.Snapshot.Operation
	}
	return []Block{
		{"reclaimspace", "reclaimSpace", "schedule", p.Spec.ReclaimSpace, &p.Status.ReclaimSpace},
		{"keyrotation", "keyRotation", "schedule", p.Spec.KeyRotation, &p.Status.KeyRotation},
		{"snapshot", "snapshot", "snapshot", snapshot, &p.Status.Snapshot},
	}
}
