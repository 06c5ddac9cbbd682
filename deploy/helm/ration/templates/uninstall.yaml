{{- /* Frees every pod before the agents are deleted, or go over to observing. It leaves observing agents alone. */ -}}
{{- include "ration.hook" (dict "root" . "name" "uninstall" "where" .Values.agent
  "when" (ternary "pre-upgrade,pre-rollback" "pre-delete" .Values.observe.enabled)
  "namespace" (list (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list" "patch")))
  "command" (list "ration" "__uninstall" (include "ration.agentSelector" . | replace ": " "=" | replace "\n" ","))) }}
