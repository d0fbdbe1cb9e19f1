# The account smartnat-connector, for `smartnat connect`. The Helm chart and
# `smartnat manifest --connector` install these same objects.
apiVersion: v1
kind: Namespace
metadata:
  name: smartnat
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: smartnat-connector, namespace: smartnat}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: smartnat-connector}
rules:
- apiGroups: [networking.k8s.io]
  resources: [ingressclasses]
  verbs: [list, watch]
# Its uid names the cluster.
- apiGroups: [""]
  resources: [namespaces]
  resourceNames: [kube-system]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: smartnat-connector}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: smartnat-connector}
subjects:
- {kind: ServiceAccount, name: smartnat-connector, namespace: smartnat}
---
# With --watch-namespace, this and its binding are a Role and a RoleBinding in that namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: smartnat-connector-objects}
rules:
- apiGroups: [smartnat.aureacentral.com]
  resources: [domains, ippolicies, tcpendpoints, trafficpolicies, tunnels]
  verbs: [list, watch]
# To be sure that an owner is gone before its reservation is released.
- apiGroups: [smartnat.aureacentral.com]
  resources: [domains]
  verbs: [get]
- apiGroups: [smartnat.aureacentral.com]
  resources: [domains/status, ippolicies/status, tcpendpoints/status, trafficpolicies/status, tunnels/status]
  verbs: [patch]
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [list, watch]
- apiGroups: [networking.k8s.io]
  resources: [ingresses/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: smartnat-connector-objects}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: smartnat-connector-objects}
subjects:
- {kind: ServiceAccount, name: smartnat-connector, namespace: smartnat}
---
# With --watch-namespace, this and its binding are left out.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: smartnat-connector-reservations}
rules:
- apiGroups: [smartnat.aureacentral.com]
  resources: [domainreservations]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [smartnat.aureacentral.com]
  resources: [domainreservations/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: smartnat-connector-reservations}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: smartnat-connector-reservations}
subjects:
- {kind: ServiceAccount, name: smartnat-connector, namespace: smartnat}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: smartnat-connector, namespace: smartnat}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update, patch, delete]
# For the certificates from ACME.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: smartnat-connector, namespace: smartnat}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: smartnat-connector}
subjects:
- {kind: ServiceAccount, name: smartnat-connector, namespace: smartnat}
---
# RBAC cannot limit a create by name or type, and a Secret can ask for another account's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: smartnat-connector}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: smartnat}}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
  - name: connector
    expression: request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':smartnat-connector'
  variables:
  - {name: secret, expression: "request.operation == 'DELETE' ? oldObject : object"}
  validations:
  - expression: variables.secret.type == 'Opaque' && variables.secret.metadata.name.startsWith('smartnat-acme-')
    message: the connector may write only Opaque Secrets named smartnat-acme-*
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: smartnat-connector}
spec: {policyName: smartnat-connector, validationActions: [Deny]}
