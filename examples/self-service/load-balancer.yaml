# What a third-party chart makes, given the class.
apiVersion: v1
kind: Service
metadata:
  name: mqtt
spec:
  type: LoadBalancer
  loadBalancerClass: smartnat.aureacentral.com/nat
  loadBalancerSourceRanges: [198.51.100.0/24]
  allocateLoadBalancerNodePorts: false
  ports:
  - {name: mqtt, port: 1883}
