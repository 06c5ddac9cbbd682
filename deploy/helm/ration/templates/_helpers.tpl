{{- define "ration.name" -}}
{{ ternary .Release.Name (printf "%s-ration" .Release.Name) (contains "ration" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "ration.agentSelector" -}}
app.kubernetes.io/name: ration
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/component: agent
{{- end }}

{{- define "ration.collectorSelector" -}}
{{ include "ration.agentSelector" . | replace "component: agent" "component: collector" }}
{{- end }}

{{/* Takes the chart's root and the end of the object's name. */}}
{{- define "ration.metadata" -}}
name: {{ include "ration.name" (index . 0) }}-{{ index . 1 }}
namespace: {{ quote (index . 0).Release.Namespace }}
labels: {{- include "ration.labels" (index . 0) | nindent 2 }}
{{- end }}

{{- define "ration.labels" -}}
app.kubernetes.io/name: ration
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "ration.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes the user to run as. */}}
{{- define "ration.securityContext" -}}
runAsUser: {{ . }}
runAsGroup: {{ . }}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{/* As JSON. Some nodes' /etc is read-only, so /etc/cdi is not mounted unasked. */}}
{{- define "ration.cdiDirs" -}}
{{- $usual := dict "auto" (list "/var/run/cdi") "cdi" (list "/etc/cdi" "/var/run/cdi") }}
{{- $isUsed := and (hasKey $usual .Values.gpuInjection) (not .Values.observe.enabled) }}
{{- ternary ((.Values.cdi).dirs | default (get $usual .Values.gpuInjection)) list $isUsed | toJson }}
{{- end }}

{{/* Each of these two is empty if it is off. */}}
{{- define "ration.sellsClaims" -}}
{{- if and (.Values.dra).enabled (not .Values.observe.enabled) }}
{{- if .Values.kuscaleManifests }}{{ fail "dra.enabled cannot go with kuscaleManifests" }}{{ end }}
{{- if (.Values.dropIn).gpus }}{{ fail "dropIn.gpus gives pods slots, which nodes do not sell with dra.enabled" }}{{ end -}}
yes
{{- end }}
{{- end }}

{{- define "ration.converts" -}}
{{- $isWanted := dig "dropIn" "enabled" true .Values.AsMap }}
{{- if and $isWanted .Values.collector.enabled (not .Values.observe.enabled) (not .Values.kuscaleManifests) }}yes{{ end }}
{{- end }}

{{- define "ration.config" -}}
interval = {{ toJson .Values.interval }}
state_dir = {{ toJson .Values.stateDir }}
observe = {{ .Values.observe.enabled }}

[node]
reserved_cores = {{ .Values.node.reservedCores }}
overcommit = {{ .Values.node.overcommit }}
gpu_slots = {{ int .Values.node.gpuSlots }}
gpu_packing = {{ quote .Values.node.gpuPacking }}

[prices]
cpu = {{ .Values.prices.cpu }}
gpu = {{ .Values.prices.gpu }}

[defaults]
policy = {{ toJson .Values.defaults.policy }}
bank = {{ toJson .Values.defaults.bank }}
cpu_floor = {{ .Values.defaults.cpuFloor }}
gpu_floor = {{ .Values.defaults.gpuFloor }}
borrow = {{ .Values.defaults.borrow | default false }}

[allow]
pause = {{ .Values.allow.pause }}
kuscale = {{ .Values.allow.kuscale }}
full_queue = {{ .Values.allow.fullQueue }}
borrow = {{ .Values.allow.borrow | default false }}
until_ready = {{ .Values.allow.untilReady | default "5m" | toJson }}
{{- with .Values.allow.bank }}
bank = {{ toJson . }}
{{- end }}

[shim]
block_on_sync = {{ .Values.shim.blockOnSync }}
lease = {{ toJson .Values.shim.lease }}
{{- with and (not .Values.observe.enabled) .Values.shimDir }}
install_dir = {{ toJson . }}
{{- end }}

[kubernetes]
enabled = true
kubelet_dir = {{ toJson .Values.kubeletDir }}
gpu_injection = {{ toJson .Values.gpuInjection }}
cdi_kind = {{ (.Values.cdi).kind | default "nvidia.com/gpu" | toJson }}
cdi_dirs = {{ include "ration.cdiDirs" . }}
{{- with .Values.driverDir }}
driver_dir = {{ toJson . }}
{{- end }}
kuscale_manifests = {{ .Values.kuscaleManifests }}
observe_selector = {{ toJson .Values.observe.selector }}
dra = {{ not (empty (include "ration.sellsClaims" .)) }}
request_factor = {{ (.Values.dropIn).requestFactor | default 2 }}
startup_taint = {{ .Values.agent.startupTaint | default "" | toJson }}
{{- if .Values.collector.enabled }}

[collector]
service = "{{ .Release.Namespace }}/{{ include "ration.name" . }}-collector"
ca = "/var/run/secrets/ration/ca.crt"
token_file = "/var/run/secrets/ration/token"
{{- end }}
{{- if .Values.agent.metrics.enabled }}

[metrics]
listen = "[::]:7471"
tls_cert = "/var/run/secrets/metrics/tls.crt"
tls_key = "/var/run/secrets/metrics/tls.key"
{{- end }}
{{- end }}

{{/* Takes the chart's root and a list of tolerations, and adds that of the startup taint. */}}
{{- define "ration.tolerations" -}}
{{- $all := index . 1 | default list }}
{{- with (index . 0).Values.agent.startupTaint }}{{ $all = append $all (dict "key" . "operator" "Exists") }}{{ end }}
{{- toJson $all }}
{{- end }}
