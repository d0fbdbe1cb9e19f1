# Has --address-hook move the addresses, as a cloud needs; see hook-aws.sh.
# ../backends.yaml has the Service "web" for file mode.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: AddressPool
metadata:
  name: cloud
spec:
  addresses: [10.0.0.10] # a private address of the NAT nodes' subnet
  announce: Hook
  externalAddresses: {10.0.0.10: 203.0.113.10} # the public one that the cloud translates to it
  sourceAddresses: [10.0.0.240] # it moves with the address, so one is enough
---
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Mapping
metadata:
  name: web
spec:
  addresses: [10.0.0.10]
  allowedSources: [198.51.100.0/24]
  serviceName: web
  ports:
  - {port: 8000, servicePort: 80}
