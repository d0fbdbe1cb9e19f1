apiVersion: smartnat.aureacentral.com/v1alpha1
kind: AddressPool
metadata: {name: public}
spec:
  addresses: [203.0.113.10]
  announce: Layer2
  sourceAddresses: [10.244.1.241, 10.244.1.242]
