# Once any pool exists, every address needs a grant.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: AddressPool
metadata:
  name: shared
spec:
  addresses: [203.0.113.10]
  ports: 20000-29999
  maxPortsPerNamespace: 100
---
# An address for one team's calls, on which nothing but their ports answers.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: AddressPool
metadata:
  name: voice
spec:
  addresses: [203.0.113.11]
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: default}
  dedicated: true
  allowEgress: true
