# The Services of the other files. In a cluster, a selector would fill in their pods.
apiVersion: v1
kind: Service
metadata:
  name: site
spec:
  ports:
  - {name: http, port: 80}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: site
  labels:
    kubernetes.io/service-name: site
addressType: IPv4
ports:
- {name: http, port: 80}
endpoints:
- addresses: [10.244.1.5]
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  ports:
  - {name: http, port: 80}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: api
  labels:
    kubernetes.io/service-name: api
addressType: IPv4
ports:
- {name: http, port: 80}
endpoints:
- addresses: [10.244.2.5]
