# Input for: smartnat convert examples/convert/ngrok-hosts.yaml
apiVersion: ingress.k8s.ngrok.com/v1alpha1
kind: Domain
metadata: {name: store, namespace: web}
spec: {domain: store.example.com}
---
apiVersion: ingress.k8s.ngrok.com/v1alpha1
kind: IPPolicy
metadata: {name: staff, namespace: web}
spec:
  rules:
  - {cidr: 198.51.100.0/24, action: allow}
---
apiVersion: ingress.k8s.ngrok.com/v1alpha1
kind: NgrokModuleSet
metadata: {name: common, namespace: web}
modules:
  compression: {enabled: true}
  ipRestriction: {policies: [staff]}
  tlsTermination: {minVersion: "1.3"}
---
apiVersion: ngrok.k8s.ngrok.com/v1alpha1
kind: NgrokTrafficPolicy
metadata: {name: no-admin, namespace: web}
spec:
  policy:
    on_http_request:
    - expressions: ["req.url.path.startsWith('/admin')"]
      actions:
      - {type: deny, config: {status_code: 404}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: store
  namespace: web
  annotations:
    k8s.ngrok.com/modules: common
    k8s.ngrok.com/traffic-policy: no-admin
spec:
  ingressClassName: ngrok
  rules:
  - host: store.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: store, port: {name: http}}}}
---
apiVersion: ngrok.k8s.ngrok.com/v1alpha1
kind: AgentEndpoint
metadata: {name: api, namespace: web}
spec:
  url: https://api.example.com
  upstream: {url: "http://api.web:8080", protocol: http2}
  trafficPolicy:
    inline:
      on_http_request:
      - actions:
        - {type: restrict-ips, config: {ip_policies: [staff]}}
      - expressions: ["req.url.path.startsWith('/search')"]
        actions:
        - {type: forward-internal, config: {url: "https://search.internal"}}
---
apiVersion: ngrok.k8s.ngrok.com/v1alpha1
kind: AgentEndpoint
metadata: {name: search, namespace: web}
spec:
  url: search.internal
  bindings: [internal]
  upstream: {url: search}
---
apiVersion: ingress.k8s.ngrok.com/v1alpha1
kind: TLSEdge
metadata: {name: broker, namespace: web}
spec:
  hostports: ["mqtt.example.com:443"]
  backend:
    labels: {app: broker}
  ipRestriction: {policies: [staff]}
  tlsTermination: {terminateAt: edge, minVersion: "1.2"}
---
apiVersion: ingress.k8s.ngrok.com/v1alpha1
kind: Tunnel
metadata: {name: broker, namespace: web}
spec:
  forwardsTo: broker.web.svc.cluster.local:8883
  labels: {app: broker}
  backend: {protocol: TLS}
