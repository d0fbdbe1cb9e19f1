# Only the office reaches /admin, and no page may be framed.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: TrafficPolicy
metadata:
  name: guard
spec:
  policy:
    on_http_request:
    - expressions: ["req.url.path.startsWith('/admin')"]
      actions:
      - type: restrict-ips
        config: {allow: [198.51.100.0/24]}
    on_http_response:
    - actions:
      - type: add-headers
        config:
          headers: {x-frame-options: DENY}
