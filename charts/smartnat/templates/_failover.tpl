{{/* After `helm upgrade --reuse-values` from an older chart, .Values has no `failover`. */}}
{{- define "smartnat.failover" -}}
{{- toYaml (.Values.failover | default dict) }}
{{- end }}

{{/* Not empty if `lookup` reaches a cluster. */}}
{{- define "smartnat.seesCluster" -}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}true{{ end }}
{{- end }}

{{/*
Not empty if a key is in a Secret of this release. It takes the root, the value existingSecret, the
Secret's default name and its DaemonSet. Helm refuses to adopt a Secret, and deletes one that leaves the
release, even if a user has replaced it. So the DaemonSet records that it is ours.
*/}}
{{- define "smartnat.ownsKey" -}}
{{- $root := first . }}
{{- $existing := index . 1 }}
{{- $name := index . 2 }}
{{- if and (or (not $existing) (eq $existing $name)) (include "smartnat.seesCluster" $root) }}
{{- $found := lookup "v1" "Secret" $root.Release.Namespace $name }}
{{- $agent := lookup "apps/v1" "DaemonSet" $root.Release.Namespace (last .) }}
{{- $owner := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found }}
{{- $wasOurs := dig "metadata" "annotations" "smartnat.aureacentral.com/chart-key" "" $agent }}
{{- if or (not (or $found $existing)) (and $found (or $wasOurs (eq $owner $root.Release.Name))) }}true{{ end }}
{{- end }}
{{- end }}

{{/* The same for the peers' key. */}}
{{- define "smartnat.makesKey" -}}
{{- $existing := (include "smartnat.failover" . | fromYaml).existingSecret }}
{{- include "smartnat.ownsKey" (list . $existing "smartnat-peer-key" "smartnat-agent") }}
{{- end }}

{{/* Variables rather than flags, so that an older image still starts, and `env` can replace them. */}}
{{- define "smartnat.failover.env" -}}
{{- $failover := include "smartnat.failover" . | fromYaml -}}
- {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
- {name: SMARTNAT_PEER_LISTEN, value: "[$(HOST_IP)]:{{ $failover.peerPort | default 7950 }}"}
{{- range list "heartbeatInterval" "takeoverAfter" "addressHook" }}
{{- $name := printf "SMARTNAT_%s" (snakecase . | upper) }}
{{- with get $failover . }}
- {name: {{ $name }}, value: {{ quote . }}}
{{- end }}
{{- end }}
{{- end }}

{{- define "smartnat.failover.mounts" -}}
- {name: peer-key, mountPath: /etc/smartnat/peer, readOnly: true}
{{- if (include "smartnat.failover" . | fromYaml).bgpSecrets }}
- {name: bgp-secrets, mountPath: /etc/smartnat/bgp, readOnly: true}
{{- end }}
{{- end }}

{{/* A missing BGP password stops only its session, and never the agent. */}}
{{- define "smartnat.failover.volumes" -}}
{{- $failover := include "smartnat.failover" . | fromYaml -}}
- name: peer-key
  secret:
    secretName: {{ $failover.existingSecret | default "smartnat-peer-key" | quote }}
    optional: {{ not $failover.existingSecret }}
    defaultMode: 256
    items: [{key: key, path: key}]
{{- with $failover.bgpSecrets }}
- name: bgp-secrets
  projected:
    defaultMode: 256
    sources:
    {{- range uniq . }}
    - secret: {name: {{ quote . }}, optional: true, items: [{key: password, path: "{{ . }}/password"}]}
    {{- end }}
{{- end }}
{{- end }}
