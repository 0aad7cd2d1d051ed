---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: volumepolicies.volume-manager.io
spec:
  group: volume-manager.io
  names:
    categories:
    - volume-manager
    kind: VolumePolicy
    listKind: VolumePolicyList
    plural: volumepolicies
    shortNames:
    - vpol
    singular: volumepolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.reclaimSpace.summary
      name: ReclaimSpace
      type: string
    - jsonPath: .status.keyRotation.summary
      name: KeyRotation
      type: string
    - jsonPath: .status.snapshot.summary
      name: Snapshot
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: VolumePolicy gives a set of volumes their schedules, and says
          when those may run.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec says which PVCs a policy is for, and what holds for
              each operation.
            properties:
              keyRotation:
                description: Operation is what a policy says of one operation.
                properties:
                  enabled:
                    description: If false, there are no scheduled runs.
                    type: boolean
                  maxAge:
                    description: A volume is overdue when its last success, or with
                      none its PV, is older than this.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at least 1s, in h, m and s, such
                        as 90m or 2160h
                      rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self)
                        >= duration('1s')
                  schedule:
                    description: Five cron fields, @hourly to @yearly, or @every DURATION.
                      It is in UTC unless it starts with CRON_TZ=Zone.
                    maxLength: 512
                    minLength: 1
                    type: string
                  suspend:
                    description: If true, nothing is started and nothing is deleted,
                      whatever other policies say. Running attempts finish.
                    type: boolean
                  timeout:
                    description: The timeout of a Job that sets none itself, or how
                      long a snapshot may take to become ready. At most 24h.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be at most 24h
                      rule: '!self.matches(''^([0-9]+([.][0-9]+)?[hms])+$'') || duration(self)
                        <= duration(''24h'')'
                    - message: must be a duration of at least 1s, in h, m and s, such
                        as 90m or 2160h
                      rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self)
                        >= duration('1s')
                  window:
                    description: Scheduled runs and their retries start only inside
                      this window.
                    properties:
                      duration:
                        description: How long it stays open.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration of at least 1s, in h, m and
                            s, such as 90m or 2160h
                          rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self)
                            >= duration('1s')
                      schedule:
                        description: 'When it opens: five cron fields, or @hourly
                          to @yearly.'
                        maxLength: 256
                        minLength: 1
                        type: string
                      timeZone:
                        description: The time zone of the schedule, such as Europe/Berlin.
                          The default is UTC.
                        maxLength: 64
                        type: string
                    required:
                    - duration
                    - schedule
                    type: object
                type: object
              match:
                description: The PVCs that the policy is for. Every field that is
                  set must match. If empty, it matches every bound CSI PVC.
                properties:
                  drivers:
                    description: The volume's CSI driver must be one of these.
                    items:
                      maxLength: 253
                      type: string
                    maxItems: 256
                    type: array
                  namespaceSelector:
                    description: Selects by the labels of the PVC's Namespace.
                    properties:
                      matchExpressions:
                        items:
                          description: Requirement is one expression of a label selector.
                          properties:
                            key:
                              maxLength: 317
                              type: string
                            operator:
                              description: A label selector operator is the set of
                                operators that can be used in a selector requirement.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              maxItems: 1000
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and Exists and DoesNotExist
                              take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                              && size(self.values) > 0)
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        maxProperties: 64
                        type: object
                    type: object
                  pvcSelector:
                    description: Selects by the PVC's own labels, which its owner
                      can change.
                    properties:
                      matchExpressions:
                        items:
                          description: Requirement is one expression of a label selector.
                          properties:
                            key:
                              maxLength: 317
                              type: string
                            operator:
                              description: A label selector operator is the set of
                                operators that can be used in a selector requirement.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              maxItems: 1000
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and Exists and DoesNotExist
                              take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                              && size(self.values) > 0)
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        maxProperties: 64
                        type: object
                    type: object
                  storageClasses:
                    description: The PVC's StorageClass must be one of these.
                    items:
                      maxLength: 253
                      type: string
                    maxItems: 256
                    type: array
                type: object
              mode:
                default: Default
                description: An Enforce policy's schedule overrides annotations. A
                  Default policy's applies where no annotation does.
                enum:
                - Default
                - Enforce
                type: string
              priority:
                default: 0
                description: Among policies of one mode, the highest priority wins,
                  and then the name that sorts first.
                format: int32
                type: integer
              reclaimSpace:
                description: Operation is what a policy says of one operation.
                properties:
                  enabled:
                    description: If false, there are no scheduled runs.
                    type: boolean
                  maxAge:
                    description: A volume is overdue when its last success, or with
                      none its PV, is older than this.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at least 1s, in h, m and s, such
                        as 90m or 2160h
                      rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self)
                        >= duration('1s')
                  schedule:
                    description: Five cron fields, @hourly to @yearly, or @every DURATION.
                      It is in UTC unless it starts with CRON_TZ=Zone.
                    maxLength: 512
                    minLength: 1
                    type: string
                  suspend:
                    description: If true, nothing is started and nothing is deleted,
                      whatever other policies say. Running attempts finish.
                    type: boolean
                  timeout:
                    description: The timeout of a Job that sets none itself, or how
                      long a snapshot may take to become ready. At most 24h.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be at most 24h
                      rule: '!self.matches(''^([0-9]+([.][0-9]+)?[hms])+$'') || duration(self)
                        <= duration(''24h'')'
                    - message: must be a duration of at least 1s, in h, m and s, such
                        as 90m or 2160h
                      rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self)
                        >= duration('1s')
                  window:
                    description: Scheduled runs and their retries start only inside
                      this window.
                    properties:
                      duration:
                        description: How long it stays open.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration of at least 1s, in h, m and
                            s, such as 90m or 2160h
                          rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self)
                            >= duration('1s')
                      schedule:
                        description: 'When it opens: five cron fields, or @hourly
                          to @yearly.'
                        maxLength: 256
                        minLength: 1
                        type: string
                      timeZone:
                        description: The time zone of the schedule, such as Europe/Berlin.
                          The default is UTC.
                        maxLength: 64
                        type: string
                    required:
                    - duration
                    - schedule
                    type: object
                type: object
              snapshot:
                description: It has an effect only if the snapshot controller is enabled.
                properties:
                  enabled:
                    description: If false, there are no scheduled runs.
                    type: boolean
                  keep:
                    description: Which ready snapshots of each PVC are kept. The others
                      are deleted.
                    properties:
                      daily:
                        format: int32
                        minimum: 0
                        type: integer
                      hourly:
                        format: int32
                        minimum: 0
                        type: integer
                      last:
                        format: int32
                        minimum: 0
                        type: integer
                      monthly:
                        format: int32
                        minimum: 0
                        type: integer
                      weekly:
                        format: int32
                        minimum: 0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: must keep at least 1 snapshot, and at most 500 in all
                      rule: '[(has(self.last) ? self.last : 0) + (has(self.hourly)
                        ? self.hourly : 0) + (has(self.daily) ? self.daily : 0) +
                        (has(self.weekly) ? self.weekly : 0) + (has(self.monthly)
                        ? self.monthly : 0)].all(total, total >= 1 && total <= 500)'
                  maxAge:
                    description: A volume is overdue when its last success, or with
                      none its PV, is older than this.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at least 1s, in h, m and s, such
                        as 90m or 2160h
                      rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self)
                        >= duration('1s')
                  schedule:
                    description: Five cron fields, @hourly to @yearly, or @every DURATION.
                      It is in UTC unless it starts with CRON_TZ=Zone.
                    maxLength: 512
                    minLength: 1
                    type: string
                  suspend:
                    description: If true, nothing is started and nothing is deleted,
                      whatever other policies say. Running attempts finish.
                    type: boolean
                  timeout:
                    description: The timeout of a Job that sets none itself, or how
                      long a snapshot may take to become ready. At most 24h.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be at most 24h
                      rule: '!self.matches(''^([0-9]+([.][0-9]+)?[hms])+$'') || duration(self)
                        <= duration(''24h'')'
                    - message: must be a duration of at least 1s, in h, m and s, such
                        as 90m or 2160h
                      rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self)
                        >= duration('1s')
                  volumeSnapshotClassName:
                    description: The default is the driver's default VolumeSnapshotClass.
                    maxLength: 253
                    type: string
                  window:
                    description: Scheduled runs and their retries start only inside
                      this window.
                    properties:
                      duration:
                        description: How long it stays open.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration of at least 1s, in h, m and
                            s, such as 90m or 2160h
                          rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self)
                            >= duration('1s')
                      schedule:
                        description: 'When it opens: five cron fields, or @hourly
                          to @yearly.'
                        maxLength: 256
                        minLength: 1
                        type: string
                      timeZone:
                        description: The time zone of the schedule, such as Europe/Berlin.
                          The default is UTC.
                        maxLength: 64
                        type: string
                    required:
                    - duration
                    - schedule
                    type: object
                type: object
            type: object
          status:
            description: Status says whether a policy is valid, and how the PVCs that
              it matches stand.
            properties:
              conditions:
                description: Ready is false if a field is invalid. FullyEnforced is
                  false if another program runs the Jobs.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              keyRotation:
                description: Counts are those of one operation.
                properties:
                  matched:
                    description: The bound CSI PVCs that the policy matches, whichever
                      source wins for them.
                    format: int32
                    type: integer
                  overdue:
                    description: Those of them that are overdue.
                    format: int32
                    type: integer
                  summary:
                    description: The counts in words, for kubectl get.
                    type: string
                  unsupported:
                    description: Those of them on which the operation cannot run.
                    format: int32
                    type: integer
                required:
                - matched
                - overdue
                - summary
                - unsupported
                type: object
              observedGeneration:
                format: int64
                type: integer
              reclaimSpace:
                description: Counts are those of one operation.
                properties:
                  matched:
                    description: The bound CSI PVCs that the policy matches, whichever
                      source wins for them.
                    format: int32
                    type: integer
                  overdue:
                    description: Those of them that are overdue.
                    format: int32
                    type: integer
                  summary:
                    description: The counts in words, for kubectl get.
                    type: string
                  unsupported:
                    description: Those of them on which the operation cannot run.
                    format: int32
                    type: integer
                required:
                - matched
                - overdue
                - summary
                - unsupported
                type: object
              snapshot:
                description: Counts are those of one operation.
                properties:
                  matched:
                    description: The bound CSI PVCs that the policy matches, whichever
                      source wins for them.
                    format: int32
                    type: integer
                  overdue:
                    description: Those of them that are overdue.
                    format: int32
                    type: integer
                  summary:
                    description: The counts in words, for kubectl get.
                    type: string
                  unsupported:
                    description: Those of them on which the operation cannot run.
                    format: int32
                    type: integer
                required:
                - matched
                - overdue
                - summary
                - unsupported
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
