{{- if not (include "smartnat.isConnector" .) }}
{{- range $component := list "agent" "controller" }}
{{- $service := (get $.Values $component).service }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "smartnat.metadata" (list $ $component) | nindent 2 }}
  {{- include "smartnat.optional" (pick $service "annotations") | indent 2 }}
spec:
  type: {{ $service.type }}
  selector: {{- include "smartnat.labels" $component | nindent 4 }}
  ports: [{name: http, port: 9750, targetPort: http}]
{{- end }}
{{- end }}
