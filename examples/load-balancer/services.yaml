# Services without a class, which need --default-load-balancer. See docs/load-balancer.md.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: AddressPool
metadata: {name: lan}
spec:
  addresses: [203.0.113.10-203.0.113.11]
---
# It has an address to itself.
apiVersion: v1
kind: Service
metadata:
  name: app
  annotations: {smartnat.aureacentral.com/exclusive-address: "true"}
spec:
  type: LoadBalancer
  selector: {app: app}
  ports: [{name: http, port: 80}]
---
# These two share the other one.
apiVersion: v1
kind: Service
metadata:
  name: dns-tcp
  annotations: {metallb.io/allow-shared-ip: dns}
spec:
  type: LoadBalancer
  selector: {app: dns}
  ports: [{name: dns, port: 53}]
---
apiVersion: v1
kind: Service
metadata:
  name: dns-udp
  annotations: {metallb.io/allow-shared-ip: dns}
spec:
  type: LoadBalancer
  selector: {app: dns}
  ports: [{name: dns, port: 53, protocol: UDP}]
