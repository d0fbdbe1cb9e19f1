# Input for: smartnat convert --address 203.0.113.10 examples/convert/ingress-nginx.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: tcp-services, namespace: ingress-nginx}
data:
  "2222": forge/git:22
  "9418": forge/git:daemon
---
apiVersion: v1
kind: ConfigMap
metadata: {name: udp-services, namespace: ingress-nginx}
data:
  "27015": games/arena:27015
---
# The controller's Service says who may connect.
apiVersion: v1
kind: Service
metadata: {name: ingress-nginx-controller, namespace: ingress-nginx}
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [198.51.100.0/24]
  ports:
  - {name: ssh, port: 2222}
  - {name: git, port: 9418}
  - {name: arena, port: 27015, protocol: UDP}
---
# This one gives the number of the port named daemon.
apiVersion: v1
kind: Service
metadata: {name: git, namespace: forge}
spec:
  ports:
  - {name: ssh, port: 22}
  - {name: daemon, port: 9418}
