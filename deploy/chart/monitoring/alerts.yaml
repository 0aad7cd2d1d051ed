groups:
- name: volume-controller-manager
  rules:
  # Every replica exposes both metrics from its start, except that there is no election with --leader-elect=false.
  - alert: VolumeManagerDown
    expr: absent(leader_election_master_status{name="volume-controller-manager"} or volume_manager_reclaimed_bytes_total)
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: No replica of volume-controller-manager is running, or none can be scraped.
      action: Check the manager's Pods. If they are ready, check its target in Prometheus, which needs permission to get /metrics.
  - alert: VolumeManagerNoLeader
    expr: max(leader_election_master_status{name="volume-controller-manager"}) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of volume-controller-manager is the leader, so no controller is running.
      action: Search the manager's log for "lease", and check that it may get, create and update the Lease in its namespace.
  - alert: VolumeProviderDown
    expr: min by (provider) (volume_manager_provider_up) == 0 or sum by (provider) (increase(volume_manager_provider_restarts_total[15m])) > 5
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Provider {{ $labels.provider }} is down, or keeps restarting.
      action: Search the manager's log for "Provider is down", which has the cause and the provider's last output.
  - alert: VolumeProviderNotSynced
    expr: min by (provider) (volume_manager_provider_synced) == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Provider {{ $labels.provider }} has not reported which drivers it supports.
      action: Search the manager's log for the provider's warnings, which name the missing permission or CRD.
  - alert: VolumeTopologyMismatch
    expr: sum(volume_manager_objects{controller="pv-label", state="mismatch"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} PersistentVolumes have a topology that does not match the location of their disks."
      action: Run `volume-controller-manager status --problems --from-cluster=volume-manager` to list them, and to see how to fix each one.
  - alert: VolumeTopologyUnmatched
    expr: sum(volume_manager_objects{controller="pv-label", state="unmatched"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} PersistentVolumes have a topology that no Node matches."
      action: Run `volume-controller-manager status --problems --from-cluster=volume-manager` to list them.
  - alert: VolumeLookupsFailing
    expr: sum(volume_manager_objects{controller="pv-label", state="lookup_failed"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The disks of {{ $value }} PersistentVolumes cannot be looked up.
      action: Run `kubectl get events -n default --field-selector reason=LookupFailed`, or search the manager's log for "LookupFailed", to see the errors. Check the provider's credentials and network access.
  - alert: VolumeTagsFailing
    expr: sum(volume_manager_objects{controller="pv-tag", state="failed"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The tags of {{ $value }} disks cannot be read or changed.
      action: Run `kubectl get events -n default --field-selector reason=TagFailed`, or search the manager's log for "TagFailed", to see the error. Check the provider's permissions in the cloud.
  - alert: VolumeScheduleInvalid
    expr: sum by (operation) (volume_manager_objects{controller=~"schedule|cronjob", state="invalid"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} PVCs or CronJobs have an invalid schedule for {{ $labels.operation }}."
      action: Run `volume-controller-manager status --problems --from-cluster=volume-manager` to see which objects to fix.
  - alert: VolumeScheduleUnsupported
    expr: sum by (operation) (volume_manager_objects{controller="schedule", state="unserved"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} PVCs have a schedule for {{ $labels.operation }}, but no provider supports their volumes."
      action: Run `volume-controller-manager status --problems --from-cluster=volume-manager` to list them. Enable the driver's provider or sidecar, or remove the schedule.
  - alert: VolumeKeyRotationOverdue
    expr: time() - min by (namespace, persistentvolumeclaim) (volume_manager_overdue_since_timestamp_seconds{operation="keyrotation"}) > 3600
    labels: {severity: warning}
    annotations:
      summary: Key rotation for PVC {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} is more than an hour overdue.
      action: Run `volume-controller-manager explain pvc {{ $labels.persistentvolumeclaim }} -n {{ $labels.namespace }} --from-cluster=volume-manager` to see the recent Jobs, and whether anything suspends or disables the rotation.
  - alert: VolumeOperationOverdue
    expr: count by (operation, namespace) (time() - min by (operation, namespace, persistentvolumeclaim) (volume_manager_overdue_since_timestamp_seconds{operation!="keyrotation"}) > 3600)
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} PVCs in namespace {{ $labels.namespace }} are more than an hour overdue for {{ $labels.operation }}."
      action: Run `volume-controller-manager status --problems -n {{ $labels.namespace }} --from-cluster=volume-manager` to list them.
  - alert: VolumePolicyInvalid
    expr: sum(volume_manager_objects{controller="policy", state="invalid"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} VolumePolicies are invalid, so the volumes that they govern may not be getting their runs."
      action: Run `kubectl get volumepolicies -o wide` to see what to fix.
  - alert: VolumeJobsFailing
    expr: sum by (operation) (increase(volume_manager_jobs_total{result="Failed"}[1h])) > 0
    labels: {severity: warning}
    annotations:
      summary: Jobs for {{ $labels.operation }} have failed in the last hour.
      action: Run `kubectl get events -A --field-selector reason=JobFailed` to see the providers' errors.
  - alert: VolumeSnapshotsFailing
    expr: sum by (state) (volume_manager_objects{controller="snapshot", state=~"invalid|unserved|failed"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} PVCs have a snapshot schedule in the state {{ $labels.state }}, so snapshots are not being taken, or not pruned."
      action: Run `volume-controller-manager status --problems --from-cluster=volume-manager` to list them, and to see how to fix each one.
  - alert: VolumeManagerMissingRight
    expr: max by (verb, group, resource) (volume_manager_missing_right) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The manager lacks permission to {{ $labels.verb }} {{ $labels.resource }}.
      action: Grant the permission, or disable the controller that needs it. The log line "Missing permission" has the namespace.
  - alert: VolumeManagerCompetingController
    expr: sum(increase(volume_manager_competing_writes_total[15m])) > 0
    labels: {severity: warning}
    annotations:
      summary: Another controller keeps undoing what this manager writes.
      action: Run `kubectl get events -A --field-selector reason=CompetingController` to see the objects, and stop the other writer. If it is csi-addons, delete its Deployment (never its CRDs), or set the chart's csiAddons.coexist.
