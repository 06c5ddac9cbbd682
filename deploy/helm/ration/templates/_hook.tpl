{{- /*
A hook's Job, with rights that exist only while it runs. Takes root, name, when, command, the rules for the
namespace and perhaps the cluster, and the values that say where it may run.
*/ -}}
{{- define "ration.hook" }}
{{- $root := .root }}
{{- $name := printf "%s-%s" (include "ration.name" $root) .name }}
{{- $metadata := list }}
{{- range $weight := list "0" "1" "2" }}
{{- $annotations := dict "helm.sh/hook" $.when "helm.sh/hook-weight" $weight "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $metadata = append $metadata (set (include "ration.metadata" (list $root $.name) | fromYaml) "annotations" $annotations) }}
{{- end }}
{{- include "ration.account" (set . "metadata" $metadata) }}
---
apiVersion: batch/v1
kind: Job
metadata: {{ last $metadata | toJson }}
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
      nodeSelector: {{ toJson .where.nodeSelector }}
      tolerations: {{ include "ration.tolerations" (list $root .where.tolerations) }}
      containers:
        - name: {{ .name }}
          {{- include "ration.image" $root | nindent 10 }}
          command: {{ toJson .command }}
          securityContext: {{- include "ration.securityContext" 65532 | nindent 12 }}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
{{- end }}
