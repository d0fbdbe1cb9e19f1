{{- $return := include "smartnat.return" . | fromYaml }}
{{- if $return.enabled }}
{{- $env := list
  (include "smartnat.field" (list "POD_IP" "status.podIP") | fromYaml)
  (dict "name" "SMARTNAT_PIN_DIR" "value" "/run/bpf/smartnat") }}
{{- $env = concat $env (include "smartnat.return.env" . | fromYamlArray) ($return.env | default list) }}
{{- $makesKey := include "smartnat.ownsKey" (list . $return.existingSecret "smartnat-return-key" "smartnat-return") }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "smartnat.metadata" (list . "return") | nindent 2 }}
  {{- if $makesKey }}
  annotations: {smartnat.aureacentral.com/chart-key: "true"}
  {{- end }}
spec:
  selector:
    matchLabels: {{- include "smartnat.labels" "return" | nindent 6 }}
  {{- /* The programs work without their agent, so many nodes may be updated at once. */}}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 10%}}
  template:
    metadata:
      labels: {{- include "smartnat.labels" "return" | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      {{- include "smartnat.optional" (merge (pick .Values "imagePullSecrets") (pick $return "affinity" "priorityClassName")) | indent 6 }}
      {{- with include "smartnat.mountBpffs" . | trim }}{{ . | nindent 6 }}{{ end }}
      containers:
      - name: smartnat
        image: {{ include "smartnat.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args: [run, --role=return, "--listen=[$(POD_IP)]:{{ $return.httpPort }}"]
        env: {{- include "smartnat.env" $env | nindent 8 }}
        ports: [{name: http, containerPort: {{ $return.httpPort }}}]
        startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 150}
        {{- include "smartnat.probes" . | nindent 8 }}
        {{- include "smartnat.optional" (pick $return "resources") | indent 8 }}
        {{- include "smartnat.agent.privileges" (list .) | nindent 8 }}
        volumeMounts:
        - {name: bpf, mountPath: /run/bpf}
        {{- include "smartnat.return.mount" . | trim | nindent 8 }}
      volumes:
      - {name: bpf, hostPath: {path: /sys/fs/bpf, type: Directory}}
      {{- include "smartnat.return.volume" . | trim | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "smartnat.metadata" (list . "return") | nindent 2 }}
spec:
  type: ClusterIP
  selector: {{- include "smartnat.labels" "return" | nindent 4 }}
  ports: [{name: http, port: 9750, targetPort: http}]
{{- if $makesKey }}
{{- $found := lookup "v1" "Secret" .Release.Namespace "smartnat-return-key" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: smartnat-return-key
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "smartnat.labels" "return" | nindent 4 }}
data:
  key: {{ dig "data" "key" "" $found | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
{{- end }}
