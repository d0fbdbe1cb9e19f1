{{/* After `helm upgrade --reuse-values` from an older chart, .Values has only what was set. */}}
{{- define "smartnat.edge" -}}
{{- $defaults := dict "enabled" false "acme" dict "accessLog" true "drainSeconds" 30 "port" 9752 }}
{{- toYaml (mergeOverwrite $defaults (deepCopy (.Values.edge | default dict))) }}
{{- end }}

{{- define "smartnat.ingressClass" -}}
{{- $defaults := dict "create" true "name" "smartnat" "default" false }}
{{- toYaml (mergeOverwrite $defaults (deepCopy (.Values.ingressClass | default dict))) }}
{{- end }}

{{/* Takes the root and the component that serves the class. */}}
{{- define "smartnat.ingressClass.object" -}}
{{- $class := include "smartnat.ingressClass" (first .) | fromYaml }}
{{- if $class.create }}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ quote $class.name }}
  labels: {{- include "smartnat.labels" (last .) | nindent 4 }}
  {{- if $class.default }}
  annotations: {ingressclass.kubernetes.io/is-default-class: "true"}
  {{- end }}
spec: {controller: smartnat.aureacentral.com/edge}
{{- end }}
{{- end }}

{{/* Takes edge.acme. */}}
{{- define "smartnat.acme.check" -}}
{{- if and (or .email .caSecret) (not .directory) }}
{{- fail "edge.acme has no directory; set it, or remove email and caSecret" }}
{{- end }}
{{- end }}

{{/* The agent steers connections only to a process of this user. */}}
{{- define "smartnat.edge.user" -}}
65531
{{- end }}

{{- define "smartnat.edge.env" -}}
{{- if (include "smartnat.edge" . | fromYaml).enabled }}
- {name: SMARTNAT_EDGE_USER, value: {{ include "smartnat.edge.user" . | quote }}}
{{- end }}
{{- end }}

{{/* Takes the root, Role or ClusterRole, and the verbs on Secrets. */}}
{{- define "smartnat.edge.role" -}}
{{- $kind := index . 1 }}
{{- $metadata := include "smartnat.metadata" (list (first .) "edge") | fromYaml }}
{{- $metadata = ternary $metadata (omit $metadata "namespace") (eq $kind "Role") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
- {apiGroups: [""], resources: [secrets], verbs: {{ toJson (last .) }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: smartnat-edge}
subjects:
- {kind: ServiceAccount, name: smartnat-edge, namespace: {{ quote (first .).Release.Namespace }}}
{{- end }}
