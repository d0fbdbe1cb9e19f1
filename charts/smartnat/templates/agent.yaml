{{- if not (include "smartnat.isConnector" .) }}
{{- $agent := .Values.agent }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "smartnat.metadata" (list . "agent") | nindent 2 }}
  {{- if include "smartnat.makesKey" . }}
  annotations: {smartnat.aureacentral.com/chart-key: "true"}
  {{- end }}
spec:
  selector:
    matchLabels: {{- include "smartnat.labels" "agent" | nindent 6 }}
  {{- with $agent.strategy }}
  updateStrategy: {{- include "smartnat.strategy" . | nindent 4 }}
  {{- end }}
  template:
    metadata:
      labels: {{- include "smartnat.labels" "agent" | nindent 8 }}
      {{- include "smartnat.optional" (dict "annotations" $agent.podAnnotations) | indent 6 }}
    spec:
      serviceAccountName: smartnat-agent
      {{- include "smartnat.agent.pod" (list . $agent.nodeSelector) | nindent 6 }}
      {{- include "smartnat.failover.volumes" . | nindent 6 }}
      {{- with include "smartnat.return.volume" . | trim }}{{ . | nindent 6 }}{{ end }}
      {{- with $agent.volumes }}{{ toYaml . | nindent 6 }}{{ end }}
      {{- include "smartnat.optional" (pick $agent "affinity" "tolerations" "priorityClassName") | indent 6 }}
      {{- with include "smartnat.mountBpffs" . | trim }}{{ . | nindent 6 }}{{ end }}
      containers:
      - args: [run, --role=agent, "--listen=[$(POD_IP)]:{{ $agent.port }}"]
        {{- /* It binds UDP port 443 for the connectors' QUIC, and hands the socket to the edge. */}}
        {{- include "smartnat.agent.privileges" (list . "NET_BIND_SERVICE") | nindent 8 }}
        {{- include "smartnat.agent.container" . | nindent 8 }}
        {{- include "smartnat.failover.mounts" . | nindent 8 }}
        {{- with include "smartnat.return.mount" . | trim }}{{ . | nindent 8 }}{{ end }}
        {{- with $agent.volumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
        ports: [{name: http, containerPort: {{ $agent.port }}}]
        startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 150}
        {{- include "smartnat.probes" . | nindent 8 }}
        {{- include "smartnat.optional" (pick $agent "resources") | indent 8 }}
      {{- with $agent.sidecars }}{{ toYaml . | nindent 6 }}{{ end }}
{{- end }}
