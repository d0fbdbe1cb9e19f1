{{- $edge := include "smartnat.edge" . | fromYaml }}
{{- if $edge.enabled }}
{{- $acme := $edge.acme }}
{{- include "smartnat.acme.check" $acme }}
{{- $args := list "edge" (printf "--listen=[$(POD_IP)]:%d" (int $edge.port)) (printf "--drain-timeout=%ds" (int $edge.drainSeconds)) }}
{{- with $acme.directory }}{{ $args = append $args (print "--acme-directory=" .) }}{{ end }}
{{- with $acme.email }}{{ $args = append $args (print "--acme-email=" .) }}{{ end }}
{{- with $acme.caSecret }}{{ $args = append $args "--acme-ca-file=/etc/smartnat/acme/ca.crt" }}{{ end }}
{{- with $edge.dnsResolver }}{{ $args = append $args (print "--dns-resolver=" .) }}{{ end }}
{{- if not $edge.accessLog }}{{ $args = append $args "--access-log=off" }}{{ end }}
{{- $env := list
  (include "smartnat.field" (list "POD_IP" "status.podIP") | fromYaml)
  (include "smartnat.field" (list "SMARTNAT_NODE_NAME" "spec.nodeName") | fromYaml)
  (dict "name" "SMARTNAT_EDGE_READY_FILE" "value" "/run/smartnat/ready") }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "smartnat.metadata" (list . "edge") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "smartnat.labels" "edge" | nindent 6 }}
  {{- /* The new pod takes over before the old one is stopped. A declared port would keep it off the node. */}}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  template:
    metadata:
      labels: {{- include "smartnat.labels" "edge" | nindent 8 }}
      {{- include "smartnat.optional" (dict "annotations" $edge.podAnnotations) | indent 6 }}
    spec:
      serviceAccountName: smartnat-edge
      enableServiceLinks: false
      hostNetwork: true
      terminationGracePeriodSeconds: {{ add $edge.drainSeconds 10 }}
      {{- include "smartnat.optional" (merge (pick .Values "imagePullSecrets") (pick .Values.agent "nodeSelector" "affinity" "tolerations") (pick $edge "priorityClassName" "dnsPolicy")) | indent 6 }}
      containers:
      - name: smartnat
        image: {{ include "smartnat.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args: {{ toJson (concat $args ($edge.extraArgs | default list)) }}
        env: {{- include "smartnat.env" (concat $env ($edge.env | default list)) | nindent 8 }}
        startupProbe: {httpGet: {path: /healthz, port: {{ $edge.port }}}, periodSeconds: 2, failureThreshold: 150}
        livenessProbe: {httpGet: {path: /healthz, port: {{ $edge.port }}}, timeoutSeconds: 5, failureThreshold: 6}
        {{- /* Both pods of a rollout share the port, so a request could reach the old one. */}}
        readinessProbe: {exec: {command: [smartnat, edge, --check-ready]}, periodSeconds: 3, timeoutSeconds: 5}
        {{- include "smartnat.optional" (pick $edge "resources") | indent 8 }}
        securityContext:
          runAsNonRoot: true
          runAsUser: {{ include "smartnat.edge.user" . }}
          runAsGroup: {{ include "smartnat.edge.user" . }}
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          {{- with .Values.agent.seLinuxOptions }}
          seLinuxOptions: {{ toJson . }}
          {{- end }}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: agent, mountPath: /var/lib/smartnat/edge, readOnly: true}
        - {name: run, mountPath: /run/smartnat}
        {{- if $acme.caSecret }}
        - {name: acme-ca, mountPath: /etc/smartnat/acme, readOnly: true}
        {{- end }}
      volumes:
      - {name: agent, hostPath: {path: /var/lib/smartnat/edge, type: DirectoryOrCreate}}
      - {name: run, emptyDir: {medium: Memory}}
      {{- with $acme.caSecret }}
      - {name: acme-ca, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "smartnat.metadata" (list . "edge") | nindent 2 }}
spec:
  type: ClusterIP
  selector: {{- include "smartnat.labels" "edge" | nindent 4 }}
  ports: [{name: http, port: 9750, targetPort: {{ $edge.port }}}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "smartnat.metadata" (list . "edge") | nindent 2 }}
{{- include "smartnat.edge.role" (list . "ClusterRole" (list "get" "list" "watch")) }}
{{- /* Also without ACME, it makes the Secret of the key by which connectors know the gateway. */}}
{{- include "smartnat.edge.role" (list . "Role" (ternary (list "create") (list "create" "update" "delete") (not $acme.directory))) }}
{{- /* RBAC cannot limit a create by name or type, and a Secret can ask for another account's token. */}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: smartnat-edge
  labels: {{- include "smartnat.labels" "edge" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
  - name: edge
    expression: request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':smartnat-edge'
  variables:
  - {name: secret, expression: "request.operation == 'DELETE' ? oldObject : object"}
  validations:
  - expression: variables.secret.type == 'Opaque' && variables.secret.metadata.name.startsWith('smartnat-acme-')
    message: the edge may write only Opaque Secrets named smartnat-acme-*
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: smartnat-edge
  labels: {{- include "smartnat.labels" "edge" | nindent 4 }}
spec: {policyName: smartnat-edge, validationActions: [Deny]}
{{- include "smartnat.ingressClass.object" (list . "edge") }}
{{- end }}
