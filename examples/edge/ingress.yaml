# Two Services behind one host. Create its certificate first:
#   kubectl create secret tls www-tls --cert tls.crt --key tls.key
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: www
  annotations:
    smartnat.aureacentral.com/traffic-policy: guard
spec:
  ingressClassName: smartnat
  tls:
  - hosts: [www.example.com]
    secretName: www-tls
  rules:
  - host: www.example.com
    http:
      paths:
      - path: /api
        pathType: Prefix
        backend:
          service: {name: api, port: {number: 80}}
      - path: /
        pathType: Prefix
        backend:
          service: {name: site, port: {number: 80}}
