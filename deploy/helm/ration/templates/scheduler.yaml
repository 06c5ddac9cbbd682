{{- define "ration.schedulerConfig" -}}
{{- $prefix := include "ration.name" . -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceNamespace: {{ .Release.Namespace | quote }}
  resourceName: {{ $prefix }}-scheduler
profiles:
  - schedulerName: {{ .Values.scheduler.name | quote }}
{{- if include "ration.decides" (list . "placement") }}
extenders:
  - urlPrefix: https://{{ $prefix }}-extender.{{ .Release.Namespace }}.svc:7472
    filterVerb: filter
    prioritizeVerb: prioritize
    weight: {{ .Values.scheduler.weight }}
    nodeCacheCapable: true
    ignorable: true
    httpTimeout: 1s
    managedResources:
      {{- if .Values.kuscaleManifests }}
      - name: kuscale.com/token
      {{- else }}
      - name: ration.dev/token
      - name: ration.dev/gpu-slot
      {{- end }}
    enableHTTPS: true
    tlsConfig:
      serverName: {{ $prefix }}-collector.{{ .Release.Namespace }}.svc
      caFile: /ca/ca.crt
      certFile: /tls/tls.crt
      keyFile: /tls/tls.key
{{- end }}
{{- end }}

{{- /* With placement off it still runs, since pods that name it would otherwise wait for ever. */}}
{{- if .Values.scheduler.enabled }}
{{- $name := printf "%s-scheduler" (include "ration.name" .) }}
{{- $places := include "ration.decides" (list . "placement") }}
{{- $selector := include "ration.agentSelector" . | replace "component: agent" "component: scheduler" }}
{{- $version := regexFind "v[0-9]+[.][0-9]+[.][0-9]+" .Capabilities.KubeVersion.Version }}
{{- include "ration.account" (dict "root" . "name" "scheduler" "namespace" (include "ration.leaseRules" $name | fromYamlArray)) }}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ omit (include "ration.metadata" (list $ .) | fromYaml) "namespace" | toJson }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "ration.metadata" (list . "scheduler") | nindent 2 }}
data:
  config.yaml: | {{- include "ration.schedulerConfig" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "ration.metadata" (list . "scheduler") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      annotations:
        checksum/config: {{ include "ration.schedulerConfig" . | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.collector.nodeSelector }}
      tolerations: {{ toJson .Values.collector.tolerations }}
      containers:
        - name: scheduler
          image: {{ .Values.scheduler.image | default (printf "registry.k8s.io/kube-scheduler:%s" $version) | quote }}
          # It listens on nothing, and exits by itself if it cannot renew its Lease.
          command: [kube-scheduler, --config=/config/config.yaml, --secure-port=0]
          securityContext: {{- include "ration.securityContext" 65532 | nindent 12 }}
          resources: {{ toJson .Values.scheduler.resources }}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            {{- if $places }}
            - {name: ca, mountPath: /ca, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        {{- if $places }}
        - {name: ca, configMap: {name: {{ include "ration.name" . }}-ca}}
        - {name: tls, secret: {secretName: {{ include "ration.schedulerSecret" . }}}}
        {{- end }}
{{- end }}
