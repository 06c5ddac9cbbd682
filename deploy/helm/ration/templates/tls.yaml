{{- /*
A hook makes the certificates in the cluster, so no rendering has anything random. Where Helm can see that
they are there, it keeps them as they are and spares the hook. Each group has an authority of its own.
*/ -}}
{{- $prefix := include "ration.name" . }}
{{- $groups := list }}
{{- $ca := "" }}
{{- if or .Values.collector.enabled .Values.agent.metrics.enabled }}
{{- if .Values.collector.tlsSecret }}
{{- $ca = required "collector.tlsSecret needs collector.caBundle" .Values.collector.caBundle }}
{{- if .Values.agent.metrics.enabled }}
{{- $_ := required "with collector.tlsSecret, the agent's metrics need agent.metrics.tlsSecret" .Values.agent.metrics.tlsSecret }}
{{- end }}
{{- else }}
{{- $groups = append $groups "collector,agent" }}
{{- end }}
{{- end }}
{{- if and (include "ration.decides" (list . "placement")) (not .Values.placement.tlsSecret) }}
{{- $groups = append $groups "scheduler" }}
{{- end }}
{{- if include "ration.converts" . }}
{{- $groups = append $groups "webhook" }}
{{- end }}

{{- $missing := list }}
{{- $names := list }}
{{- /* One that is no longer used stays in the release too, or Helm 3 could not roll back to when it was. */}}
{{- range $group := list "collector,agent" "scheduler" "webhook" }}
{{- $found := dict }}
{{- range splitList "," $group }}
{{- $secret := lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s-tls" $prefix .) }}
{{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $secret) $.Release.Name }}
{{- $_ := set $found . $secret.data }}
{{- end }}
{{- $names = append $names (printf "%s-%s-tls" $prefix .) }}
{{- end }}
{{- if lt (len $found) (splitList "," $group | len) }}
{{- if has $group $groups }}{{ $missing = append $missing $group }}{{ end }}
{{- else }}
{{- with $found.collector }}{{ $ca = $ca | default (index . "ca.crt" | b64dec) }}{{ end }}
{{- range $owner, $data := $found }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata: {{- include "ration.metadata" (list $ (printf "%s-tls" $owner)) | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
data: {{ toJson $data }}
{{- end }}
{{- end }}
{{- end }}

{{- with $ca }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "ration.metadata" (list $ "ca") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
data:
  ca.crt: {{ toJson . }}
{{- end }}

{{- if $missing }}
{{- $write := list "get" "create" "patch" }}
{{- $webhook := dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "mutatingwebhookconfigurations")
  "resourceNames" (list (printf "%s-webhook" $prefix)) "verbs" (list "patch") }}
{{- include "ration.hook" (dict "root" . "name" "certificates" "where" (ternary .Values.collector .Values.agent .Values.collector.enabled)
  "when" (print "pre-install,pre-upgrade" (ternary ",post-install,post-upgrade,post-rollback" "" (has "webhook" $missing)))
  "namespace" (list
    (dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" $names "verbs" $write)
    (dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list (printf "%s-ca" $prefix)) "verbs" $write))
  "cluster" (ternary (list $webhook) list (has "webhook" $missing))
  "command" (concat (list "ration" "__certificates" .Release.Name $prefix) $missing)) }}
{{- end }}
