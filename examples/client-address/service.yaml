# Its pods see their clients: on a NAT node as it is, and on any node with the return path.
apiVersion: v1
kind: Service
metadata:
  name: mail
spec:
  type: LoadBalancer
  loadBalancerClass: smartnat.aureacentral.com/nat
  allocateLoadBalancerNodePorts: false
  externalTrafficPolicy: Local
  ipFamilyPolicy: PreferDualStack
  selector: {app: mail}
  ports:
  - {name: smtp, port: 25}
  - {name: syslog, port: 514, protocol: UDP}
