# Announces the Mapping's addresses by ARP and NDP. When their node dies, another takes them over
# with the open connections. ../backends.yaml has the Service "web" for file mode.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: AddressPool
metadata:
  name: public
spec:
  addresses: [203.0.113.8/29, "2001:db8::10/125"] # unused addresses of a subnet that the NAT nodes are on
  announce: Layer2
  sourceAddresses: [10.0.0.240/29, "fd00:10::f0/125"] # unused too, on the subnet toward the pods
---
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Mapping
metadata:
  name: web
spec:
  addresses: [203.0.113.10, "2001:db8::10"]
  allowedSources: [198.51.100.0/24, "2001:db8:a::/48"]
  serviceName: web
  ports:
  - {port: 8000, servicePort: 80}
