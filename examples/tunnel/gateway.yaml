# For the gateway: the host with the public address. Point *.apps.example.com and shop.example.com at that address.
# Add the TunnelAccount that `smartnat key create` prints. See docs/tunnel.md.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: AddressPool
metadata:
  name: public
spec:
  addresses: [203.0.113.10]
  ports: 20000-29999
  edge:
    baseDomain: apps.example.com
