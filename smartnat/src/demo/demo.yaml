apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Mapping
metadata: {name: echo}
spec:
  addresses: [203.0.113.10]
  allowedSources: [198.51.100.0/24]
  serviceName: echo
  ports:
  - {port: 8080, servicePort: 7}
  - {port: 8080, servicePort: 7, protocol: udp}
---
apiVersion: v1
kind: Service
metadata: {name: echo}
spec:
  ports:
  - {name: tcp, port: 7}
  - {name: udp, port: 7, protocol: UDP}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: echo
  labels: {kubernetes.io/service-name: echo}
addressType: IPv4
ports:
- {name: tcp, port: 7}
- {name: udp, port: 7, protocol: UDP}
endpoints:
- addresses: [10.244.1.5]
