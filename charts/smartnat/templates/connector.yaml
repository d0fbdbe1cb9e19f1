{{- include "smartnat.connector.check" . }}
{{- if include "smartnat.isConnector" . }}
{{- $connector := include "smartnat.connector" . | fromYaml }}
{{- $edge := include "smartnat.edge" . | fromYaml }}
{{- $acme := $edge.acme }}
{{- $credentials := .Values.credentials | default dict }}
{{- $secret := $credentials.existingSecret | default (and $credentials.apiKey "smartnat-api-key") }}
{{- $env := list
  (include "smartnat.field" (list "SMARTNAT_NODE_NAME" "metadata.name") | fromYaml)
  (include "smartnat.field" (list "SMARTNAT_NAMESPACE" "metadata.namespace") | fromYaml) }}
{{- range list
  (list "CONNECT_LISTEN" "[::]:8090")
  (list "STATE_DIR" "/run/smartnat")
  (list "CONNECT_DRAIN_TIMEOUT" (printf "%ds" (int $edge.drainSeconds)))
  (list "ACME_DIRECTORY" $acme.directory)
  (list "ACME_EMAIL" $acme.email)
  (list "ACME_CA_FILE" (and $acme.caSecret "/etc/smartnat/acme/ca.crt"))
  (list "DNS_RESOLVER" $edge.dnsResolver)
  (list "ACCESS_LOG" (and (not $edge.accessLog) "off"))
  (list "DEFAULT_INGRESS_CLASS" (and (include "smartnat.ingressClass" . | fromYaml).default "true"))
  (list "WATCH_NAMESPACE" .Values.watchNamespace)
  (list "API_KEY_FILE" (and $secret "/etc/smartnat/credentials/api-key")) }}
{{- if last . }}{{ $env = append $env (dict "name" (print "SMARTNAT_" (first .)) "value" (last .)) }}{{ end }}
{{- end }}
{{- $env = concat $env (include "smartnat.policy.env" . | fromYamlArray) (.Values.env | default list) (.Values.extraEnv | default list) }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "smartnat.metadata" (list . "connector") | nindent 2 }}
spec:
  replicas: {{ $connector.replicas }}
  selector:
    matchLabels: {{- include "smartnat.labels" "connector" | nindent 6 }}
  {{- /* An old pod is stopped only once a new one has a session. */}}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  template:
    metadata:
      labels: {{- include "smartnat.labels" "connector" | nindent 8 }}
      {{- include "smartnat.optional" (dict "annotations" .Values.podAnnotations) | indent 6 }}
    spec:
      serviceAccountName: smartnat-connector
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $edge.drainSeconds 10 }}
      securityContext: {fsGroup: 65532}
      {{- include "smartnat.optional" (merge (pick .Values "imagePullSecrets") (pick $connector "nodeSelector" "affinity" "tolerations" "priorityClassName")) | indent 6 }}
      containers:
      - name: smartnat
        image: {{ include "smartnat.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args: [connect]
        env: {{- include "smartnat.env" $env | nindent 8 }}
        ports: [{name: http, containerPort: 8090}]
        {{- include "smartnat.probes" . | nindent 8 }}
        {{- include "smartnat.optional" (pick $connector "resources") | indent 8 }}
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: state, mountPath: /run/smartnat}
        {{- if $acme.caSecret }}
        - {name: acme-ca, mountPath: /etc/smartnat/acme, readOnly: true}
        {{- end }}
        {{- /* The process rereads the key. The kubelet would not update a mount with a subPath. */}}
        {{- if $secret }}
        - {name: api-key, mountPath: /etc/smartnat/credentials, readOnly: true}
        {{- end }}
      volumes:
      - {name: state, emptyDir: {medium: Memory}}
      {{- with $acme.caSecret }}
      - {name: acme-ca, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}
      {{- end }}
      {{- with $secret }}
      - {name: api-key, secret: {secretName: {{ quote . }}, defaultMode: 288, items: [{key: api-key, path: api-key}]}}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "smartnat.metadata" (list . "connector") | nindent 2 }}
spec:
  type: ClusterIP
  selector: {{- include "smartnat.labels" "connector" | nindent 4 }}
  ports: [{name: http, port: 9750, targetPort: http}]
{{- with $credentials.apiKey }}
---
apiVersion: v1
kind: Secret
metadata:
  name: smartnat-api-key
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "smartnat.labels" "connector" | nindent 4 }}
data:
  {{- /* --set-file keeps the file's last newline. */}}
  api-key: {{ trim . | b64enc | quote }}
{{- end }}
{{- include "smartnat.ingressClass.object" (list . "connector") }}
{{- end }}
