{{- /* Takes the chart's root, the end of the name, and the spec as YAML. */ -}}
{{- define "ration.policy" }}
{{- $metadata := omit (include "ration.metadata" (list (index . 0) (index . 1)) | fromYaml) "namespace" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ toJson $metadata }}
spec:
  failurePolicy: Fail
  {{- index . 2 | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{ toJson $metadata }}
spec: {policyName: {{ $metadata.name }}, validationActions: [Deny]}
{{- end }}

{{- /* Takes a path in the object and a list of keys. In CEL: nothing else there has changed. */}}
{{- define "ration.sameBut" -}}
{{- $new := printf "dyn(object).%s" (index . 0) }}
{{- $old := printf "dyn(oldObject).%s" (index . 0) }}
{{- $but := index . 1 -}}
{{ $new }}.all(k, k in {{ $but }} || k in {{ $old }} && {{ $new }}[k] == {{ $old }}[k]) && {{ $old }}.all(k, k in {{ $but }} || k in {{ $new }})
{{- end }}

{{- /* The API server puts the node into the token of a pod. */}}
{{- define "ration.fromAgent" -}}
matchConditions:
  - name: agent
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "ration.name" . }}-agent'
variables:
  - name: own
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
{{- end }}

{{- define "ration.nodePolicy" -}}
{{- $taint := .Values.agent.startupTaint | default "" -}}
matchConstraints:
  resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}]
{{ include "ration.fromAgent" . }}
validations:
  - message: Ration's agent may change only its own node
    expression: object.metadata.name in variables.own
  {{- range list
    (list "metadata" "['managedFields']")
    (list "spec" "['taints']")
    (list "status" "['capacity', 'allocatable']")
    (list "status.capacity" "['ration.dev/token']")
    (list "status.allocatable" "['ration.dev/token', 'ration.dev/gpu-slot']") }}
  - message: Ration's agent may change only Ration's keys
    expression: {{ include "ration.sameBut" . | toJson }}
  {{- end }}
  - message: Ration's agent may take off only its startup taint
    expression: >-
      (has(oldObject.spec.taints) ? oldObject.spec.taints : []).filter(it, it.key != '{{ $taint }}') ==
      (has(object.spec.taints) ? object.spec.taints : []) || object.spec == oldObject.spec
{{- end }}

{{- define "ration.slicePolicy" -}}
matchConstraints:
  resourceRules: [{apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [resourceslices]}]
{{ include "ration.fromAgent" . }}
validations:
  - message: Ration's agent may write only its own node's slices of gpu.ration.dev
    expression: >-
      [dyn(object), dyn(oldObject)].all(it, it == null ||
      it.spec.driver == 'gpu.ration.dev' && it.spec.?nodeName.orValue('') in variables.own)
{{- end }}

{{- /* Kubelet does not tell a driver of a second pod. The scheduler leaves that one Pending until the first has ended. */}}
{{- define "ration.claimPolicy" -}}
matchConstraints:
  resourceRules: [{apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [resourceclaims/status]}]
validations:
  - message: a claim of gpu.ration.dev serves one pod at a time, so use a ResourceClaimTemplate
    expression: >-
      size(object.?status.?reservedFor.orValue([])) < 2 ||
      !object.?status.?allocation.?devices.?results.orValue([]).exists(it, it.driver == 'gpu.ration.dev')
{{- end }}

{{- if not .Values.observe.enabled }}
{{- include "ration.policy" (list . "nodes" (include "ration.nodePolicy" .)) }}
{{- include "ration.policy" (list . "slices" (include "ration.slicePolicy" .)) }}
{{- include "ration.policy" (list . "claims" (include "ration.claimPolicy" .)) }}
{{- end }}
