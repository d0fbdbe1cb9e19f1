# Every NAT node announces the Mapping's addresses to a router, which spreads clients over them.
# docs/bgp.md has the router's side. ../backends.yaml has the Service "web" for file mode.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: BGPPeer
metadata:
  name: tor
spec:
  myASN: 65001
  peerASN: 65000
  peerAddress: 192.0.2.254
  passwordSecret: {name: tor}
  bfd: {interval: 100ms, multiplier: 3}
---
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: AddressPool
metadata:
  name: public
spec:
  addresses: [203.0.113.8/29, "2001:db8::10/125"] # on no subnet of the nodes
  announce: BGP
  sourceAddresses: [10.0.0.240/29, "fd00:10::f0/125"] # unused, on the subnet toward the pods
  bgp: {communities: ["65000:100"]}
---
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Mapping
metadata:
  name: web
spec:
  addresses: [203.0.113.10, "2001:db8::10"]
  allowedSources: [198.51.100.0/24, "2001:db8:a::/48"]
  serviceName: web
  ports:
  - {port: 8000, servicePort: 80}
  - {port: 8000, servicePort: 53, protocol: UDP}
