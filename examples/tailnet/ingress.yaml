# The group staff reaches two Services of the namespace shop. Put a certificate for both names there first:
#   kubectl -n shop create secret tls orders-tls --cert=FILE --key=FILE
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: TailnetIngress
metadata: {name: orders, namespace: shop}
spec:
  tailnetRef: {name: office}
  allowFrom: ["group:staff"]
  tls: {secretName: orders-tls}
  exposes:
  # https://orders-shop.office.example.com, and by its alias https://orders.office.example.com
  - {name: web, port: 443, mode: http, alias: true, backend: {service: web, port: 80}}
  - {name: postgres, port: 5432, backend: {service: db, port: 5432}}
  - {name: statsd, port: 8125, protocol: udp, backend: {service: db, port: 8125}}
