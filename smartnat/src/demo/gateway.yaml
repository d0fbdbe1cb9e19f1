apiVersion: smartnat.aureacentral.com/v1alpha1
kind: AddressPool
metadata: {name: public}
spec:
  addresses: [203.0.113.10]
  ports: 20000-20099
  edge: {addresses: [203.0.113.10], baseDomain: example.com}
