image:
  # `cargo xtask dist` builds the image under this name. No registry has it: push it to yours.
  repository: localhost/smartnat
  # Empty: the chart's appVersion. It may end in @sha256:...
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Also serve LoadBalancer Services that have no loadBalancerClass, on the addresses that they have.
# Stop any other load balancer that serves them first.
defaultLoadBalancer: false

# Let the edge reach upstreams outside an object's own namespace. Whoever may write an Ingress or a
# Tunnel can then publish anything that a NAT node reaches.
allowExternalUpstreams: false
# Serve a hostname only if its namespace has a Domain for it.
requireDomain: false

# Variables for the agent and the controller, or for the connector. Every flag of `smartnat run` has one.
env: []
# - {name: SMARTNAT_BACKEND_CIDRS, value: 10.244.0.0/16}

agent:
  # The NAT nodes. To use a label of your own, add it and set this one to null.
  nodeSelector:
    smartnat.aureacentral.com/nat: "true"
  # Probes and metrics, on the node's own address.
  port: 9750
  # Also those of the return path's and the cleanup's pods. The agent alone gets NET_BIND_SERVICE too.
  capabilities: [BPF, NET_ADMIN, PERFMON]
  # Under SELinux, the default type of a container may use neither bpf() nor the host's folders.
  # Other nodes ignore this.
  seLinuxOptions: {type: spc_t, level: s0}
  # For nodes that have nothing mounted on /sys/fs/bpf, such as kind's. Adds a privileged init container.
  mountBpffs: false
  env: []
  # - {name: SMARTNAT_MAX_FLOWS, value: "1000000"}
  podAnnotations: {}
  priorityClassName: ""
  affinity: {}
  tolerations:
  - operator: Exists
  # The kernel charges the flow tables to the pod that made them, so size a limit for them too.
  resources:
    requests: {cpu: 50m, memory: 256Mi}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 1}
  service:
    type: ClusterIP
    annotations: {}
  # More containers, such as one that serves failover.addressHook. They share the node's network.
  sidecars: []
  # More volumes of the pod, and more mounts of the agent's container. Its image has no shell.
  volumes: []
  volumeMounts: []

# For AddressPools with `announce`. Nothing listens until there is one.
failover:
  # TCP and UDP between the NAT nodes, on each one's own address.
  peerPort: 7950
  # A Secret whose entry `key` has the agents' shared key. Empty: smartnat-peer-key, which
  # `helm install` makes and `helm upgrade` keeps. `helm template` and Argo CD never make it.
  existingSecret: ""
  # Empty: 100ms. A node that misses three is down.
  heartbeatInterval: ""
  # Empty: 120s. How long a node that still forwards keeps its addresses without an agent.
  # It is also BGP's graceful restart time, up to 4095s.
  takeoverAfter: ""
  # For `announce: Hook`: a sidecar's http:// URL, or the path of a mounted program.
  addressHook: ""
  # The Secrets that BGPPeers name in passwordSecret. Each has the entry `password`.
  bgpSecrets: []

# Shows pods on other nodes their clients' addresses, with a small agent on every node.
returnPath:
  enabled: false
  # A Secret whose entry `key` has the key of the return path. Empty: smartnat-return-key, which
  # `helm install` makes and `helm upgrade` keeps while `enabled` is true. `helm template` and Argo CD never make it.
  existingSecret: ""
  # UDP between the NAT nodes and all others, in both directions.
  port: 7951
  # `auto` wraps packets only across routers. Set `always` where the network checks addresses, as clouds do.
  tunnel: auto
  # Probes and metrics, on each node's own address.
  httpPort: 9751
  env: []
  # - {name: SMARTNAT_INTERFACES, value: ^eth1$}
  affinity: {}
  priorityClassName: ""
  resources:
    requests: {cpu: 10m, memory: 96Mi}

# Serves hostnames on ports 80 and 443 of each AddressPool that has `edge`. It runs beside each agent,
# with the agent's nodeSelector, affinity, tolerations and seLinuxOptions, and may read every Secret.
edge:
  enabled: false
  acme:
    # Empty: order no certificates. Setting it agrees to that CA's terms.
    directory: ""
    # directory: https://acme-v02.api.letsencrypt.org/directory
    email: ""
    # For a private CA: a Secret whose entry `ca.crt` verifies the ACME server.
    caSecret: ""
  # IP[:PORT] of the DNS server that checks hostnames. Empty: the node's.
  dnsResolver: ""
  # ClusterFirstWithHostNet lets it resolve the cluster's names, as for a CA in the cluster.
  dnsPolicy: ""
  # A line of JSON in the pod's log for each request.
  accessLog: true
  # How long a pod that is replaced waits for its open connections.
  drainSeconds: 30
  # Probes and metrics, on the node's own address.
  port: 9752
  # More flags of `smartnat edge`.
  extraArgs: []
  # - --upstream-timeout=5m
  env: []
  podAnnotations: {}
  priorityClassName: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# Installed with the edge, and with the connector.
ingressClass:
  create: true
  name: smartnat
  # Also serve Ingresses that name no class.
  default: false

controller:
  # One is elected. Forwarding depends on none.
  replicaCount: 1
  nodeSelector: {}
  env: []
  podAnnotations: {}
  priorityClassName: ""
  affinity: {}
  tolerations: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  strategy: {}
  service:
    type: ClusterIP
    annotations: {}

# Installs a connector instead of a gateway: one unprivileged Deployment that dials a gateway elsewhere.
# It also takes edge.acme, edge.dnsResolver, edge.accessLog and edge.drainSeconds.
connector:
  # Either of `credentials` turns it on too.
  enabled: false
  replicas: 2
  nodeSelector: {}
  priorityClassName: ""
  affinity: {}
  tolerations: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
# The connector's API key, from `smartnat key create` on the gateway. Give one of these two, or
# SMARTNAT_API_KEY in extraEnv. A changed Secret needs no restart.
credentials:
  # The chart puts it in the Secret smartnat-api-key. --set-file keeps it off the command line.
  apiKey: ""
  # A Secret whose entry `api-key` has it.
  existingSecret: ""
# The one namespace whose objects the connector serves. Empty: all.
watchNamespace: ""
# Variables and annotations of the connector's pods, as for a secret injector.
extraEnv: []
# - {name: HTTPS_PROXY, value: "http://proxy.example.com:3128"}
podAnnotations: {}

crds:
  # They upgrade with the chart, and stay when it is uninstalled.
  install: true

cleanup:
  # After `helm uninstall`, a Job detaches smartnat from each NAT node, and corrects each status.
  enabled: true
  # Set this under Argo CD. The Job's ClusterRole and its binding are then installed, and stay.
  argocd: false

# The first two need the Prometheus Operator's CRDs. The dashboard is a ConfigMap for Grafana's sidecar.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  # Also a PodMonitor for the pods of the tailnet kinds.
  tailnetPods: false
alerts:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
