apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Tunnel
metadata: {name: site}
spec:
  protocol: http
  domain: app.example.com
  allowedSources: [198.51.100.0/24]
  upstream: {url: "http://site:80"}
---
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: AddressPool
metadata: {name: public}
spec:
  addresses: [203.0.113.10]
  edge: {addresses: [203.0.113.10]}
---
apiVersion: v1
kind: Service
metadata: {name: site}
spec:
  ports:
  - {name: http, port: 80}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: site
  labels: {kubernetes.io/service-name: site}
addressType: IPv4
ports:
- {name: http, port: 80}
endpoints:
- addresses: [10.244.1.5]
