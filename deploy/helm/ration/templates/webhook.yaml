{{- if include "ration.converts" . }}
{{- $name := printf "%s-webhook" (include "ration.name" .) }}
apiVersion: v1
kind: Service
metadata: {{- include "ration.metadata" (list . "webhook") | nindent 2 }}
spec:
  selector: {{- include "ration.collectorSelector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{ omit (include "ration.metadata" (list . "webhook") | fromYaml) "namespace" | toJson }}
webhooks:
  - name: drop-in.ration.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # At worst a pod stays as it was written.
    failurePolicy: Ignore
    timeoutSeconds: 3
    namespaceSelector:
      matchLabels: {ration.dev/mode: steer}
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ quote .Release.Namespace }}]}]
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
    clientConfig:
      service: {namespace: {{ quote .Release.Namespace }}, name: {{ $name }}, path: /convert}
      {{- /* Otherwise the certificates' hook fills it in. */}}
      {{- with dig "data" "ca.crt" "" (lookup "v1" "Secret" .Release.Namespace (printf "%s-tls" $name)) }}
      caBundle: {{ . }}
      {{- end }}
{{- end }}
