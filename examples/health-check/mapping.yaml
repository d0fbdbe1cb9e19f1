# Publishes the Service of ../backends.yaml, and sends no new connections to a server that fails.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Mapping
metadata:
  name: checked
spec:
  addresses: [203.0.113.10, "2001:db8::10"]
  serviceName: web
  ports:
  - {port: 8001, servicePort: http}
  healthCheck: {type: http, path: /healthz, interval: 1s, failureThreshold: 2}
