# Each test checks that an alert is not firing at first, and is firing later.
rule_files: [../../deploy/chart/monitoring/alerts.yaml]
tests:
- name: the manager disappears, while another program has a leader
  interval: 1m
  input_series:
  - {series: 'leader_election_master_status{name="volume-controller-manager"}', values: 1x10 stale}
  - {series: 'volume_manager_reclaimed_bytes_total', values: 0x10 stale}
  - {series: 'leader_election_master_status{name="kube-scheduler"}', values: 1x30}
  alert_rule_test:
  - {alertname: VolumeManagerDown, eval_time: 15m}
  - alertname: VolumeManagerDown
    eval_time: 25m
    exp_alerts: &down
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No replica of volume-controller-manager is running, or none can be scraped.
        action: Check the manager's Pods. If they are ready, check its target in Prometheus, which needs permission to get /metrics.
- name: the manager has never been scraped
  interval: 1m
  alert_rule_test:
  - {alertname: VolumeManagerDown, eval_time: 5m}
  - {alertname: VolumeManagerDown, eval_time: 15m, exp_alerts: *down}
- name: a manager without leader election is healthy
  interval: 1m
  input_series:
  - {series: 'volume_manager_reclaimed_bytes_total', values: 0x30}
  alert_rule_test:
  - {alertname: VolumeManagerDown, eval_time: 25m}
  - {alertname: VolumeManagerNoLeader, eval_time: 25m}
- name: a handover is not an alert, and two standbys are
  interval: 1m
  input_series:
  - {series: 'leader_election_master_status{name="volume-controller-manager", pod="a"}', values: 1x4 0x30}
  - {series: 'leader_election_master_status{name="volume-controller-manager", pod="b"}', values: 0x6 1x8 0x20}
  - {series: 'leader_election_master_status{name="kube-scheduler"}', values: 1x35}
  alert_rule_test:
  - {alertname: VolumeManagerNoLeader, eval_time: 6m}
  - {alertname: VolumeManagerNoLeader, eval_time: 14m}
  - {alertname: VolumeManagerDown, eval_time: 30m}
  - alertname: VolumeManagerNoLeader
    eval_time: 30m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No replica of volume-controller-manager is the leader, so no controller is running.
        action: Search the manager's log for "lease", and check that it may get, create and update the Lease in its namespace.
- interval: 1m
  input_series:
  - {series: 'volume_manager_objects{controller="schedule", operation="reclaimspace", state="invalid"}', values: 0x5 2x30}
  - {series: 'volume_manager_objects{controller="cronjob", operation="reclaimspace", state="invalid"}', values: 0x5 1x30}
  - {series: 'volume_manager_objects{controller="job", operation="keyrotation", state="invalid"}', values: 7x35}
  - {series: 'volume_manager_objects{controller="pv-label", state="invalid"}', values: 7x35}
  alert_rule_test:
  - {alertname: VolumeScheduleInvalid, eval_time: 18m}
  - alertname: VolumeScheduleInvalid
    eval_time: 25m
    exp_alerts:
    - exp_labels: {severity: warning, operation: reclaimspace}
      exp_annotations:
        summary: 3 PVCs or CronJobs have an invalid schedule for reclaimspace.
        action: Run `volume-controller-manager status --problems --from-cluster=volume-manager` to see which objects to fix.
- interval: 1m
  input_series:
  - {series: 'volume_manager_objects{controller="schedule", operation="keyrotation", state="unserved"}', values: 0x5 4x40}
  - {series: 'volume_manager_objects{controller="schedule", operation="reclaimspace", state="unserved"}', values: 9x10 0x35}
  alert_rule_test:
  - {alertname: VolumeScheduleUnsupported, eval_time: 32m}
  - alertname: VolumeScheduleUnsupported
    eval_time: 40m
    exp_alerts:
    - exp_labels: {severity: warning, operation: keyrotation}
      exp_annotations:
        summary: 4 PVCs have a schedule for keyrotation, but no provider supports their volumes.
        action: Run `volume-controller-manager status --problems --from-cluster=volume-manager` to list them. Enable the driver's provider or sidecar, or remove the schedule.
- interval: 1m
  input_series:
  - {series: 'volume_manager_provider_up{provider="aws"}', values: 1x10 0x20}
  - {series: 'volume_manager_provider_up{provider="gce"}', values: 1x10 0 1x20}
  alert_rule_test:
  - {alertname: VolumeProviderDown, eval_time: 12m}
  - alertname: VolumeProviderDown
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning, provider: aws}
      exp_annotations:
        summary: Provider aws is down, or keeps restarting.
        action: Search the manager's log for "Provider is down", which has the cause and the provider's last output.
- interval: 1m
  input_series:
  - {series: 'volume_manager_provider_synced{provider="csi-addons"}', values: 0x20}
  - {series: 'volume_manager_provider_synced{provider="acme"}', values: 0x2 1x18}
  alert_rule_test:
  - {alertname: VolumeProviderNotSynced, eval_time: 5m}
  - alertname: VolumeProviderNotSynced
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, provider: csi-addons}
      exp_annotations:
        summary: Provider csi-addons has not reported which drivers it supports.
        action: Search the manager's log for the provider's warnings, which name the missing permission or CRD.
- interval: 1m
  input_series:
  - {series: 'volume_manager_objects{controller="pv-label", state="mismatch"}', values: 0x5 2x30}
  - {series: 'volume_manager_objects{controller="pv-label", state="labelled"}', values: 9x35}
  alert_rule_test:
  - {alertname: VolumeTopologyMismatch, eval_time: 10m}
  - alertname: VolumeTopologyMismatch
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: 2 PersistentVolumes have a topology that does not match the location of their disks.
        action: Run `volume-controller-manager status --problems --from-cluster=volume-manager` to list them, and to see how to fix each one.
- interval: 1m
  input_series:
  - {series: 'volume_manager_objects{controller="pv-label", state="unmatched"}', values: 0x5 4x40}
  alert_rule_test:
  - {alertname: VolumeTopologyUnmatched, eval_time: 30m}
  - alertname: VolumeTopologyUnmatched
    eval_time: 40m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: 4 PersistentVolumes have a topology that no Node matches.
        action: Run `volume-controller-manager status --problems --from-cluster=volume-manager` to list them.
- interval: 1m
  input_series:
  - {series: 'volume_manager_objects{controller="pv-label", state="lookup_failed"}', values: 0x2 9x5 0x2 3x30}
  alert_rule_test:
  - {alertname: VolumeLookupsFailing, eval_time: 20m}
  - alertname: VolumeLookupsFailing
    eval_time: 30m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: The disks of 3 PersistentVolumes cannot be looked up.
        action: Run `kubectl get events -n default --field-selector reason=LookupFailed`, or search the manager's log for "LookupFailed", to see the errors. Check the provider's credentials and network access.
- interval: 1m
  input_series:
  - {series: 'volume_manager_overdue_since_timestamp_seconds{operation="keyrotation", namespace="shop", persistentvolumeclaim="data"}', values: 60x70}
  - {series: 'volume_manager_overdue_since_timestamp_seconds{operation="reclaimspace", namespace="shop", persistentvolumeclaim="logs"}', values: 60x70}
  - {series: 'volume_manager_overdue_since_timestamp_seconds{operation="reclaimspace", namespace="shop", persistentvolumeclaim="logs", cronjob="a"}', values: 60x70}
  - {series: 'volume_manager_overdue_since_timestamp_seconds{operation="reclaimspace", namespace="shop", persistentvolumeclaim="cache", cronjob="b"}', values: 60x70}
  alert_rule_test:
  - {alertname: VolumeKeyRotationOverdue, eval_time: 50m}
  - alertname: VolumeKeyRotationOverdue
    eval_time: 65m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop, persistentvolumeclaim: data}
      exp_annotations:
        summary: Key rotation for PVC shop/data is more than an hour overdue.
        action: Run `volume-controller-manager explain pvc data -n shop --from-cluster=volume-manager` to see the recent Jobs, and whether anything suspends or disables the rotation.
  - {alertname: VolumeOperationOverdue, eval_time: 50m}
  - alertname: VolumeOperationOverdue
    eval_time: 65m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop, operation: reclaimspace}
      exp_annotations:
        summary: 2 PVCs in namespace shop are more than an hour overdue for reclaimspace.
        action: Run `volume-controller-manager status --problems -n shop --from-cluster=volume-manager` to list them.
- interval: 1m
  input_series:
  - {series: 'volume_manager_objects{controller="policy", state="invalid"}', values: 0x5 1x20}
  alert_rule_test:
  - {alertname: VolumePolicyInvalid, eval_time: 8m}
  - alertname: VolumePolicyInvalid
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: 1 VolumePolicies are invalid, so the volumes that they govern may not be getting their runs.
        action: Run `kubectl get volumepolicies -o wide` to see what to fix.
- interval: 1m
  input_series:
  - {series: 'volume_manager_jobs_total{operation="reclaimspace", result="Failed"}', values: 0x10 1x10}
  - {series: 'volume_manager_jobs_total{operation="keyrotation", result="Succeeded"}', values: 0+1x20}
  alert_rule_test:
  - {alertname: VolumeJobsFailing, eval_time: 5m}
  - alertname: VolumeJobsFailing
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, operation: reclaimspace}
      exp_annotations:
        summary: Jobs for reclaimspace have failed in the last hour.
        action: Run `kubectl get events -A --field-selector reason=JobFailed` to see the providers' errors.
- interval: 1m
  input_series:
  - {series: 'volume_manager_objects{controller="snapshot", state="failed"}', values: 2x20}
  - {series: 'volume_manager_objects{controller="snapshot", state="scheduled"}', values: 9x20}
  alert_rule_test:
  - {alertname: VolumeSnapshotsFailing, eval_time: 10m}
  - alertname: VolumeSnapshotsFailing
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning, state: failed}
      exp_annotations:
        summary: 2 PVCs have a snapshot schedule in the state failed, so snapshots are not being taken, or not pruned.
        action: Run `volume-controller-manager status --problems --from-cluster=volume-manager` to list them, and to see how to fix each one.
- interval: 1m
  input_series:
  - {series: 'volume_manager_objects{controller="pv-tag", state="failed"}', values: 3x20}
  - {series: 'volume_manager_objects{controller="pv-tag", state="conflict"}', values: 9x20}
  alert_rule_test:
  - {alertname: VolumeTagsFailing, eval_time: 10m}
  - alertname: VolumeTagsFailing
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: The tags of 3 disks cannot be read or changed.
        action: Run `kubectl get events -n default --field-selector reason=TagFailed`, or search the manager's log for "TagFailed", to see the error. Check the provider's permissions in the cloud.
- interval: 1m
  input_series:
  - {series: 'volume_manager_missing_right{verb="list", resource="nodes"}', values: 0x5 1x20}
  alert_rule_test:
  - {alertname: VolumeManagerMissingRight, eval_time: 8m}
  - alertname: VolumeManagerMissingRight
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, verb: list, resource: nodes}
      exp_annotations:
        summary: The manager lacks permission to list nodes.
        action: Grant the permission, or disable the controller that needs it. The log line "Missing permission" has the namespace.
- interval: 1m
  input_series:
  - {series: 'volume_manager_competing_writes_total', values: 0x10 3x10}
  alert_rule_test:
  - {alertname: VolumeManagerCompetingController, eval_time: 5m}
  - alertname: VolumeManagerCompetingController
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: Another controller keeps undoing what this manager writes.
        action: Run `kubectl get events -A --field-selector reason=CompetingController` to see the objects, and stop the other writer. If it is csi-addons, delete its Deployment (never its CRDs), or set the chart's csiAddons.coexist.
