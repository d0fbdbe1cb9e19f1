# The office network, less its guest range.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: IPPolicy
metadata:
  name: office
spec:
  rules:
  - {cidr: 198.51.100.0/24, action: allow}
  - {cidr: 198.51.100.128/25, action: deny}
