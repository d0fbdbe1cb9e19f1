{{/* After `helm upgrade --reuse-values` from an older chart, .Values has only what was set. */}}
{{- define "smartnat.connector" -}}
{{- $defaults := dict "enabled" false "replicas" 2 }}
{{- toYaml (mergeOverwrite $defaults (deepCopy (.Values.connector | default dict))) }}
{{- end }}

{{/* Not empty if the chart installs a connector, and no gateway. */}}
{{- define "smartnat.isConnector" -}}
{{- $credentials := .Values.credentials | default dict }}
{{- if or (include "smartnat.connector" . | fromYaml).enabled $credentials.apiKey $credentials.existingSecret }}true{{ end }}
{{- end }}

{{/* Fails on values of the other mode, and on any number of API keys but one. */}}
{{- define "smartnat.connector.check" -}}
{{- if include "smartnat.isConnector" . }}
{{- $edge := include "smartnat.edge" . | fromYaml }}
{{- $return := include "smartnat.return" . | fromYaml }}
{{- range $name, $value := dict "edge.enabled" $edge.enabled "returnPath.enabled" $return.enabled "defaultLoadBalancer" .Values.defaultLoadBalancer }}
{{- if $value }}
{{- fail (printf "%s is for a gateway, and these values install a connector; remove it" $name) }}
{{- end }}
{{- end }}
{{- /* An upgrade runs no cleanup, so the agents' programs would go on forwarding. */}}
{{- if lookup "apps/v1" "DaemonSet" .Release.Namespace "smartnat-agent" }}
{{- fail "this namespace has a gateway, and these values install a connector; uninstall the gateway first" }}
{{- end }}
{{- include "smartnat.acme.check" $edge.acme }}
{{- $sources := list }}
{{- range $name, $value := .Values.credentials }}
{{- if $value }}{{ $sources = append $sources (print "credentials." $name) }}{{ end }}
{{- end }}
{{- range concat (.Values.env | default list) (.Values.extraEnv | default list) }}
{{- if has .name (list "SMARTNAT_API_KEY" "SMARTNAT_API_KEY_FILE") }}{{ $sources = append $sources .name | uniq }}{{ end }}
{{- end }}
{{- if not $sources }}
{{- fail "the connector has no API key; set credentials.apiKey or credentials.existingSecret, or give SMARTNAT_API_KEY in extraEnv" }}
{{- else if rest $sources }}
{{- fail (printf "the connector's API key comes from %s; keep one" (join " and " $sources)) }}
{{- end }}
{{- else }}
{{- range list "watchNamespace" "extraEnv" "podAnnotations" }}
{{- if get $.Values . }}
{{- fail (printf "%s is for a connector; set connector.enabled, or remove it" .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
