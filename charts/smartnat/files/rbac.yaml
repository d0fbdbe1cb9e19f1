# `cargo xtask crds` copies this from examples/rbac.yaml.
# The accounts smartnat-agent, for --role agent; smartnat-controller, for --role controller and
# --role all; and smartnat-egress, smartnat-ingress and smartnat-gateway, for the pods of the tailnet
# kinds. The Helm chart and `smartnat manifest` install these same objects.
apiVersion: v1
kind: Namespace
metadata:
  name: smartnat
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: smartnat-agent, namespace: smartnat}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: smartnat-controller, namespace: smartnat}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: smartnat}
rules:
- apiGroups: [""]
  resources: [namespaces, nodes, services]
  verbs: [list, watch]
# To see that the CRDs are not older than the program.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
- apiGroups: [smartnat.aureacentral.com]
  resources: [addresspools, bgppeers, ippolicies, mappings, portreservations, tcpendpoints, tunnels]
  verbs: [list, watch]
# For the edge. Without a pool that has one, everything works without these two rules.
- apiGroups: [networking.k8s.io]
  resources: [ingressclasses, ingresses]
  verbs: [list, watch]
- apiGroups: [smartnat.aureacentral.com]
  resources: [domainreservations, domains, trafficpolicies]
  verbs: [list, watch]
- apiGroups: [smartnat.aureacentral.com]
  resources: [addresspools/status, bgppeers/status, domains/status, mappings/status, tunnels/status]
  verbs: [patch]
# For connectors. The agent whose edge has a session writes that session's bindings.
- apiGroups: [smartnat.aureacentral.com]
  resources: [tunnelaccounts, tunnelbindings]
  verbs: [list, watch]
- apiGroups: [smartnat.aureacentral.com]
  resources: [tunnelbindings]
  verbs: [create, patch, delete]
- apiGroups: [smartnat.aureacentral.com]
  resources: [tunnelaccounts/status, tunnelbindings/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: smartnat}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: smartnat}
subjects:
- {kind: ServiceAccount, name: smartnat-agent, namespace: smartnat}
- {kind: ServiceAccount, name: smartnat-controller, namespace: smartnat}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: smartnat, namespace: smartnat}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: smartnat, namespace: smartnat}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: smartnat}
subjects:
- {kind: ServiceAccount, name: smartnat-agent, namespace: smartnat}
- {kind: ServiceAccount, name: smartnat-controller, namespace: smartnat}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: smartnat-controller}
rules:
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
- apiGroups: [""]
  resources: [services/status]
  verbs: [patch]
- apiGroups: [smartnat.aureacentral.com]
  resources: [addresspools/status, ippolicies/status, portreservations/status, tcpendpoints/status]
  verbs: [patch]
- apiGroups: [smartnat.aureacentral.com]
  resources: [domainreservations/status, trafficpolicies/status]
  verbs: [patch]
- apiGroups: [networking.k8s.io]
  resources: [ingresses/status]
  verbs: [patch]
- apiGroups: [smartnat.aureacentral.com]
  resources: [domainreservations, portreservations]
  verbs: [create, patch, delete]
# To be sure that an owner is gone before its reservation is released.
- apiGroups: [smartnat.aureacentral.com]
  resources: [domains, mappings, tcpendpoints, tunnelbindings, tunnels]
  verbs: [get]
# Only to remove the Go SmartNat's finalizer. Leave it out in a cluster that never ran it.
- apiGroups: [smartnat.aureacentral.com]
  resources: [mappings]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: smartnat-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: smartnat-controller}
subjects:
- {kind: ServiceAccount, name: smartnat-controller, namespace: smartnat}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: smartnat-controller, namespace: smartnat}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: smartnat-controller, namespace: smartnat}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: smartnat-controller}
subjects:
- {kind: ServiceAccount, name: smartnat-controller, namespace: smartnat}
---
# The rest is for the tailnet kinds. Without it, everything else still works.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: smartnat-tailnet}
rules:
- apiGroups: [smartnat.aureacentral.com]
  resources: [tailnets, tailnetegresses, tailnetgateways, tailnetingresses]
  verbs: [list, watch, patch]
- apiGroups: [smartnat.aureacentral.com]
  resources: [tailnetsites]
  verbs: [list, watch]
- apiGroups: [smartnat.aureacentral.com]
  resources: [tailnets/status, tailnetegresses/status, tailnetgateways/status, tailnetingresses/status, tailnetsites/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: smartnat-tailnet}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: smartnat-tailnet}
subjects:
- {kind: ServiceAccount, name: smartnat-controller, namespace: smartnat}
---
# For HTTP exposes: the certificate and the CA bundles that a TailnetIngress names in its namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: smartnat-tailnet-tls}
rules:
- apiGroups: [""]
  resources: [configmaps, secrets]
  verbs: [get]
- apiGroups: [cert-manager.io]
  resources: [certificates]
  verbs: [get, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: smartnat-tailnet-tls}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: smartnat-tailnet-tls}
subjects:
- {kind: ServiceAccount, name: smartnat-controller, namespace: smartnat}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: smartnat-tailnet, namespace: smartnat}
rules:
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, create, update, patch, delete]
- apiGroups: [""]
  resources: [configmaps, services]
  verbs: [get, list, create, update, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, patch, delete]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list, create, update, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [list, create, update]
# To let a gateway's tailscaled at the Secret with its state.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings, roles]
  verbs: [list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: smartnat-tailnet, namespace: smartnat}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: smartnat-tailnet}
subjects:
- {kind: ServiceAccount, name: smartnat-controller, namespace: smartnat}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: smartnat-egress, namespace: smartnat}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: smartnat-egress}
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: smartnat-egress}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: smartnat-egress}
subjects:
- {kind: ServiceAccount, name: smartnat-egress, namespace: smartnat}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: smartnat-egress, namespace: smartnat}
rules:
- apiGroups: [smartnat.aureacentral.com]
  resources: [tailnetegresses]
  verbs: [list, watch]
- apiGroups: [smartnat.aureacentral.com]
  resources: [tailnetegresses/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: smartnat-egress, namespace: smartnat}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: smartnat-egress}
subjects:
- {kind: ServiceAccount, name: smartnat-egress, namespace: smartnat}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: smartnat-ingress, namespace: smartnat}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: smartnat-ingress}
rules:
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
- apiGroups: [smartnat.aureacentral.com]
  resources: [tailnetingresses]
  verbs: [list, watch]
- apiGroups: [smartnat.aureacentral.com]
  resources: [tailnetingresses/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: smartnat-ingress}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: smartnat-ingress}
subjects:
- {kind: ServiceAccount, name: smartnat-ingress, namespace: smartnat}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: smartnat-gateway, namespace: smartnat}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: smartnat-gateway}
rules:
- apiGroups: [smartnat.aureacentral.com]
  resources: [tailnetgateways]
  verbs: [list, watch]
- apiGroups: [smartnat.aureacentral.com]
  resources: [tailnetgateways/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: smartnat-gateway}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: smartnat-gateway}
subjects:
- {kind: ServiceAccount, name: smartnat-gateway, namespace: smartnat}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: smartnat-tailnet-pods, namespace: smartnat}
rules:
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: smartnat-tailnet-pods, namespace: smartnat}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: smartnat-tailnet-pods}
subjects:
- {kind: ServiceAccount, name: smartnat-ingress, namespace: smartnat}
- {kind: ServiceAccount, name: smartnat-gateway, namespace: smartnat}
