{{- $name := printf "%s-agent" (include "ration.name" .) }}
{{- $observe := .Values.observe.enabled }}
{{- $cgroups := ternary (list "/cpu" "/cpuacct") (list "") (and $observe .Values.observe.cgroupV1) }}
{{- /* Claims that are still held need their specifications after dra.enabled is turned off. */}}
{{- $cdiDirs := concat (include "ration.cdiDirs" . | fromJsonArray) (ternary list (list "/var/run/cdi") $observe) | uniq }}
{{- $shimDir := and (not $observe) (ne (.Values.shimDir | default "") .Values.stateDir) .Values.shimDir }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "ration.metadata" (list . "agent") | nindent 2 }}
data:
  agent.toml: | {{- include "ration.config" . | nindent 4 }}
{{- if not (or $observe .Values.agent.priorityClassName) }}
---
# GKE runs a critical pod only in a namespace that has a quota for such.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "ration.metadata" (list . "agent") | nindent 2 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: [system-node-critical]}]
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "ration.metadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "ration.agentSelector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    # Two agents cannot share a node's state, so the old one stops first.
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels: {{- include "ration.agentSelector" . | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: agent
        checksum/config: {{ include "ration.config" . | sha256sum }}
        {{- range $key, $value := .Values.agent.podAnnotations }}
        {{ toJson $key }}: {{ toJson $value }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      # A shim's peer credentials and NVML both name processes by the host's pids.
      hostPID: true
      {{- with .Values.agent.priorityClassName | default (ternary "" "system-node-critical" $observe) }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with .Values.agent.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      {{- with .Values.agent.seLinuxOptions }}
      securityContext: {seLinuxOptions: {{ toJson . }}}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.agent.nodeSelector }}
      tolerations: {{ include "ration.tolerations" (list . .Values.agent.tolerations) }}
      affinity: {{ toJson .Values.agent.affinity }}
      containers:
        - name: agent
          {{- include "ration.image" . | nindent 10 }}
          command: [ration, agent, --config, /etc/ration/agent.toml]
          {{- if .Values.agent.privileged }}
          securityContext: {privileged: true, runAsUser: {{ ternary 65532 0 $observe }}, readOnlyRootFilesystem: true}
          {{- else }}
          securityContext: {{- include "ration.securityContext" (ternary 65532 0 $observe) | nindent 12 }}
          {{- end }}
          resources: {{ toJson .Values.agent.resources }}
          env:
            - name: RATION_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: RATION_POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- range .Values.agent.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- if .Values.agent.metrics.enabled }}
          ports:
            - {name: https, containerPort: 7471}
          {{- end }}
          readinessProbe:
            exec: {command: [ration, __ready]}
            periodSeconds: 3
            timeoutSeconds: 10
            failureThreshold: 1
          livenessProbe:
            exec: {command: [ration, get, nodes, --server, /run/ration/agent.sock]}
            initialDelaySeconds: 10
            timeoutSeconds: 10
          volumeMounts:
            - {name: config, mountPath: /etc/ration, readOnly: true}
            - {name: socket, mountPath: /run/ration}
            # At the host's own path, since kubelet is told to mount the shim from it.
            - {name: state, mountPath: {{ toJson .Values.stateDir }}}
            {{- range $index, $below := $cgroups }}
            - name: cgroup-{{ $index }}
              mountPath: /host/cgroup{{ $below }}
              {{- if $observe }}
              readOnly: true
              recursiveReadOnly: IfPossible
              {{- end }}
            {{- end }}
            {{- if not $observe }}
            - {name: device-plugins, mountPath: "{{ .Values.kubeletDir }}/device-plugins"}
            - {name: pod-resources, mountPath: "{{ .Values.kubeletDir }}/pod-resources", readOnly: true}
            - {name: plugins-registry, mountPath: "{{ .Values.kubeletDir }}/plugins_registry"}
            {{- end }}
            {{- with $shimDir }}
            - {name: shim, mountPath: {{ toJson . }}}
            {{- end }}
            {{- range $index, $dir := $cdiDirs }}
            - {name: cdi-{{ $index }}, mountPath: {{ toJson $dir }}}
            {{- end }}
            {{- if .Values.collector.enabled }}
            - {name: collector, mountPath: /var/run/secrets/ration, readOnly: true}
            {{- end }}
            {{- if .Values.agent.metrics.enabled }}
            - {name: metrics, mountPath: /var/run/secrets/metrics, readOnly: true}
            {{- end }}
            {{- range .Values.agent.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
        {{- if not $observe }}
        # Gives every pod its resting limits if the agent dies, hangs or is frozen.
        - name: guard
          {{- include "ration.image" . | nindent 10 }}
          command: [ration, __guard, /run/ration/resting.json]
          securityContext: {{- include "ration.securityContext" 0 | nindent 12 }}
          resources: {{ toJson .Values.agent.guardResources }}
          volumeMounts:
            - {name: socket, mountPath: /run/ration, readOnly: true}
            - {name: cgroup-0, mountPath: /host/cgroup}
        {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        {{- range $index, $below := $cgroups }}
        - {name: cgroup-{{ $index }}, hostPath: {path: /sys/fs/cgroup{{ $below }}, type: Directory}}
        {{- end }}
        {{- if $observe }}
        - {name: socket, emptyDir: {}}
        - {name: state, emptyDir: {}}
        {{- else }}
        - {name: socket, hostPath: {path: /run/ration, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: {{ toJson .Values.stateDir }}, type: DirectoryOrCreate}}
        - {name: device-plugins, hostPath: {path: {{ .Values.devicePluginDir | default (printf "%s/device-plugins" .Values.kubeletDir) | toJson }}, type: Directory}}
        - {name: pod-resources, hostPath: {path: "{{ .Values.kubeletDir }}/pod-resources", type: Directory}}
        - {name: plugins-registry, hostPath: {path: "{{ .Values.kubeletDir }}/plugins_registry", type: DirectoryOrCreate}}
        {{- end }}
        {{- with $shimDir }}
        - {name: shim, hostPath: {path: {{ toJson . }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- range $index, $dir := $cdiDirs }}
        - {name: cdi-{{ $index }}, hostPath: {path: {{ toJson $dir }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- if .Values.collector.enabled }}
        - name: collector
          projected:
            sources:
              # The token names this pod's node, which is all that the agent can speak for.
              - serviceAccountToken: {path: token, audience: ration.dev, expirationSeconds: 3600}
              - configMap: {name: {{ include "ration.name" . }}-ca}
        {{- end }}
        {{- if .Values.agent.metrics.enabled }}
        - {name: metrics, secret: {secretName: {{ .Values.agent.metrics.tlsSecret | default (printf "%s-tls" $name) }}}}
        {{- end }}
        {{- range .Values.agent.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
