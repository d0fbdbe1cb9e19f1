apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tunnels.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: Tunnel
    listKind: TunnelList
    plural: tunnels
    singular: tunnel
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.url
      name: URL
      type: string
    - jsonPath: .spec.upstream.url
      name: Upstream
      type: string
    - jsonPath: .status.summary.backends
      name: Backends
      type: integer
    - jsonPath: .status.summary.sources
      name: Sources
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Publishes one port of a Service on a reserved TCP or UDP port.
        properties:
          spec:
            description: What to publish, and for whom.
            properties:
              allowedSources:
                description: >-
                  The clients that are served. Empty means everyone. A list with only IPv4
                  prefixes admits no IPv6 client, and the other way round.
                items:
                  description: A prefix, or one address.
                  maxLength: 64
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"' + self + '\" is not a prefix; write one like 198.51.100.0/24 or 2001:db8::/32'"
                    rule: isCIDR(self.trim()) || isIP(self.trim())
                maxItems: 10000
                type: array
              ipPolicies:
                description: >-
                  IPPolicies of this namespace. A client must pass allowedSources and every one
                  of them. One that is missing admits nobody.
                items:
                  description: The name of an IPPolicy.
                  maxLength: 253
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                    rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                maxItems: 16
                type: array
              pool:
                description: >-
                  The AddressPool to allocate from. The default is any that is granted to the
                  namespace.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                  rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
              portOrAlias:
                description: >-
                  The alias or the port of a TCPEndpoint in this namespace. Without it, the
                  Tunnel gets a port for as long as it exists.
                x-kubernetes-int-or-string: true
              preserveClientIP:
                description: >-
                  Pods see the client's address, so on other nodes they need the return path, or
                  routes back through the NAT node. The default is false.
                type: boolean
              protocol:
                description: tcp or udp.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a supported protocol; write tcp or udp'"
                  rule: self.trim().lowerAscii() in ['tcp', 'udp']
              upstream:
                description: Where connections go.
                properties:
                  url:
                    description: >-
                      tcp://SERVICE:PORT or udp://SERVICE:PORT, with a Service of this namespace and
                      one of its ports.
                    maxLength: 300
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not the URL of a Service; write one like tcp://postgres:5432'"
                      rule: >-
                        self.trim().lowerAscii().matches('^udp://.+:[0-9]+/?$') ||
                        self.trim().lowerAscii().matches('^tcp://.+:[0-9]+/?$')
                required:
                - url
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - protocol
            - upstream
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: pool cannot go with portOrAlias; set the pool on the TCPEndpoint
              rule: "!has(self.pool) || !has(self.portOrAlias)"
          status:
            description: What smartnat made of the spec.
            properties:
              conditions:
                description: Ready is true when this generation of the spec is in effect.
                items:
                  properties:
                    lastTransitionTime:
                      description: When status last changed.
                      type: string
                    message:
                      description: The field, the value and the remedy.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this is about.
                      type: integer
                    reason:
                      description: The state, or what is wrong, in one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: What is observed, such as Ready.
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              counters:
                description: The sum over all live nodes.
                properties:
                  bytesIn:
                    description: Bytes from clients to pods.
                    minimum: 0
                    type: integer
                  bytesOut:
                    description: Bytes from pods to clients.
                    minimum: 0
                    type: integer
                  dropped:
                    additionalProperties:
                      minimum: 0
                      type: integer
                    description: Dropped packets, by reason.
                    type: object
                  flowsActive:
                    description: Flows that are open now.
                    minimum: 0
                    type: integer
                  flowsTotal:
                    description: Flows that were ever opened.
                    minimum: 0
                    type: integer
                  packetsIn:
                    description: Packets from clients to pods.
                    minimum: 0
                    type: integer
                  packetsOut:
                    description: Packets from pods to clients.
                    minimum: 0
                    type: integer
                  packetsTc:
                    description: Packets of both directions that TC forwarded.
                    minimum: 0
                    type: integer
                  packetsXdp:
                    description: Packets of both directions that XDP forwarded.
                    minimum: 0
                    type: integer
                type: object
                x-kubernetes-map-type: atomic
              nodes:
                description: One entry from each node that holds one of the addresses.
                items:
                  properties:
                    counters:
                      description: The totals of this node.
                      properties:
                        bytesIn:
                          description: Bytes from clients to pods.
                          minimum: 0
                          type: integer
                        bytesOut:
                          description: Bytes from pods to clients.
                          minimum: 0
                          type: integer
                        dropped:
                          additionalProperties:
                            minimum: 0
                            type: integer
                          description: Dropped packets, by reason.
                          type: object
                        flowsActive:
                          description: Flows that are open now.
                          minimum: 0
                          type: integer
                        flowsTotal:
                          description: Flows that were ever opened.
                          minimum: 0
                          type: integer
                        packetsIn:
                          description: Packets from clients to pods.
                          minimum: 0
                          type: integer
                        packetsOut:
                          description: Packets from pods to clients.
                          minimum: 0
                          type: integer
                        packetsTc:
                          description: Packets of both directions that TC forwarded.
                          minimum: 0
                          type: integer
                        packetsXdp:
                          description: Packets of both directions that XDP forwarded.
                          minimum: 0
                          type: integer
                      type: object
                      x-kubernetes-map-type: atomic
                    healthCheck:
                      description: What this node's probes have found, for a Mapping with healthCheck.
                      properties:
                        failed:
                          description: How many of them have failed.
                          minimum: 0
                          type: integer
                        failures:
                          description: The first 16 that have failed.
                          items:
                            properties:
                              backend:
                                description: Its address and port.
                                type: string
                              reason:
                                description: Why its last probe failed.
                                type: string
                            type: object
                          type: array
                        message:
                          description: What that means for new flows.
                          type: string
                        probed:
                          description: How many backends are probed. Each address and TCP port counts once.
                          minimum: 0
                          type: integer
                      type: object
                    interfaces:
                      description: The interfaces that hold the addresses.
                      items:
                        properties:
                          mode:
                            description: xdp or tc.
                            type: string
                          name:
                            description: The interface's name.
                            type: string
                          reason:
                            description: Why XDP does not run here.
                            type: string
                        type: object
                      type: array
                    message:
                      description: The cause and the remedy, unless the reason is Programmed.
                      type: string
                    name:
                      description: The agent's --node-name.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this is about.
                      type: integer
                    reason:
                      description: Programmed, or why this node does not serve every port.
                      type: string
                    recentDrops:
                      description: The last eight different drops on this node, the latest first.
                      items:
                        properties:
                          destination:
                            description: The address and port that it was sent to.
                            type: string
                          protocol:
                            description: tcp or udp.
                            type: string
                          reason:
                            description: Why it was dropped.
                            type: string
                          source:
                            description: Its source address, as it reached the node.
                            type: string
                          time:
                            description: When such a packet was last dropped.
                            type: string
                        type: object
                      type: array
                  required:
                  - name
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              ports:
                description: The port that this Tunnel holds.
                items:
                  properties:
                    address:
                      description: The external address.
                      type: string
                    allocated:
                      description: The port has a PortReservation.
                      type: boolean
                    endPort:
                      description: The last port of a range.
                      maximum: 65535
                      minimum: 0
                      type: integer
                    port:
                      description: The external port.
                      maximum: 65535
                      minimum: 0
                      type: integer
                    protocol:
                      description: tcp or udp.
                      type: string
                    servicePort:
                      description: >-
                        The port of the Service, by number. 0 while the Service has no port of the name
                        asked for.
                      maximum: 65535
                      minimum: 0
                      type: integer
                  required:
                  - address
                  - protocol
                  - port
                  - servicePort
                  type: object
                type: array
              summary:
                description: The columns of kubectl get.
                properties:
                  addresses:
                    description: The first address, and how many more there are.
                    type: string
                  backends:
                    description: How many pods take new flows.
                    minimum: 0
                    type: integer
                  ports:
                    description: The first ports, and how many more there are.
                    type: string
                  sources:
                    description: >-
                      The first policy or allowed prefix and how many more there are, or OPEN for
                      everyone.
                    type: string
                type: object
              url:
                description: Where clients connect, as tcp://ADDRESS:PORT or udp://ADDRESS:PORT.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
