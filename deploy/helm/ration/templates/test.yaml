{{- if not .Values.observe.enabled }}
apiVersion: v1
kind: Pod
metadata: {{- include "ration.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    ration.dev/borrow: "false"
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
  nodeSelector: {{ toJson .Values.agent.nodeSelector }}
  tolerations: {{ toJson .Values.agent.tolerations }}
  containers:
    - name: check
      {{- include "ration.image" . | nindent 6 }}
      command: [ration, __check]
      securityContext: {{- include "ration.securityContext" 65532 | nindent 8 }}
      resources:
        requests: {cpu: 200m, memory: 32Mi}
        limits: {{ dict (ternary "kuscale.com/token" "ration.dev/token" .Values.kuscaleManifests) (mulf 20 .Values.prices.cpu | ceil | int) | toJson }}
{{- end }}
