# Signalling and 10,000 media ports. Media that the pod sends first leaves from its public port.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Mapping
metadata:
  name: sip
spec:
  addresses: [203.0.113.11]
  serviceName: sip
  ports:
  - {port: 5060, protocol: udp}
  - {port: 10000, endPort: 19999, protocol: udp}
  egress: true
---
apiVersion: v1
kind: Service
metadata:
  name: sip
spec:
  sessionAffinity: ClientIP # a caller's signalling and media reach one pod
  ports:
  - {name: sip, port: 5060, protocol: UDP}
  - {name: rtp, port: 10000, protocol: UDP} # only the first port of the range
