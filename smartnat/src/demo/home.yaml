apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Tunnel
metadata: {name: site}
spec:
  protocol: http
  subdomain: app
  upstream: {url: "http://site:80"}
---
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Tunnel
metadata: {name: echo-tcp}
spec:
  protocol: tcp
  allowedSources: [198.51.100.0/24]
  upstream: {url: "tcp://echo:7"}
---
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Tunnel
metadata: {name: echo-udp}
spec:
  protocol: udp
  allowedSources: [198.51.100.0/24]
  upstream: {url: "udp://echo:7"}
