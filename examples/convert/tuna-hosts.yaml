# Input for: smartnat convert --base-domain apps.example.com examples/convert/tuna-hosts.yaml
apiVersion: k8s.tuna.am/v1alpha1
kind: Domain
metadata: {name: portal, namespace: billing}
spec:
  subdomain: portal
  reclaimPolicy: Retain
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: portal, namespace: billing}
spec:
  ingressClassName: tuna
  rules:
  - host: portal.a.2na.am
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: portal, port: {number: 8080}}}}
---
apiVersion: k8s.tuna.am/v1alpha1
kind: Tunnel
metadata: {name: invoices, namespace: billing}
spec:
  protocol: http
  domain: invoices.example.com
  upstream:
    url: http://invoices.billing:8080
