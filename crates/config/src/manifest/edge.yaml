# The chart's edge.yaml says the same, and a test compares the two. `spec.edge`, `spec.ingressClass` and
# the agent's nodes are filled in.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: smartnat-edge
  namespace: smartnat
  labels: &edge {app.kubernetes.io/name: smartnat, app.kubernetes.io/component: edge}
spec:
  selector: {matchLabels: *edge}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  template:
    metadata: {labels: *edge}
    spec:
      serviceAccountName: smartnat-edge
      enableServiceLinks: false
      hostNetwork: true
      containers:
      - name: smartnat
        env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: SMARTNAT_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: SMARTNAT_EDGE_READY_FILE, value: /run/smartnat/ready}
        startupProbe: {httpGet: {path: /healthz}, periodSeconds: 2, failureThreshold: 150}
        livenessProbe: {httpGet: {path: /healthz}, timeoutSeconds: 5, failureThreshold: 6}
        readinessProbe: {exec: {command: [smartnat, edge, --check-ready]}, periodSeconds: 3, timeoutSeconds: 5}
        resources: {requests: {cpu: 100m, memory: 128Mi}}
        securityContext:
          runAsNonRoot: true
          runAsUser: 65531
          runAsGroup: 65531
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seLinuxOptions: {type: spc_t, level: s0}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: agent, mountPath: /var/lib/smartnat/edge, readOnly: true}
        - {name: run, mountPath: /run/smartnat}
      volumes:
      - {name: agent, hostPath: {path: /var/lib/smartnat/edge, type: DirectoryOrCreate}}
      - {name: run, emptyDir: {medium: Memory}}
---
apiVersion: v1
kind: Service
metadata:
  name: smartnat-edge
  namespace: smartnat
  labels: &edge {app.kubernetes.io/name: smartnat, app.kubernetes.io/component: edge}
spec:
  type: ClusterIP
  selector: *edge
  ports: [{name: http, port: 9750}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: smartnat-edge, namespace: smartnat}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: smartnat-edge}
rules:
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: smartnat-edge}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: smartnat-edge}
subjects:
- {kind: ServiceAccount, name: smartnat-edge, namespace: smartnat}
---
# For the key by which connectors know the gateway. ACME adds update and delete.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: smartnat-edge, namespace: smartnat}
rules:
- {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: smartnat-edge, namespace: smartnat}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: smartnat-edge}
subjects:
- {kind: ServiceAccount, name: smartnat-edge, namespace: smartnat}
---
# RBAC cannot limit a create by name or type, and a Secret can ask for another account's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: smartnat-edge}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: smartnat}}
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
metadata: {name: smartnat-edge}
spec: {policyName: smartnat-edge, validationActions: [Deny]}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: smartnat}
spec: {controller: smartnat.aureacentral.com/edge}
