# Generated from deploy/chart by `make generate`.
---
# Source: volume-controller-manager/templates/disruption-budget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: volume-controller-manager
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: volume-controller-manager
      app.kubernetes.io/instance: "volume-controller-manager"
---
# Source: volume-controller-manager/templates/csi-addons.yaml
# The sidecars receive tokens for this account. Never grant it any permission.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: volume-controller-manager-sidecar-client
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
automountServiceAccountToken: false
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "volume-controller-manager"
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
---
# Source: volume-controller-manager/templates/webhook.yaml
# The manager fills this in. The chart creates it because RBAC cannot restrict `create` to one Secret name.
apiVersion: v1
kind: Secret
metadata:
  name: volume-controller-manager-webhook
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
---
# Source: volume-controller-manager/templates/deployment.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: volume-controller-manager
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
data:
  config.yaml: |
    apiVersion: config.volume-manager.io/v1alpha1
    kind: VolumeControllerManagerConfiguration
    providers:
    - config:
        endpoint: EC2_URL
        regions:
        - us-west-2
      name: aws
    - config:
        namespaces:
        - storage
        serviceAccount: volume-controller-manager-sidecar-client
      name: csi-addons
    - config:
        endpoint: GCE_URL
        project: shop-beta
        region: europe-west1
      name: gce
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volume-controller-manager
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
rules:
- {apiGroups: [""], resources: [events], verbs: [get, create, patch]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volume-controller-manager-pv-label
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
rules:
- {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volume-controller-manager-pv-tag
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
rules:
- {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, namespaces], verbs: [list, watch]}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volume-controller-manager-schedule
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
rules:
- {apiGroups: [volume-manager.io], resources: [volumepolicies], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, namespaces], verbs: [list, watch]}
- {apiGroups: [volume-manager.io], resources: [volumepolicies/status], verbs: [patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacecronjobs, encryptionkeyrotationcronjobs], verbs: [list, watch, create, patch, delete]}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volume-controller-manager-cronjob
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
rules:
- {apiGroups: [volume-manager.io], resources: [volumepolicies], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, namespaces], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacecronjobs, encryptionkeyrotationcronjobs], verbs: [get, list, watch]}
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacecronjobs/status, encryptionkeyrotationcronjobs/status], verbs: [patch]}
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacejobs, encryptionkeyrotationjobs], verbs: [list, watch, create, delete]}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volume-controller-manager-job
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
rules:
- {apiGroups: [volume-manager.io], resources: [volumepolicies], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, namespaces], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacecronjobs, encryptionkeyrotationcronjobs, reclaimspacejobs, encryptionkeyrotationjobs], verbs: [list, watch]}
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacejobs/status, encryptionkeyrotationjobs/status], verbs: [patch]}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volume-controller-manager-snapshot
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
rules:
- {apiGroups: [volume-manager.io], resources: [volumepolicies], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, namespaces], verbs: [list, watch]}
- {apiGroups: [volume-manager.io], resources: [volumepolicies/status], verbs: [patch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [list, watch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [list, watch, create, delete]}
---
# Source: volume-controller-manager/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volume-controller-manager-view
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- {apiGroups: [csiaddons.openshift.io], resources: [csiaddonsnodes], verbs: [get, list, watch]}
- {apiGroups: [csiaddons.openshift.io], resources: [encryptionkeyrotationcronjobs], verbs: [get, list, watch]}
- {apiGroups: [csiaddons.openshift.io], resources: [encryptionkeyrotationjobs], verbs: [get, list, watch]}
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacecronjobs], verbs: [get, list, watch]}
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacejobs], verbs: [get, list, watch]}
- {apiGroups: [volume-manager.io], resources: [volumepolicies], verbs: [get, list, watch]}
---
# Source: volume-controller-manager/templates/webhook.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volume-controller-manager-webhook
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
rules:
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [volume-controller-manager], verbs: [list, watch, patch]}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: volume-controller-manager
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: volume-controller-manager}
subjects:
- {kind: ServiceAccount, name: "volume-controller-manager", namespace: "volume-manager"}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: volume-controller-manager-pv-label
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: volume-controller-manager-pv-label}
subjects:
- {kind: ServiceAccount, name: "volume-controller-manager", namespace: "volume-manager"}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: volume-controller-manager-pv-tag
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: volume-controller-manager-pv-tag}
subjects:
- {kind: ServiceAccount, name: "volume-controller-manager", namespace: "volume-manager"}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: volume-controller-manager-schedule
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: volume-controller-manager-schedule}
subjects:
- {kind: ServiceAccount, name: "volume-controller-manager", namespace: "volume-manager"}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: volume-controller-manager-cronjob
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: volume-controller-manager-cronjob}
subjects:
- {kind: ServiceAccount, name: "volume-controller-manager", namespace: "volume-manager"}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: volume-controller-manager-job
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: volume-controller-manager-job}
subjects:
- {kind: ServiceAccount, name: "volume-controller-manager", namespace: "volume-manager"}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: volume-controller-manager-snapshot
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: volume-controller-manager-snapshot}
subjects:
- {kind: ServiceAccount, name: "volume-controller-manager", namespace: "volume-manager"}
---
# Source: volume-controller-manager/templates/webhook.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: volume-controller-manager-webhook
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: volume-controller-manager-webhook}
subjects:
- {kind: ServiceAccount, name: "volume-controller-manager", namespace: "volume-manager"}
---
# Source: volume-controller-manager/templates/csi-addons.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: volume-controller-manager-sidecar-token
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
rules:
- {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [volume-controller-manager-sidecar-client], verbs: [create]}
---
# Source: volume-controller-manager/templates/csi-addons.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: volume-controller-manager-sidecars
  namespace: "storage"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
rules:
- {apiGroups: [csiaddons.openshift.io], resources: [csiaddonsnodes], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: volume-controller-manager-lease
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [volume-controller-manager], verbs: [get, update]}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: volume-controller-manager-settings
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
rules:
- {apiGroups: [""], resources: [configmaps], resourceNames: ["csi-addons-config"], verbs: [list, watch]}
---
# Source: volume-controller-manager/templates/webhook.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: volume-controller-manager-webhook
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
rules:
- {apiGroups: [""], resources: [secrets], resourceNames: [volume-controller-manager-webhook], verbs: [list, watch, patch]}
---
# Source: volume-controller-manager/templates/csi-addons.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: volume-controller-manager-sidecar-token
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: volume-controller-manager-sidecar-token}
subjects:
- {kind: ServiceAccount, name: "volume-controller-manager", namespace: "volume-manager"}
---
# Source: volume-controller-manager/templates/csi-addons.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: volume-controller-manager-sidecars
  namespace: "storage"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: volume-controller-manager-sidecars}
subjects:
- {kind: ServiceAccount, name: "volume-controller-manager", namespace: "volume-manager"}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: volume-controller-manager-lease
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: volume-controller-manager-lease}
subjects:
- {kind: ServiceAccount, name: "volume-controller-manager", namespace: "volume-manager"}
---
# Source: volume-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: volume-controller-manager-settings
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: volume-controller-manager-settings}
subjects:
- {kind: ServiceAccount, name: "volume-controller-manager", namespace: "volume-manager"}
---
# Source: volume-controller-manager/templates/webhook.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: volume-controller-manager-webhook
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: volume-controller-manager-webhook}
subjects:
- {kind: ServiceAccount, name: "volume-controller-manager", namespace: "volume-manager"}
---
# Source: volume-controller-manager/templates/deployment.yaml
apiVersion: v1
kind: Service
metadata:
  name: volume-controller-manager
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
spec:
  selector:
    app.kubernetes.io/name: volume-controller-manager
    app.kubernetes.io/instance: "volume-controller-manager"
  ports:
  - {name: https, port: 10270, targetPort: https}
  - {name: webhook, port: 443, targetPort: webhook}
---
# Source: volume-controller-manager/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: volume-controller-manager
  namespace: "volume-manager"
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: volume-controller-manager
      app.kubernetes.io/instance: "volume-controller-manager"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: volume-controller-manager
        app.kubernetes.io/name: volume-controller-manager
      annotations:
        checksum/config: 35a93470ad04e2dc7fa78d5bd3e6d131f91059198dc315fe4b712ddb2976a345
    spec:
      serviceAccountName: "volume-controller-manager"
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        runAsGroup: 65532
        runAsUser: 65532
      topologySpreadConstraints:
      - {"labelSelector":{"matchLabels":{"app.kubernetes.io/instance":"volume-controller-manager","app.kubernetes.io/name":"volume-controller-manager"}},"maxSkew":1,"topologyKey":"kubernetes.io/hostname","whenUnsatisfiable":"ScheduleAnyway"}
      nodeSelector: {"kubernetes.io/os":"linux"}
      initContainers:
      - name: provider-aws
        image: "volume-provider-aws:v0.1.0"
        imagePullPolicy: IfNotPresent
        args: [install, /plugins]
        resources: {"limits":{"memory":"768Mi"},"requests":{"cpu":"50m","memory":"192Mi"}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: plugins, mountPath: /plugins}
      - name: provider-csi-addons
        image: "volume-provider-csi-addons:v0.1.0"
        imagePullPolicy: IfNotPresent
        args: [install, /plugins]
        resources: {"limits":{"memory":"768Mi"},"requests":{"cpu":"50m","memory":"192Mi"}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: plugins, mountPath: /plugins}
      - name: provider-gce
        image: "volume-provider-gce:v0.1.0"
        imagePullPolicy: IfNotPresent
        args: [install, /plugins]
        resources: {"limits":{"memory":"768Mi"},"requests":{"cpu":"50m","memory":"192Mi"}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: plugins, mountPath: /plugins}
      containers:
      - name: manager
        image: "volume-controller-manager:v0.1.0"
        imagePullPolicy: IfNotPresent
        args:
        - --config=/config/config.yaml
        - --plugin-dir=/plugins
        - --controllers=cronjob,gc,job,pv-label,pv-tag,schedule,snapshot
        - --manager-namespace=$(POD_NAMESPACE)
        - --leader-elect-resource-name=volume-controller-manager
        # Scrapers use a token, so the manager does not need permission to read the client CAs in kube-system.
        - --authentication-skip-lookup
        - --webhook-port=9443
        - --webhook-name=volume-controller-manager
        env: [{"name":"POD_NAMESPACE","valueFrom":{"fieldRef":{"fieldPath":"metadata.namespace"}}}]
        ports:
        - {name: https, containerPort: 10270}
        - {name: webhook, containerPort: 9443}
        startupProbe:
          httpGet: {path: /livez, port: https, scheme: HTTPS}
          periodSeconds: 2
          failureThreshold: 45
        livenessProbe:
          httpGet: {path: /livez, port: https, scheme: HTTPS}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: https, scheme: HTTPS}
          periodSeconds: 5
          timeoutSeconds: 5
        # Give the Service time to stop routing requests here before the webhook shuts down.
        lifecycle:
          preStop:
            sleep: {seconds: 5}
        terminationMessagePolicy: FallbackToLogsOnError
        resources: {"limits":{"memory":"768Mi"},"requests":{"cpu":"50m","memory":"192Mi"}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: config, mountPath: /config, readOnly: true}
        - {name: plugins, mountPath: /plugins, readOnly: true}
        - {name: tmp, mountPath: /tmp}
      volumes:
      - {name: config, configMap: {name: volume-controller-manager}}
      - {name: plugins, emptyDir: {}}
      - {name: tmp, emptyDir: {}}
---
# Source: volume-controller-manager/templates/webhook.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: volume-controller-manager
  labels:
    app.kubernetes.io/instance: volume-controller-manager
    app.kubernetes.io/name: volume-controller-manager
webhooks:
- name: pv-label.volume-manager.io
  clientConfig:
    service: {namespace: "volume-manager", name: volume-controller-manager, path: /mutate-persistentvolume}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [persistentvolumes]}
  admissionReviewVersions: [v1]
  sideEffects: None
  # Never reject a PV because it could not be labelled. The controller labels it later.
  failurePolicy: Ignore
  timeoutSeconds: 5
