# Input for: smartnat convert examples/convert/tuna.yaml
apiVersion: k8s.tuna.am/v1alpha1
kind: TCPEndpoint
metadata: {name: ledger, namespace: billing}
spec:
  alias: ledger-db
  reclaimPolicy: Retain
---
apiVersion: k8s.tuna.am/v1alpha1
kind: Tunnel
metadata:
  name: ledger
  namespace: billing
  labels: {team: billing}
spec:
  protocol: tcp
  portOrAlias: ledger-db
  apiKeySecretRef: {name: billing-key}
  upstream:
    url: tcp://ledger:5432
