apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: mappings.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: Mapping
    listKind: MappingList
    plural: mappings
    singular: mapping
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.summary.addresses
      name: Address
      type: string
    - jsonPath: .status.summary.ports
      name: Ports
      type: string
    - jsonPath: .spec.serviceName
      name: Service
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
        description: Publishes a Service on external addresses and ports.
        properties:
          spec:
            description: What to publish, where, and for whom.
            properties:
              addresses:
                description: >-
                  External IPv4 and IPv6 addresses. A NAT node serves those that are on its
                  interfaces. Give either these or pool.
                items:
                  description: An IP address.
                  maxLength: 64
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"' + self + '\" is not an IP address; write one like 203.0.113.10 or 2001:db8::10'"
                    rule: isIP(self.trim())
                maxItems: 64
                type: array
                x-kubernetes-validations:
                - message: is empty; list at least one address of a NAT node, or name a pool instead
                  rule: size(self) > 0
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
              egress:
                description: >-
                  What the pods start through the NAT node leaves from the Mapping's address. The
                  default is the agent's --egress.
                type: boolean
              healthCheck:
                description: >-
                  Each NAT node probes the backends of every TCP port. One that fails takes no
                  new flows there, unless all fail.
                properties:
                  failureThreshold:
                    description: How many probes in a row must fail. The default is 3.
                    type: integer
                    x-kubernetes-validations:
                    - messageExpression: "'%d is not in range; write a number from 1 to 1000'.format([self])"
                      rule: self >= 1 && self <= 1000
                  interval:
                    description: The time from one probe of a backend to the next. The default is 10s.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a duration from 100ms to 1h; write one like 10s'"
                      rule: >-
                        self.matches('^([0-9]{1,6}([.][0-9]+)?(h|m|s|ms))+$') && duration(self) >=
                        duration('100ms') && duration(self) <= duration('1h')
                  path:
                    description: What an http probe asks for. The default is /.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a path; write one like /healthz, and percent-encode spaces and non-ASCII letters'"
                      rule: self.trim().matches('^/[!-~]*$')
                  timeout:
                    description: How long a probe may take. The default is 2s.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a duration from 100ms to 1m; write one like 2s'"
                      rule: >-
                        self.matches('^([0-9]{1,6}([.][0-9]+)?(h|m|s|ms))+$') && duration(self) >=
                        duration('100ms') && duration(self) <= duration('1m')
                  type:
                    description: >-
                      tcp opens a connection. http also sends a GET, and wants a status from 200 to
                      399. The default is tcp, or http if there is a path.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a type of probe; write tcp or http'"
                      rule: self.trim().lowerAscii() in ['tcp', 'http']
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: path is only for type http; set that type, or remove the path
                  rule: "!has(self.path) || !has(self.type) || self.type.trim().lowerAscii() == 'http'"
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
              limits:
                description: Each holds on one node, for all ports together.
                properties:
                  maxFlows:
                    description: The most flows that are open at once.
                    type: integer
                    x-kubernetes-validations:
                    - messageExpression: "'%d is not in range; write a number from 1 to 1000000000'.format([self])"
                      rule: self >= 1 && self <= 1000000000
                  newFlowsPerSecond:
                    description: The most new flows a second.
                    type: integer
                    x-kubernetes-validations:
                    - messageExpression: "'%d is not in range; write a number from 1 to 1000000000'.format([self])"
                      rule: self >= 1 && self <= 1000000000
                  newFlowsPerSecondPerSource:
                    description: The most new flows a second from one client.
                    type: integer
                    x-kubernetes-validations:
                    - messageExpression: "'%d is not in range; write a number from 1 to 1000000000'.format([self])"
                      rule: self >= 1 && self <= 1000000000
                type: object
                x-kubernetes-preserve-unknown-fields: true
              mode:
                description: Always service, which is the default.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a mode; write service, or leave the field out'"
                  rule: self.trim().lowerAscii() in ['', 'service']
              pool:
                description: "The AddressPool to take addresses from: one for each family of the Service. They are chosen once, and status.ports shows them."
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                  rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
              ports:
                description: The ports to publish on every address.
                items:
                  description: One external port, or a range.
                  properties:
                    endPort:
                      description: >-
                        The last port of a range. Later ports keep their offset from the first one's
                        target.
                      type: integer
                      x-kubernetes-validations:
                      - messageExpression: "'%d is not a port; write a number from 1 to 65535'.format([self])"
                        rule: self >= 1 && self <= 65535
                    port:
                      description: >-
                        The port that clients connect to. Without it, one is allocated from the
                        address's AddressPool.
                      type: integer
                      x-kubernetes-validations:
                      - messageExpression: "'%d is not a port; write a number from 1 to 65535'.format([self])"
                        rule: self >= 1 && self <= 65535
                    protocol:
                      description: tcp or udp, in any letter case. The default is tcp.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not a supported protocol; write tcp or udp'"
                        rule: self.trim().lowerAscii() in ['', 'tcp', 'udp']
                    servicePort:
                      description: >-
                        A port of the Service, by number or by name, and not its targetPort. The
                        default is port, which 0 also means.
                      maximum: 65535
                      minimum: 0
                      pattern: ^ *[-0-9]*[a-zA-Z][-a-zA-Z0-9]* *$
                      x-kubernetes-int-or-string: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: has no port; give port, or only servicePort to have one allocated
                    rule: has(self.port) || has(self.servicePort)
                  - message: endPort needs a port that is not above it; give the range's first port
                    rule: "!has(self.endPort) || (has(self.port) && self.endPort >= self.port)"
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - message: is empty; list at least one port
                  rule: size(self) > 0
              preserveClientIP:
                description: >-
                  Pods see the client's address, so on other nodes they need the return path, or
                  routes back through the NAT node. The default is the agent's --preserve-client-ip.
                type: boolean
              serviceName:
                description: The Service, in the Mapping's namespace, whose endpoints get the traffic.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not the name of a Service; give only the name, in lower case'"
                  rule: self.trim().matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
              timeouts:
                description: How long an established flow may be idle.
                properties:
                  tcp:
                    description: For TCP connections. The default is 2h4m.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a duration from 1s to 720h; write one like 30s, 5m or 2h4m'"
                      rule: >-
                        self.matches('^([0-9]{1,6}([.][0-9]+)?(h|m|s|ms))+$') && duration(self) >=
                        duration('1s') && duration(self) <= duration('720h')
                  udp:
                    description: For UDP flows. The default is 5m, and 10s on port 53.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a duration from 1s to 720h; write one like 30s, 5m or 2h4m'"
                      rule: >-
                        self.matches('^([0-9]{1,6}([.][0-9]+)?(h|m|s|ms))+$') && duration(self) >=
                        duration('1s') && duration(self) <= duration('720h')
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - ports
            - serviceName
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: >-
                has no addresses; list at least one address of a NAT node, or name a pool
                instead
              rule: has(self.addresses) || has(self.pool)
            - message: pool cannot go with addresses; remove one of the two
              rule: "!has(self.pool) || !has(self.addresses)"
            - message: >-
                healthCheck probes only TCP ports, and this Mapping has none; add one, or
                remove healthCheck
              rule: "!has(self.healthCheck) || self.ports.exists(it, !has(it.protocol) || it.protocol.trim().lowerAscii() != 'udp')"
            - message: addresses times ports is more than 4096; split the Mapping
              rule: "!has(self.addresses) || size(self.addresses) * size(self.ports) <= 4096"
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
              configuredAddresses:
                additionalProperties:
                  properties:
                    podIPs:
                      description: >-
                        The pods that take new flows on this address, unless they fail a node's health
                        check.
                      items:
                        type: string
                      type: array
                  type: object
                description: The addresses that some node serves.
                type: object
                x-kubernetes-map-type: atomic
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
                    description: >-
                      Dropped packets, or the requests and connections that an edge refused, by
                      reason.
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
              invalid:
                description: "\"no\", or why the spec cannot be accepted as it is written."
                type: string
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
                          description: >-
                            Dropped packets, or the requests and connections that an edge refused, by
                            reason.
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
                      description: The cause and the remedy, unless the reason is Programmed and all is well.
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
                description: The ports that this Mapping holds. No other object can take them.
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
              serviceVIP:
                description: The ClusterIP of the Service. Traffic goes straight to the pods, not through it.
                type: string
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
            type: object
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
