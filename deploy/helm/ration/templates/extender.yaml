{{- define "ration.schedulerSecret" -}}
{{ .Values.placement.tlsSecret | default (printf "%s-scheduler-tls" (include "ration.name" .)) }}
{{- end }}

{{- if include "ration.decides" (list . "placement") }}
apiVersion: v1
kind: Service
metadata: {{- include "ration.metadata" (list . "extender") | nindent 2 }}
spec:
  selector: {{- include "ration.collectorSelector" . | nindent 4 }}
  ports:
    - {name: extender, port: 7472}
{{- end }}
