{{- /* Writing CronJobs is never aggregated: it would let a user exempt a volume from its StorageClass's schedule. */}}
{{- $rbac := .Values.rbac | default dict }}
{{- if dig "aggregateToView" true $rbac }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "vcm.metadata" (list . "-view" "" (dict "rbac.authorization.k8s.io/aggregate-to-view" "true")) | nindent 2 }}
rules:
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- with ($.Files.Get $path | fromYaml).spec }}
- {apiGroups: [{{ .group }}], resources: [{{ .names.plural }}], verbs: [get, list, watch]}
{{- end }}
{{- end }}
{{- end }}

{{- if $rbac.aggregateJobsToEdit }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "vcm.metadata" (list . "-edit" "" (dict "rbac.authorization.k8s.io/aggregate-to-edit" "true")) | nindent 2 }}
rules:
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacejobs, encryptionkeyrotationjobs], verbs: [create]}
{{- end }}

{{- if $rbac.aggregateSnapshotsToEdit }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "vcm.metadata" (list . "-edit-snapshots" "" (dict "rbac.authorization.k8s.io/aggregate-to-edit" "true")) | nindent 2 }}
rules:
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch, create]}
{{- end }}
