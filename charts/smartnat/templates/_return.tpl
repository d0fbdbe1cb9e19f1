{{/* After `helm upgrade --reuse-values` from an older chart, .Values has only what was set. */}}
{{- define "smartnat.return" -}}
{{- $defaults := dict "enabled" false "port" 7951 "tunnel" "auto" "httpPort" 9751 }}
{{- toYaml (merge (deepCopy (.Values.returnPath | default dict)) $defaults) }}
{{- end }}

{{/* These three are for both DaemonSets, and are empty while the return path is off. */}}
{{- define "smartnat.return.env" -}}
{{- $return := include "smartnat.return" . | fromYaml }}
{{- if $return.enabled }}
- {name: SMARTNAT_RETURN_KEY_FILE, value: /etc/smartnat/return/key}
- {name: SMARTNAT_RETURN_PORT, value: {{ quote $return.port }}}
- {name: SMARTNAT_RETURN_TUNNEL, value: {{ quote $return.tunnel }}}
{{- end }}
{{- end }}

{{- define "smartnat.return.mount" -}}
{{- if (include "smartnat.return" . | fromYaml).enabled }}
- {name: return-key, mountPath: /etc/smartnat/return, readOnly: true}
{{- end }}
{{- end }}

{{- define "smartnat.return.volume" -}}
{{- $return := include "smartnat.return" . | fromYaml }}
{{- if $return.enabled }}
- name: return-key
  secret:
    secretName: {{ $return.existingSecret | default "smartnat-return-key" | quote }}
    optional: false
    defaultMode: 256
    items: [{key: key, path: key}]
{{- end }}
{{- end }}
