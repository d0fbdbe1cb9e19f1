# Hostnames are served on ports 80 and 443 of this address. Point *.apps.example.com at it.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: AddressPool
metadata:
  name: public
spec:
  addresses: [203.0.113.10]
  edge:
    baseDomain: apps.example.com
