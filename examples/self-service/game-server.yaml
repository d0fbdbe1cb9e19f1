# An allocated port, open to everyone within limits. The pod sees each player's own address.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Mapping
metadata:
  name: game
spec:
  addresses: [203.0.113.10]
  serviceName: apps
  ports:
  - {servicePort: 7777, protocol: udp}
  preserveClientIP: true
  timeouts: {udp: 1m}
  limits: {maxFlows: 1000, newFlowsPerSecond: 200, newFlowsPerSecondPerSource: 20}
