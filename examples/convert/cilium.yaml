# Input for: smartnat convert examples/convert/cilium.yaml
apiVersion: cilium.io/v2
kind: CiliumLoadBalancerIPPool
metadata: {name: shop}
spec:
  allowFirstLastIPs: "No"
  blocks:
  - cidr: 192.0.2.64/28
  - cidr: 2001:db8:2::100/120
  - {start: 192.0.2.100, stop: 192.0.2.120}
  serviceSelector:
    matchLabels: {io.kubernetes.service.namespace: shop}
---
apiVersion: cilium.io/v2alpha1
kind: CiliumL2AnnouncementPolicy
metadata: {name: workers}
spec:
  loadBalancerIPs: true
  interfaces: ["^eth[0-9]+"]
  nodeSelector:
    matchExpressions:
    - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
