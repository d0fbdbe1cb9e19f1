# Tsunaro's five kinds.
apiVersion: tsunaro.io/v1alpha1
kind: Tailnet
metadata: {name: office}
spec:
  server: https://headscale.example.com
  apiSecretRef: {name: headscale}
  dns: {ingressNameTemplate: "{name}-{namespace}.office.example.com"}
  defaults: {tls: {issuerRef: {kind: ClusterIssuer, name: private}}}
  proxy: {image: "example.com/tailnet-agent:0.18.0", mtu: 1200}
---
apiVersion: tsunaro.io/v1alpha1
kind: TailnetEgress
metadata: {name: billing, namespace: smartnat}
spec:
  tailnetRef: {name: office}
  consumerNamespaces: [billing]
  targets: [{name: postgres, address: 10.200.0.5, port: 5432}]
---
apiVersion: tsunaro.io/v1alpha1
kind: TailnetIngress
metadata: {name: orders, namespace: shop}
spec:
  tailnetRef: {name: office}
  allowFrom: ["group:staff"]
  image: "example.com/tailnet-agent:0.18.0"
  exposes:
  - {name: web, port: 443, mode: http, backend: {service: web, port: 80}, timeouts: {request: 1m}}
  - {name: cache, port: 6379, backend: {namespace: shared, service: cache, port: 6379}}
---
apiVersion: tsunaro.io/v1alpha1
kind: TailnetSite
metadata: {name: warehouse}
spec:
  tailnetRef: {name: office}
  owner: logistics
  prefixes: [10.201.0.0/24]
  advertisedBy: {tags: ["tag:router"]}
---
apiVersion: tsunaro.io/v1alpha1
kind: TailnetGateway
metadata: {name: main}
spec:
  tailnetRef: {name: office}
  suspend: false
  hostname: gateway
  image: tailscale/tailscale:v1.102.0
  forwardImage: alpine/socat:1.8.0.0
  stateSecretRef: {name: gateway-state}
  routes: {lan: [10.210.0.0/24]}
  service: {loadBalancerIP: 10.211.0.53, tailnetLBCIDR: 10.211.0.0/24}
  dns: {zone: office.example.com, image: "coredns/coredns:1.12.1", serviceName: tailnet-dns, serviceClusterIP: 10.96.0.53}
  forwards: [{name: nas-ssh, port: 2222, targetAddress: 10.210.0.5, targetPort: 22}]
