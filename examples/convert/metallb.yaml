# Input for: smartnat convert examples/convert/metallb.yaml
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: lan, namespace: metallb-system}
spec:
  addresses: [192.0.2.200-192.0.2.250, "2001:db8:2::100/120"]
---
apiVersion: metallb.io/v1beta1
kind: L2Advertisement
metadata: {name: lan, namespace: metallb-system}
spec:
  ipAddressPools: [lan]
  interfaces: [eth0, bond0.20]
  nodeSelectors:
  - matchLabels: {rack: a}
  - matchLabels: {rack: b}
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: public, namespace: metallb-system, labels: {reach: world}}
spec:
  addresses: [203.0.113.0/24]
  autoAssign: false
  avoidBuggyIPs: true
  serviceAllocation:
    namespaces: [shop, blog]
---
apiVersion: metallb.io/v1beta1
kind: BGPAdvertisement
metadata: {name: upstream, namespace: metallb-system}
spec:
  ipAddressPoolSelectors:
  - matchLabels: {reach: world}
  peers: [tor]
  communities: [customers, "65000:7"]
  localPref: 200
---
apiVersion: metallb.io/v1beta1
kind: Community
metadata: {name: names, namespace: metallb-system}
spec:
  communities:
  - {name: customers, value: "65000:100"}
---
apiVersion: metallb.io/v1beta2
kind: BGPPeer
metadata: {name: tor, namespace: metallb-system}
spec:
  myASN: 65001
  peerASN: 65000
  peerAddress: 192.0.2.254
  holdTime: 30s
  passwordSecret: {name: tor-password}
  bfdProfile: fast
---
apiVersion: metallb.io/v1beta1
kind: BFDProfile
metadata: {name: fast, namespace: metallb-system}
spec: {receiveInterval: 150, transmitInterval: 150, detectMultiplier: 4}
---
# A Service is not converted. It is checked, to see that it will keep its address.
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
  annotations: {metallb.io/address-pool: public}
spec:
  type: LoadBalancer
  ports: [{port: 443}]
status:
  loadBalancer:
    ingress: [{ip: 203.0.113.1, ipMode: VIP}]
