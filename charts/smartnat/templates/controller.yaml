{{- if not (include "smartnat.isConnector" .) }}
{{- $controller := .Values.controller }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "smartnat.metadata" (list . "controller") | nindent 2 }}
spec:
  replicas: {{ $controller.replicaCount }}
  selector:
    matchLabels: {{- include "smartnat.labels" "controller" | nindent 6 }}
  {{- with $controller.strategy }}
  strategy: {{- include "smartnat.strategy" . | nindent 4 }}
  {{- end }}
  template:
    metadata:
      labels: {{- include "smartnat.labels" "controller" | nindent 8 }}
      {{- include "smartnat.optional" (dict "annotations" $controller.podAnnotations) | indent 6 }}
    spec:
      serviceAccountName: smartnat-controller
      {{- include "smartnat.controller.pod" . | nindent 6 }}
      {{- include "smartnat.optional" (pick $controller "affinity" "priorityClassName") | indent 6 }}
      containers:
      - args: [run, --role=controller, "--listen=[$(POD_IP)]:9750"]
        {{- include "smartnat.controller.container" . | nindent 8 }}
        ports: [{name: http, containerPort: 9750}]
        {{- include "smartnat.probes" . | nindent 8 }}
        {{- include "smartnat.optional" (pick $controller "resources") | indent 8 }}
{{- end }}
