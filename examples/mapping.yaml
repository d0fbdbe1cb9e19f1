# Publishes two ports of the Service "web" to one office network.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Mapping
metadata:
  name: web
spec:
  addresses: [203.0.113.10, "2001:db8::10"] # already on an interface of a NAT node
  allowedSources: [198.51.100.0/24, "2001:db8:a::/48"]
  serviceName: web
  ports:
  - {port: 8000, servicePort: 80}
  - {port: 5353, servicePort: 53, protocol: udp}
  timeouts: {tcp: 1h, udp: 30s}
