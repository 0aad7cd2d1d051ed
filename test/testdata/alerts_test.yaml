# Each alert is quiet at one time, and fires at a later one.
rule_files: [../../deploy/chart/monitoring/alerts.yaml]
tests:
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
        action: Search the manager's log for "Provider is down", which has the exit status and the provider's last lines.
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
        summary: Provider csi-addons has not said which volumes it serves.
        action: Search the manager's log for "Provider output", where it names a right or a CRD that it lacks.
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
        summary: 2 PersistentVolumes say that they are where their disks are not.
        action: Run `volume-controller-manager plan` to list them, and `explain pv NAME` for the remedy.
- interval: 1m
  input_series:
  - {series: 'volume_manager_overdue_since_timestamp_seconds{operation="keyrotation", namespace="shop", persistentvolumeclaim="data"}', values: 60x70}
  - {series: 'volume_manager_overdue_since_timestamp_seconds{operation="reclaimspace", namespace="shop", persistentvolumeclaim="logs"}', values: 60x70}
  alert_rule_test:
  - {alertname: VolumeKeyRotationOverdue, eval_time: 50m}
  - alertname: VolumeKeyRotationOverdue
    eval_time: 65m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop, persistentvolumeclaim: data}
      exp_annotations:
        summary: The key of shop/data is over an hour late for its rotation.
        action: Run `volume-controller-manager explain pvc NAME -n NAMESPACE` to see its last Jobs, and whether it is suspended.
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
        action: Run `kubectl get events -A --field-selector reason=JobFailed` for the providers' errors.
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
        summary: The manager may not list nodes.
        action: Grant that right, or switch off the controller that needs it. The log line "Missing right" has the namespace.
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
        summary: The manager of csi-addons writes the same CronJobs.
        action: Delete the Deployment of that manager, but never its CRDs.
