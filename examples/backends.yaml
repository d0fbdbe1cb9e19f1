# The Service of mapping.yaml with fixed endpoints: for file mode, or for hosts that are not pods.
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  ipFamilyPolicy: PreferDualStack
  ports:
  - {name: http, port: 80}
  - {name: dns, port: 53, protocol: UDP}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-ipv4
  labels: {kubernetes.io/service-name: web}
addressType: IPv4
ports:
- {name: http, port: 8080}
- {name: dns, port: 8080, protocol: UDP}
endpoints:
- addresses: [10.244.1.5]
- addresses: [10.244.2.5]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-ipv6
  labels: {kubernetes.io/service-name: web}
addressType: IPv6
ports:
- {name: http, port: 8080}
- {name: dns, port: 8080, protocol: UDP}
endpoints:
- addresses: ["fd00:244:1::5"]
- addresses: ["fd00:244:2::5"]
