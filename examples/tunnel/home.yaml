# For the cluster at home, which runs the connector. See docs/tunnel.md.
#
# A site at https://shop.example.com. The TunnelAccount must list that name. Create its certificate first:
#   kubectl create secret tls shop-tls --cert tls.crt --key tls.key
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Tunnel
metadata:
  name: shop
spec:
  protocol: http
  domain: shop.example.com
  tlsTermination:
    secretName: shop-tls
  upstream:
    url: http://web:80
---
# A database on the gateway's port 5432, for one network. The port outlives both objects.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: TCPEndpoint
metadata:
  name: postgres
spec:
  alias: postgres
  port: 5432
  reclaimPolicy: Retain
---
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Tunnel
metadata:
  name: postgres
spec:
  protocol: tcp
  portOrAlias: postgres
  upstream:
    url: tcp://postgres:5432
  allowedSources: [198.51.100.0/24]
---
# DNS over UDP. The gateway picks the port from its pool's range, and status.url shows it.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Tunnel
metadata:
  name: dns
spec:
  protocol: udp
  upstream:
    url: udp://dns:53
