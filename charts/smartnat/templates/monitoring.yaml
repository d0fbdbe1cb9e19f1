{{- /* Takes the root and the labels that the user adds. */}}
{{- define "smartnat.monitoring" -}}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- merge (dict "app.kubernetes.io/name" "smartnat") (last . | default dict) | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: smartnat
  {{- include "smartnat.monitoring" (list . .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: smartnat}
  endpoints:
  - port: http
    interval: {{ .Values.serviceMonitor.interval }}
    # An object's namespace label must not become that of smartnat's pod.
    honorLabels: true
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: smartnat
  {{- include "smartnat.monitoring" (list . .Values.alerts.labels) | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | required "the chart has no files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: smartnat-dashboard
  {{- include "smartnat.monitoring" (list . .Values.dashboard.labels) | nindent 2 }}
data:
  smartnat.json: {{ .Files.Get "files/dashboard.json" | required "the chart has no files/dashboard.json" | toJson }}
{{- end }}
{{- if and .Values.serviceMonitor.enabled .Values.serviceMonitor.tailnetPods }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: smartnat-tailnet
  {{- include "smartnat.monitoring" (list . .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: smartnat}
    matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [egress, gateway, ingress]}]
  podMetricsEndpoints:
  {{- range $container, $port := dict "edge" 9004 "smartnat" 9003 }}
  - interval: {{ $.Values.serviceMonitor.interval }}
    honorLabels: true
    # The containers declare no port, so each is one target with the pod's bare address.
    relabelings:
    - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_name], regex: {{ $container }}}
    - {sourceLabels: [__meta_kubernetes_pod_ip], regex: "([0-9.]+)", targetLabel: __address__, replacement: "$1:{{ $port }}"}
    - {sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", targetLabel: __address__, replacement: "[$1]:{{ $port }}"}
  {{- end }}
{{- end }}
