# README.md lists every value.

# Set these two at the first install only. They change the Deployment's selector and the names of all objects.
nameOverride: ""
fullnameOverride: ""
# Labels for the Pods, and for every object except the CRDs.
commonLabels: {}

image:
  # A registry and path, such as example.com/storage. It is prepended to every image that is not given in full.
  prefix: ""
  # The default is the chart's appVersion.
  tag: ""
  # These two apply to the manager's image only. The repository is given in full.
  repository: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
# The verbosity of the log (--v).
logLevel: 0

crds:
  # Creates the CRDs that the cluster lacks. Existing ones are left alone, and none is ever deleted.
  enabled: true
  # Includes the CRDs of the group csiaddons.openshift.io. Where csi-addons installed them, set this to false under
  # Argo CD or `helm template`, which cannot see that they exist.
  csiAddons: true

csiAddons:
  # Runs beside the csi-addons manager, which then runs the Jobs (docs/csi-addons.md).
  coexist: false
  # The csi-addons manager's ServiceAccount.
  serviceAccount:
    namespace: csi-addons-system
    name: csi-addons-controller-manager

# The chart grants only the permissions that the enabled controllers need.
controllers:
  pv-label: true
  # Set config.pvTag too, and give the providers the cloud's permission to change tags.
  pv-tag: false
  schedule: true
  cronjob: true
  job: true
  gc: true
  # It needs the CRDs and the snapshot controller of kubernetes-csi/external-snapshotter.
  snapshot: false

# Each enabled provider gets an init container that runs `install /plugins`. Add a vendor's provider like this:
#   acme:
#     enabled: true
#     image: example.com/volume-provider-acme:v1.2.0
#     config: {pool: fast}
# The image is a full reference, or any of {repository, tag, digest}.
# A provider may also set sha256, env, and clusterRules (RBAC rules, if it needs access to the Kubernetes API).
providers:
  aws:
    enabled: false
    config: {}
  gce:
    enabled: false
    config: {}
  # It needs config.subscription, or a config.configFile in one of extraVolumes (docs/azure-and-openstack.md).
  azure:
    enabled: false
    config: {}
  # It needs a config.configFile or a config.cloudsFile in one of extraVolumes, or the OS_ variables.
  openstack:
    enabled: false
    config: {}
  csi-addons:
    enabled: false
    config:
      # The namespaces of the CSI drivers, which must exist. The default is the release's namespace.
      namespaces: []
    # Lets the manager connect to the sidecars in those namespaces. By default the policy selects, and so isolates,
    # every Pod there. Enable it only if another policy already isolates those Pods, or narrow podSelector.
    networkPolicy:
      enabled: false
      podSelector: {}
      ports: [9070, 9071, 9080]

# More keys of the configuration file (docs/configuration.md), such as `pvLabel: {nodeAffinity: never}`.
config: {}

# The contents of a settings ConfigMap that the chart creates (docs/schedules.md), such as
# `schedule-precedence: sc-first`. A change takes effect without a restart.
settings: {}
# Or the NAMESPACE/NAME of an existing one. With neither, the manager reads csi-addons-config in the release's namespace.
scheduleConfigMap: ""

gc:
  # The namespaces to collect in, or ["*"] for the whole cluster. The default is the release's namespace.
  namespaces: []
  # The collector's RBAC rules in each of those namespaces. It collects the types that it is permitted to list and
  # delete, and it needs get on the owners:
  #   - {apiGroups: [""], resources: [configmaps, services], verbs: [get, list, watch, delete]}
  rules: []
  # Protected kinds, such as Secret, that the collector may delete anyway (docs/garbage-collection.md).
  allowKinds: []

webhook:
  # The webhook runs only if the pv-label controller is enabled too.
  enabled: true
  # The control plane of a private GKE cluster can reach only 443 and 10250 by default.
  port: 9443
  certManager:
    # If this is false, the manager issues and renews its own certificates.
    enabled: false
    # The default is a self-signed Issuer that the chart creates.
    issuerRef: {}

# The port of /metrics and the probes.
securePort: 10270
# For a control plane that cannot reach Pod addresses. Both ports must be free on the nodes, so neither can be 10250.
hostNetwork: false
# The default is ClusterFirstWithHostNet with hostNetwork, and ClusterFirst otherwise.
dnsPolicy: ""
dnsConfig: {}

rbac:
  # Lets the built-in roles view, edit and admin read our custom resources.
  aggregateToView: true
  # Lets edit and admin create ReclaimSpaceJobs and EncryptionKeyRotationJobs.
  aggregateJobsToEdit: false
  # Lets edit and admin read and create VolumeSnapshots.
  aggregateSnapshotsToEdit: false

serviceAccount:
  create: true
  # The default is the name of the Deployment.
  name: ""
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
  # Makes the ServiceMonitor send the token in a Secret of the release's namespace, instead of Prometheus' own.
  # OpenShift's user workload monitoring needs this.
  tokenSecret:
    # Creates the Secret, for a ServiceAccount that can only read /metrics.
    create: false
    name: ""
    key: token

# For the manager and its providers together. docs/performance.md has the measurements.
resources:
  requests: {cpu: 50m, memory: 192Mi}
  limits: {memory: 768Mi}

podDisruptionBudget:
  enabled: true
  # Set at most one, to a number or a percentage. The default is maxUnavailable: 1.
  minAvailable: null
  maxUnavailable: null

# A constraint without a labelSelector gets that of the manager's Pods.
topologySpreadConstraints:
- {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
podLabels: {}
# The chart adds kubernetes.io/os: linux.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# Set these two to null on OpenShift, which assigns the IDs itself.
runAsUser: 65532
runAsGroup: 65532
