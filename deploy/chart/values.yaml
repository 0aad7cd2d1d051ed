image:
  # Put in front of every repository that is not set in full, such as example.com/storage.
  prefix: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# Each controller brings only its own rights.
controllers:
  pv-label: true
  schedule: true
  cronjob: true
  job: true
  gc: true

# A provider is an init container that runs `install /plugins`. Add a vendor's like this:
#   acme:
#     enabled: true
#     image: example.com/volume-provider-acme:v1.2.0
#     config: {pool: fast}
# Each may also have sha256, env, and clusterRules (RBAC rules, for one that needs the cluster).
providers:
  aws:
    enabled: false
    config: {}
  gce:
    enabled: false
    config: {}
  csi-addons:
    enabled: false
    config:
      # The drivers' namespaces, which must exist. The default is the release's.
      namespaces: []
    # Admits the manager to the sidecars in each of those namespaces. It selects every Pod there, so switch it on only where
    # another policy isolates them already, or narrow podSelector.
    networkPolicy:
      enabled: false
      podSelector: {}
      ports: [9070, 9071, 9080]

# More keys of the configuration file (docs/configuration.md), such as `pvLabel: {nodeAffinity: never}`.
config: {}

# NAMESPACE/NAME of an existing ConfigMap with the settings of csi-addons. The default is csi-addons-config in the release's
# namespace, which is yours to create.
scheduleConfigMap: ""

gc:
  # The scopes, or ["*"]. The default is the release's namespace.
  namespaces: []
  # The collector's rights in each scope. It collects what it may list and delete, and needs get on the owners:
  #   - {apiGroups: [""], resources: [configmaps, services], verbs: [get, list, watch, delete]}
  rules: []
  allowKinds: []

webhook:
  # It runs only together with pv-label.
  enabled: true
  certManager:
    # Without this, the manager makes and renews its own certificates.
    enabled: false
    # The default is a self-signed Issuer of the release's own.
    issuerRef: {}

serviceAccount:
  # For IRSA: eks.amazonaws.com/role-arn. For GKE Workload Identity: iam.gke.io/gcp-service-account.
  annotations: {}

monitoring:
  # These two need the CRDs of the Prometheus operator.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  labels: {}
  # Prometheus' ServiceAccount, as NAMESPACE/NAME, to let it read /metrics.
  scraper: ""

# For the manager and its providers together. docs/performance.md has the measurements.
resources:
  requests: {cpu: 50m, memory: 192Mi}
  limits: {memory: 768Mi}

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# Set these two to null on OpenShift, which chooses them itself.
runAsUser: 65532
runAsGroup: 65532
