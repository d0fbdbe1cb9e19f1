# A database on a port that outlives both objects.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: TCPEndpoint
metadata:
  name: postgres
spec:
  alias: postgres
  pool: shared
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
    url: tcp://apps:5432
  ipPolicies: [office]
