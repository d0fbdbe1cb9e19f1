# Fixed endpoints for the other files here. In a cluster, selectors take their place.
apiVersion: v1
kind: Service
metadata:
  name: apps
spec:
  ports:
  - {name: postgres, port: 5432}
  - {name: game, port: 7777, protocol: UDP}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: apps
  labels: {kubernetes.io/service-name: apps}
addressType: IPv4
ports:
- {name: postgres, port: 5432}
- {name: game, port: 7777, protocol: UDP}
endpoints:
- addresses: [10.244.1.5]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: mqtt
  labels: {kubernetes.io/service-name: mqtt}
addressType: IPv4
ports:
- {name: mqtt, port: 1883}
endpoints:
- addresses: [10.244.1.5]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: sip
  labels: {kubernetes.io/service-name: sip}
addressType: IPv4
ports:
- {name: sip, port: 5060, protocol: UDP}
- {name: rtp, port: 10000, protocol: UDP}
endpoints:
- addresses: [10.244.1.5]
- addresses: [10.244.2.5]
