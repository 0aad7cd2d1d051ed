groups:
- name: volume-controller-manager
  rules:
  - alert: VolumeProviderDown
    expr: min by (provider) (volume_manager_provider_up) == 0 or sum by (provider) (increase(volume_manager_provider_restarts_total[15m])) > 5
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Provider {{ $labels.provider }} is down, or keeps restarting.
      action: Search the manager's log for "Provider is down", which has the exit status and the provider's last lines.
  - alert: VolumeProviderNotSynced
    expr: min by (provider) (volume_manager_provider_synced) == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Provider {{ $labels.provider }} has not said which volumes it serves.
      action: Search the manager's log for "Provider output", where it names a right or a CRD that it lacks.
  - alert: VolumeTopologyMismatch
    expr: sum(volume_manager_objects{controller="pv-label", state="mismatch"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} PersistentVolumes say that they are where their disks are not."
      action: Run `volume-controller-manager plan` to list them, and `explain pv NAME` for the remedy.
  - alert: VolumeKeyRotationOverdue
    expr: time() - min by (namespace, persistentvolumeclaim) (volume_manager_overdue_since_timestamp_seconds{operation="keyrotation"}) > 3600
    labels: {severity: warning}
    annotations:
      summary: The key of {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} is over an hour late for its rotation.
      action: Run `volume-controller-manager explain pvc NAME -n NAMESPACE` to see its last Jobs, and whether it is suspended.
  - alert: VolumeJobsFailing
    expr: sum by (operation) (increase(volume_manager_jobs_total{result="Failed"}[1h])) > 0
    labels: {severity: warning}
    annotations:
      summary: Jobs for {{ $labels.operation }} have failed in the last hour.
      action: Run `kubectl get events -A --field-selector reason=JobFailed` for the providers' errors.
  - alert: VolumeManagerMissingRight
    expr: max by (verb, group, resource) (volume_manager_missing_right) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The manager may not {{ $labels.verb }} {{ $labels.resource }}.
      action: Grant that right, or switch off the controller that needs it. The log line "Missing right" has the namespace.
  - alert: VolumeManagerCompetingController
    expr: sum(increase(volume_manager_competing_writes_total[15m])) > 0
    labels: {severity: warning}
    annotations:
      summary: The manager of csi-addons writes the same CronJobs.
      action: Delete the Deployment of that manager, but never its CRDs.
