---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: reclaimspacecronjobs.csiaddons.openshift.io
spec:
  group: csiaddons.openshift.io
  names:
    kind: ReclaimSpaceCronJob
    listKind: ReclaimSpaceCronJobList
    plural: reclaimspacecronjobs
    singular: reclaimspacecronjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.schedule
      name: Schedule
      type: string
    - jsonPath: .spec.suspend
      name: Suspend
      type: boolean
    - jsonPath: .status.active.name
      name: Active
      type: string
    - jsonPath: .status.lastScheduleTime
      name: LastSchedule
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: ReclaimSpaceCronJob frees a volume's unused space on a schedule.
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
            description: CronJobSpec says when Jobs are made, and what they hold.
            properties:
              concurrencyPolicy:
                default: Forbid
                description: With Forbid a due run waits for the unfinished one. With
                  Replace that one is deleted.
                enum:
                - Forbid
                - Replace
                type: string
              failedJobsHistoryLimit:
                default: 1
                description: How many Jobs that failed are kept.
                format: int32
                maximum: 60
                minimum: 0
                type: integer
              jobTemplate:
                description: What each Job holds.
                properties:
                  metadata:
                    description: TemplateMetadata is put on each Job. The CRDs of
                      csi-addons prune it.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: These are not filtered, and win over the CronJob's
                          own labels.
                        type: object
                    type: object
                  spec:
                    description: JobSpec names a volume, and how long to try.
                    properties:
                      backOffLimit:
                        default: 6
                        description: How often to try again after a failure. 0 means
                          the default.
                        format: int32
                        maximum: 60
                        minimum: 0
                        type: integer
                      retryDeadlineSeconds:
                        default: 600
                        description: How long after the first try the last may start.
                          0 means the default.
                        format: int64
                        maximum: 1800
                        minimum: 0
                        type: integer
                      target:
                        description: Target is the volume of a Job.
                        properties:
                          persistentVolumeClaim:
                            description: A claim in the Job's own namespace.
                            type: string
                            x-kubernetes-validations:
                            - message: the claim cannot be changed
                              rule: self == oldSelf
                        type: object
                      timeout:
                        description: The seconds that one try may take. The default
                          is 3 minutes, or for a reclaim the ConfigMap's reclaim-space-timeout.
                        format: int64
                        minimum: 60
                        type: integer
                    required:
                    - target
                    type: object
                required:
                - spec
                type: object
              schedule:
                description: Five cron fields, @hourly to @yearly, or @every DURATION.
                  It is in UTC, unless CRON_TZ=Zone comes first.
                minLength: 1
                type: string
              startingDeadlineSeconds:
                description: A run that cannot start within this time of being due
                  is left out.
                format: int64
                type: integer
              successfulJobsHistoryLimit:
                default: 3
                description: How many Jobs that succeeded are kept.
                format: int32
                maximum: 60
                minimum: 0
                type: integer
              suspend:
                description: Stops new Jobs. One that has started goes on.
                type: boolean
            required:
            - jobTemplate
            - schedule
            type: object
          status:
            description: CronJobStatus says what has run.
            properties:
              active:
                description: The unfinished Job, if there is one.
                properties:
                  apiVersion:
                    description: API version of the referent.
                    type: string
                  fieldPath:
                    description: |-
                      If referring to a piece of an object instead of an entire object, this string
                      should contain a valid JSON/Go field access statement, such as desiredState.manifest.containers[2].
                      For example, if the object reference is to a container within a pod, this would take on a value like:
                      "spec.containers{name}" (where "name" refers to the name of the container that triggered
                      the event) or if no container name is specified "spec.containers[2]" (container with
                      index 2 in this pod). This syntax is chosen only to have some well-defined way of
                      referencing a part of an object.
                    type: string
                  kind:
                    description: |-
                      Kind of the referent.
                      More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
                    type: string
                  name:
                    description: |-
                      Name of the referent.
                      More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names
                    type: string
                  namespace:
                    description: |-
                      Namespace of the referent.
                      More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/namespaces/
                    type: string
                  resourceVersion:
                    description: |-
                      Specific resourceVersion to which this reference is made, if any.
                      More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#concurrency-control-and-consistency
                    type: string
                  uid:
                    description: |-
                      UID of the referent.
                      More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#uids
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              lastScheduleTime:
                description: Every time of the schedule up to this one has had its
                  Job, or was passed over.
                format: date-time
                type: string
              lastSuccessfulTime:
                description: When the last Job that succeeded ended.
                format: date-time
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
