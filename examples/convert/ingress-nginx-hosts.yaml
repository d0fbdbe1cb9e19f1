# Input for: smartnat convert examples/convert/ingress-nginx-hosts.yaml
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: wiki
  namespace: docs
  annotations:
    cert-manager.io/cluster-issuer: production
    nginx.ingress.kubernetes.io/rewrite-target: /$2
    nginx.ingress.kubernetes.io/configuration-snippet: |
      more_set_headers "X-Frame-Options: DENY";
spec:
  ingressClassName: nginx
  tls:
  - {hosts: [docs.example.com], secretName: docs-tls}
  rules:
  - host: docs.example.com
    http:
      paths:
      - path: /wiki(/|$)(.*)
        pathType: ImplementationSpecific
        backend: {service: {name: wiki, port: {number: 80}}}
---
# The controller's ConfigMap and Service restrict every Ingress.
apiVersion: v1
kind: ConfigMap
metadata: {name: ingress-nginx-controller, namespace: ingress-nginx}
data:
  proxy-body-size: 20m
  block-cidrs: 198.51.100.128/26
---
apiVersion: v1
kind: Service
metadata: {name: ingress-nginx-controller, namespace: ingress-nginx}
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [198.51.100.0/24]
  ports:
  - {name: https, port: 443}
