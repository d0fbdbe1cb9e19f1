{{- /*
A Job cannot ask for one pod on each node. So its one pod waits until the agents are gone, and makes
a pod from the PodTemplate for each node that is labelled at that moment.
*/}}
{{- define "smartnat.hook" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if and .Values.cleanup.enabled (not (include "smartnat.isConnector" .)) }}
{{- $metadata := include "smartnat.metadata" (list . "cleanup") }}
{{- $local := printf "%s\n%s" $metadata (include "smartnat.hook" 0) }}
{{- $global := omit (fromYaml $local) "namespace" }}
{{- /* Argo CD looks for a cluster-scoped hook in the Application's namespace, and so creates it again and again. */}}
{{- if .Values.cleanup.argocd }}
{{- $_ := set $global "annotations" (dict "argocd.argoproj.io/sync-options" "Delete=false" "helm.sh/resource-policy" "keep") }}
{{- end }}
{{- $global = toYaml $global }}
{{- $kinds := list }}
{{- $statuses := list }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $plural := base $path | splitList "." | first }}
{{- $kinds = append $kinds $plural }}
{{- $statuses = append $statuses (printf "%s/status" $plural) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- $local | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- $global | nindent 2 }}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [list]}
- {apiGroups: [""], resources: [services], verbs: [list]}
- {apiGroups: [""], resources: [services/status], verbs: [patch]}
- {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list]}
- {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [patch]}
- {apiGroups: [smartnat.aureacentral.com], resources: {{ toJson $kinds }}, verbs: [list]}
- {apiGroups: [smartnat.aureacentral.com], resources: {{ toJson $statuses }}, verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $local | nindent 2 }}
rules:
- {apiGroups: [""], resources: [podtemplates], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [list, create, delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, delete]}
{{- range $kind, $its := dict "ClusterRole" $global "Role" $local }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- $its | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: smartnat-cleanup}
subjects:
- {kind: ServiceAccount, name: smartnat-cleanup, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
apiVersion: v1
kind: PodTemplate
metadata: {{- $local | nindent 2 }}
template:
  metadata:
    labels: {{- include "smartnat.labels" "cleanup" | nindent 6 }}
  spec:
    automountServiceAccountToken: false
    restartPolicy: Never
    tolerations: [{operator: Exists}]
    {{- $nodes := ternary (dict "kubernetes.io/os" "linux") .Values.agent.nodeSelector (include "smartnat.return" . | fromYaml).enabled }}
    {{- include "smartnat.agent.pod" (list . $nodes) | nindent 4 }}
    containers:
    - args: [cleanup]
      terminationMessagePolicy: FallbackToLogsOnError
      {{- include "smartnat.agent.privileges" (list .) | nindent 6 }}
      {{- include "smartnat.agent.container" . | nindent 6 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- $metadata | nindent 2 }}
  {{- include "smartnat.hook" 1 | nindent 2 }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "smartnat.labels" "cleanup" | nindent 8 }}
    spec:
      serviceAccountName: smartnat-cleanup
      restartPolicy: Never
      {{- include "smartnat.controller.pod" . | nindent 6 }}
      containers:
      - args: [cleanup-nodes]
        terminationMessagePolicy: FallbackToLogsOnError
        {{- include "smartnat.controller.container" . | nindent 8 }}
{{- end }}
