{{- define "smartnat.labels" -}}
app.kubernetes.io/name: smartnat
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "smartnat.metadata" -}}
{{- $component := index . 1 -}}
name: smartnat-{{ $component }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "smartnat.labels" $component | nindent 2 }}
{{- end }}

{{- define "smartnat.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Takes a dictionary, and prints the fields that are not empty. */}}
{{- define "smartnat.optional" -}}
{{- range $name, $value := . }}
{{- with $value }}
{{ toYaml (dict $name .) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a list of variables. A later one replaces an earlier one of its name, in its place. */}}
{{- define "smartnat.env" -}}
{{- $last := dict }}
{{- $names := list }}
{{- range . }}
{{- $_ := set $last .name . }}
{{- $names = append $names .name }}
{{- end }}
{{- $env := list }}
{{- range uniq $names }}
{{- $env = append $env (get $last .) }}
{{- end }}
{{- toYaml $env }}
{{- end }}

{{/* The variables that must be the same in the agent and the controller. */}}
{{- define "smartnat.policy.env" -}}
{{- if .Values.defaultLoadBalancer }}
- {name: SMARTNAT_DEFAULT_LOAD_BALANCER, value: "true"}
{{- end }}
{{- if .Values.allowExternalUpstreams }}
- {name: SMARTNAT_ALLOW_EXTERNAL_UPSTREAMS, value: "true"}
{{- end }}
{{- if .Values.requireDomain }}
- {name: SMARTNAT_REQUIRE_DOMAIN, value: "true"}
{{- end }}
{{- end }}

{{- define "smartnat.field" -}}
{{- toYaml (dict "name" (first .) "valueFrom" (dict "fieldRef" (dict "fieldPath" (last .)))) }}
{{- end }}

{{/* An update strategy. Only a rolling one may have the default's rollingUpdate. */}}
{{- define "smartnat.strategy" -}}
{{- toYaml (ternary . (omit . "rollingUpdate") (eq (.type | default "RollingUpdate") "RollingUpdate")) }}
{{- end }}

{{/* Takes the root, and then any capabilities beyond agent.capabilities. */}}
{{- define "smartnat.agent.privileges" -}}
{{- $agent := (first .).Values.agent -}}
securityContext:
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL], add: {{ concat $agent.capabilities (rest .) | uniq | toJson }}}
  {{- with $agent.seLinuxOptions }}
  seLinuxOptions: {{ toJson . }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "smartnat.mountBpffs" -}}
{{- if .Values.agent.mountBpffs }}
{{- /* Only a privileged container's mounts can propagate to the host. */}}
initContainers:
- name: mount-bpffs
  image: {{ include "smartnat.image" . | quote }}
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  args: [mount-bpffs, /run/bpf]
  terminationMessagePolicy: FallbackToLogsOnError
  securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
  volumeMounts: [{name: bpf, mountPath: /run/bpf, mountPropagation: Bidirectional}]
{{- end }}
{{- end }}

{{/* What the agent's container and that of a node's cleanup have in common. The mounts come last. */}}
{{- define "smartnat.agent.container" -}}
{{- $env := list
  (include "smartnat.field" (list "POD_IP" "status.podIP") | fromYaml)
  (include "smartnat.field" (list "SMARTNAT_NODE_NAME" "spec.nodeName") | fromYaml)
  (dict "name" "SMARTNAT_PIN_DIR" "value" "/run/bpf/smartnat") -}}
{{- $env = concat $env (include "smartnat.failover.env" . | fromYamlArray) (include "smartnat.return.env" . | fromYamlArray) (include "smartnat.edge.env" . | fromYamlArray) (include "smartnat.policy.env" . | fromYamlArray) -}}
name: smartnat
image: {{ include "smartnat.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env: {{- include "smartnat.env" (concat $env (.Values.env | default list) (.Values.agent.env | default list)) | nindent 2 }}
volumeMounts:
{{- /* The runtimes' default AppArmor profile forbids writing under /sys/fs/bpf. */}}
- {name: bpf, mountPath: /run/bpf}
- {name: state, mountPath: /var/lib/smartnat}
{{- end }}

{{/* The same for their pods. It takes the root and a nodeSelector. The volumes come last. */}}
{{- define "smartnat.agent.pod" -}}
enableServiceLinks: false
hostNetwork: true
{{- include "smartnat.optional" (merge (pick (first .).Values "imagePullSecrets") (dict "nodeSelector" (last .))) }}
volumes:
- {name: bpf, hostPath: {path: /sys/fs/bpf, type: Directory}}
- {name: state, hostPath: {path: /var/lib/smartnat, type: DirectoryOrCreate}}
{{- end }}

{{/* What the controller's container and that of the cleanup Job have in common. */}}
{{- define "smartnat.controller.container" -}}
{{- $env := list
  (include "smartnat.field" (list "POD_IP" "status.podIP") | fromYaml)
  (dict "name" "SMARTNAT_IMAGE" "value" (include "smartnat.image" .)) -}}
{{- $secrets := list }}
{{- range .Values.imagePullSecrets }}
{{- $secrets = append $secrets .name }}
{{- end }}
{{- with $secrets }}
{{- $env = append $env (dict "name" "SMARTNAT_IMAGE_PULL_SECRETS" "value" (join "," .)) }}
{{- end }}
{{- $env = concat $env (include "smartnat.policy.env" . | fromYamlArray) -}}
name: smartnat
image: {{ include "smartnat.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env: {{- include "smartnat.env" (concat $env (.Values.env | default list) (.Values.controller.env | default list)) | nindent 2 }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "smartnat.controller.pod" -}}
enableServiceLinks: false
{{- include "smartnat.optional" (merge (pick .Values "imagePullSecrets") (pick .Values.controller "nodeSelector" "tolerations")) }}
{{- end }}

{{- define "smartnat.probes" -}}
livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 5}
{{- end }}
