apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: lan, namespace: metallb-system}
spec:
  addresses: [198.18.0.248/29, "2001:db8:2:1::/126"]
  autoAssign: true
  avoidBuggyIPs: false
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: internal, namespace: metallb-system}
spec:
  addresses: [198.18.0.30-198.18.0.35]
  autoAssign: false
  serviceAllocation: {namespaces: [default]}
---
apiVersion: metallb.io/v1beta1
kind: L2Advertisement
metadata: {name: all, namespace: metallb-system}
spec: {interfaces: [lan0]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: metallb-system}
spec:
  selector: {matchLabels: {component: controller}}
  template:
    metadata: {labels: {component: controller}}
    spec:
      terminationGracePeriodSeconds: 0
      hostNetwork: true
      containers: [{name: controller, image: "localhost/busybox:lab"}]
---
# While it runs, node1 answers ARP and NDP for the addresses, and kube-proxy forwards their traffic.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: speaker, namespace: metallb-system}
spec:
  selector: {matchLabels: {component: speaker}}
  template:
    metadata: {labels: {component: speaker}}
    spec:
      nodeSelector: {kubernetes.io/hostname: node1}
      hostNetwork: true
      containers:
      - name: speaker
        image: localhost/busybox:lab
        securityContext: {capabilities: {add: [NET_ADMIN]}}
        command:
        - sh
        - -c
        - |
          each() { for address in ADDRESSES; do ip address $1 $address dev lan0; done; }
          trap 'each del; exit' TERM
          each add
          sleep 86400 & wait
