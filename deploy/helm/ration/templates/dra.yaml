{{- if include "ration.sellsClaims" . }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.ration.dev
  labels: {{- include "ration.labels" . | nindent 4 }}
spec:
  selectors:
    - cel: {expression: device.driver == 'gpu.ration.dev'}
{{- end }}
