# Peers reach the cluster's LAN, and resolve names under office.example.com.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: TailnetGateway
metadata: {name: main}
spec:
  tailnetRef: {name: office}
  # Set this to false once the addresses below are yours.
  suspend: true
  hostname: gateway
  stateSecretRef: {name: gateway-state}
  routes:
    lan: [10.210.0.0/24, "fd00:210::/64"]
    # The targets of examples/tailnet/egress.yaml are behind another router.
    advertiseEgressTargets: false
  service: {loadBalancerIP: 10.211.0.53, tailnetLBCIDR: 10.211.0.0/24}
  dns:
    zone: office.example.com
    image: coredns/coredns:1.12.1
    serviceName: tailnet-dns
    serviceClusterIP: 10.96.0.53
    staticRecords:
    - {name: nas, address: 10.210.0.5}
    - {name: files, target: nas.office.example.com}
  forwards:
  - {name: nas-ssh, port: 2222, targetAddress: 10.210.0.5, targetPort: 22}
