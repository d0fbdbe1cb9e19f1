{{- if include "smartnat.isConnector" . }}
{{- $watched := .Values.watchNamespace }}
{{- range .Files.Get "files/connector-rbac.yaml" | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $name := $object.metadata.name }}
{{- if not (or (eq $object.kind "Namespace") (and $watched (eq $name "smartnat-connector-reservations"))) }}
{{- $_ := set $object.metadata "labels" (include "smartnat.labels" "connector" | fromYaml) }}
{{- range append ($object.subjects | default list) $object.metadata }}
{{- if .namespace }}
{{- $_ := set . "namespace" $.Release.Namespace }}
{{- end }}
{{- end }}
{{- if and $watched (eq $name "smartnat-connector-objects") }}
{{- $_ := set $object "kind" (trimPrefix "Cluster" $object.kind) }}
{{- $_ := set $object.metadata "namespace" $watched }}
{{- with $object.roleRef }}{{ $_ := set . "kind" "Role" }}{{ end }}
{{- end }}
{{- if eq $object.kind "ValidatingAdmissionPolicy" }}
{{- $_ := set $object.spec.matchConstraints.namespaceSelector.matchLabels "kubernetes.io/metadata.name" $.Release.Namespace }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
