{{- /*
Agents with different keys refuse each other, so a key is made only where the last one can be seen.
`helm template`, and so Argo CD, looks up nothing. A Secret that Helm did not make is left alone.
*/}}
{{- if and (not (include "smartnat.isConnector" .)) (include "smartnat.makesKey" .) }}
{{- $found := lookup "v1" "Secret" .Release.Namespace "smartnat-peer-key" }}
apiVersion: v1
kind: Secret
metadata:
  name: smartnat-peer-key
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "smartnat.labels" "agent" | nindent 4 }}
data:
  key: {{ dig "data" "key" "" $found | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
