{{- define "vcm.rules.core" }}
- {apiGroups: [""], resources: [events], verbs: [get, create, patch]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}

{{- define "vcm.rules.lease" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "vcm.name" . }}], verbs: [get, update]}
{{- end }}

{{- define "vcm.rules.pv-label" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
{{- end }}

{{- define "vcm.rules.pv-tag" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, namespaces], verbs: [list, watch]}
{{- end }}

{{/* The policies, and what they select volumes by. */}}
{{- define "vcm.rules.policies" }}
- {apiGroups: [volume-manager.io], resources: [volumepolicies], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, namespaces], verbs: [list, watch]}
{{- end }}

{{- define "vcm.rules.schedule" }}
{{- include "vcm.rules.policies" . }}
- {apiGroups: [volume-manager.io], resources: [volumepolicies/status], verbs: [patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacecronjobs, encryptionkeyrotationcronjobs], verbs: [list, watch, create, patch, delete]}
{{- end }}

{{- define "vcm.rules.cronjob" }}
{{- include "vcm.rules.policies" . }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacecronjobs, encryptionkeyrotationcronjobs], verbs: [get, list, watch]}
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacecronjobs/status, encryptionkeyrotationcronjobs/status], verbs: [patch]}
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacejobs, encryptionkeyrotationjobs], verbs: [list, watch, create, delete]}
{{- end }}

{{- define "vcm.rules.job" }}
{{- include "vcm.rules.policies" . }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacecronjobs, encryptionkeyrotationcronjobs, reclaimspacejobs, encryptionkeyrotationjobs], verbs: [list, watch]}
- {apiGroups: [csiaddons.openshift.io], resources: [reclaimspacejobs/status, encryptionkeyrotationjobs/status], verbs: [patch]}
{{- end }}

{{- define "vcm.rules.snapshot" }}
{{- include "vcm.rules.policies" . }}
- {apiGroups: [volume-manager.io], resources: [volumepolicies/status], verbs: [patch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [list, watch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [list, watch, create, delete]}
{{- end }}

{{- $own := .Release.Namespace }}
{{- $controllers := include "vcm.controllers" . | splitList "," }}
{{- if dig "create" true .Values.serviceAccount -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "vcm.serviceAccount" . | quote }}
  namespace: {{ quote $own }}
  labels:
    {{- include "vcm.labels" (list .) | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- include "vcm.grant" (list . "" "" (include "vcm.rules.core" .)) }}
{{- include "vcm.grant" (list . "-lease" $own (include "vcm.rules.lease" .)) }}

{{- range $name := list "pv-label" "pv-tag" "schedule" "cronjob" "job" "snapshot" }}
{{- if has $name $controllers }}
{{- include "vcm.grant" (list $ (printf "-%s" $name) "" (include (printf "vcm.rules.%s" $name) $)) }}
{{- end }}
{{- end }}

{{- if or .Values.controllers.schedule .Values.controllers.cronjob .Values.controllers.snapshot (has "job" $controllers) }}
{{- $settings := include "vcm.settings" . | default (printf "%s/csi-addons-config" $own) | splitList "/" }}
{{- include "vcm.grant" (list . "-settings" (first $settings) (printf "- {apiGroups: [\"\"], resources: [configmaps], resourceNames: [%q], verbs: [list, watch]}" (last $settings))) }}
{{- end }}

{{- if and .Values.controllers.gc .Values.gc.rules }}
{{- range $namespace := .Values.gc.namespaces | default (list $own) | uniq }}
{{- include "vcm.grant" (list $ "-gc" (ternary "" $namespace (eq $namespace "*")) (toYaml $.Values.gc.rules)) }}
{{- end }}
{{- end }}

{{- range $name, $provider := include "vcm.providers" . | fromJson }}
{{- if $provider.clusterRules }}
{{- include "vcm.grant" (list $ (printf "-provider-%s" $name) "" (toYaml $provider.clusterRules)) }}
{{- end }}
{{- end }}
