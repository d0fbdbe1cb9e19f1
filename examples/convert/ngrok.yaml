# Input for: smartnat convert examples/convert/ngrok.yaml
apiVersion: ingress.k8s.ngrok.com/v1alpha1
kind: IPPolicy
metadata: {name: office, namespace: shop}
spec:
  description: The office, without its guest network
  rules:
  - {cidr: 198.51.100.0/24, action: allow}
  - {cidr: 198.51.100.128/26, action: deny}
---
apiVersion: ingress.k8s.ngrok.com/v1alpha1
kind: TCPEdge
metadata: {name: orders, namespace: shop}
spec:
  backend:
    labels: {app: orders}
  ipRestriction:
    policies: [office]
---
apiVersion: ingress.k8s.ngrok.com/v1alpha1
kind: Tunnel
metadata: {name: orders, namespace: shop}
spec:
  forwardsTo: orders.shop.svc.cluster.local:3306
  labels: {app: orders}
  backend: {protocol: TCP}
---
apiVersion: ngrok.k8s.ngrok.com/v1alpha1
kind: AgentEndpoint
metadata: {name: cache, namespace: shop}
spec:
  url: tcp://
  upstream:
    url: tcp://cache.shop:6379
  trafficPolicy:
    inline:
      on_tcp_connect:
      - actions:
        - type: restrict-ips
          config:
            allow: [192.0.2.0/24, "2001:db8:1::/48"]
            deny: [192.0.2.13/32]
