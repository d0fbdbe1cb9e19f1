{{- if not (include "smartnat.isConnector" .) }}
{{- range .Files.Get "files/rbac.yaml" | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- if ne $object.kind "Namespace" }}
{{- $_ := set $object.metadata "labels" (dict "app.kubernetes.io/name" "smartnat") }}
{{- range append ($object.subjects | default list) $object.metadata }}
{{- if .namespace }}
{{- $_ := set . "namespace" $.Release.Namespace }}
{{- end }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
