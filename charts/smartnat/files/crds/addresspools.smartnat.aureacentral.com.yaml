apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addresspools.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: AddressPool
    listKind: AddressPoolList
    plural: addresspools
    singular: addresspool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.addresses
      name: Addresses
      type: string
    - jsonPath: .status.ports
      name: Ports
      type: string
    - jsonPath: .status.usedPorts
      name: Used
      type: integer
    - jsonPath: .spec.announce
      name: Announce
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Redundant")].status
      name: Redundant
      priority: 1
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
        description: >-
          Grants addresses to namespaces. Once any pool exists, every address needs a
          grant.
        properties:
          spec:
            description: What is granted, and to whom.
            properties:
              addresses:
                description: >-
                  The addresses that are granted. Ports are allocated on those that a NAT node
                  holds, or with announce on any of them.
                items:
                  description: An address, a prefix, or a range such as 198.51.100.10-198.51.100.20.
                  maxLength: 100
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"' + self + '\" is not an address, a prefix or a range; write one like 198.51.100.0/24 or 198.51.100.10-198.51.100.20'"
                    rule: >-
                      isCIDR(self.trim()) || isIP(self.trim()) || (self.contains('-') &&
                      isIP(self.substring(0, self.indexOf('-')).trim()) && isIP(self.substring(self.indexOf('-') +
                      1).trim()) && self.contains('.') != self.contains(':'))
                maxItems: 1024
                type: array
                x-kubernetes-validations:
                - message: is empty; list at least one address or prefix
                  rule: size(self) > 0
              allowEgress:
                description: Whether Mappings on these addresses may set egress.
                type: boolean
              announce:
                description: "How the nodes draw the addresses that are in use: Layer2 (ARP and NDP), BGP, or Hook (the agent's --address-hook). With None, the default, you put them on an interface."
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a way to announce; write None, Layer2, BGP or Hook'"
                  rule: self.trim().lowerAscii() in ['none', 'layer2', 'bgp', 'hook']
              autoAssign:
                description: >-
                  With false, the pool is used only by objects that name it or ask for one of its
                  addresses. The default is true.
                type: boolean
              bgp:
                description: "The routes of a pool with announce: BGP."
                properties:
                  communities:
                    description: The communities of each route.
                    items:
                      description: >-
                        Two numbers such as 65000:100, or no-export, no-advertise, no-export-subconfed
                        or no-peer.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not a community; write two numbers up to 65535 like 65000:100, or no-export, no-advertise, no-export-subconfed or no-peer'"
                        rule: >-
                          self.trim().lowerAscii().matches('^((6553[0-5]|655[0-2][0-9]|65[0-4][0-9]{2}|6[0-4][0-9]{3}|[0-5]?[0-9]{1,4}):(6553[0-5]|655[0-2][0-9]|65[0-4][0-9]{2}|6[0-4][0-9]{3}|[0-5]?[0-9]{1,4})|no-export|no-advertise|no-export-subconfed|no-peer)$')
                    maxItems: 32
                    type: array
                  localPref:
                    description: The local preference, which only peers in the same AS are sent.
                    type: integer
                    x-kubernetes-validations:
                    - messageExpression: "'%d is not a preference; write a number from 0 to 4294967295'.format([self])"
                      rule: self >= 0 && self <= 4294967295
                  peers:
                    description: The BGPPeers to announce to. The default is all.
                    items:
                      description: The name of a BGPPeer.
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                        rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    maxItems: 64
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              dedicated:
                description: >-
                  Drop TCP and UDP to unmapped ports instead of passing them to the host. The
                  primary address of an interface is exempt. An announced address is always dedicated.
                type: boolean
              edge:
                description: >-
                  Serves the hostnames of Ingresses and Tunnels on this pool. Its nodes must run
                  smartnat edge.
                properties:
                  addresses:
                    description: Addresses of this pool. The default is one of each family, which then stays.
                    items:
                      description: An address of the pool.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not an IP address; write one like 203.0.113.10 or 2001:db8::10'"
                        rule: isIP(self.trim())
                    maxItems: 16
                    type: array
                  baseDomain:
                    description: >-
                      Subdomains go under this name. Point a wildcard DNS record for it at the
                      addresses.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a hostname; write one like app.example.com, without scheme or port'"
                      rule: >-
                        self.trim().lowerAscii().matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*[.]?$')
                  certificateSecret:
                    description: The certificate of the subdomains that name none of their own.
                    properties:
                      name:
                        description: A kubernetes.io/tls Secret in smartnat's own namespace.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                          rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    required:
                    - name
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  httpPort:
                    description: The port for plain HTTP. The default is 80.
                    type: integer
                    x-kubernetes-validations:
                    - messageExpression: "'%d is not a port; write a number from 1 to 65535'.format([self])"
                      rule: self >= 1 && self <= 65535
                  httpsPort:
                    description: The port for TLS. The default is 443.
                    type: integer
                    x-kubernetes-validations:
                    - messageExpression: "'%d is not a port; write a number from 1 to 65535'.format([self])"
                      rule: self >= 1 && self <= 65535
                type: object
                x-kubernetes-preserve-unknown-fields: true
              externalAddresses:
                additionalProperties:
                  description: The address that clients dial.
                  maxLength: 64
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"' + self + '\" is not an IP address; write one like 203.0.113.10 or 2001:db8::10'"
                    rule: isIP(self.trim())
                description: "Behind a 1:1 NAT: from an address of the pool to the public one that statuses and URLs show in its place."
                maxProperties: 1024
                type: object
              interfaces:
                description: >-
                  A regular expression for the names of the interfaces to announce on. The
                  default is the interface on the address's subnet.
                maxLength: 256
                type: string
                x-kubernetes-validations:
                - message: is not a regular expression; write one like ^eth[01]$
                  rule: "'a'.matches(self) || !'a'.matches(self)"
              maxPortsPerNamespace:
                description: >-
                  The most ports, chosen or allocated, that one namespace holds on these
                  addresses. Lowering it takes no port away.
                type: integer
                x-kubernetes-validations:
                - messageExpression: "'%d is not in range; write a number from 0 to 1000000000'.format([self])"
                  rule: self >= 0 && self <= 1000000000
              namespaceSelector:
                description: The namespaces that may use the addresses. The default is all.
                properties:
                  matchExpressions:
                    description: Tests that must all hold.
                    items:
                      description: One test.
                      properties:
                        key:
                          description: The label.
                          type: string
                        operator:
                          description: How the label is tested.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For In and NotIn.
                          items:
                            description: A value of the label.
                            type: string
                          maxItems: 1024
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      description: The label's value.
                      type: string
                    description: Labels that must have these values.
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
              nodeSelector:
                description: The NAT nodes that may announce the addresses. The default is all.
                properties:
                  matchExpressions:
                    description: Tests that must all hold.
                    items:
                      description: One test.
                      properties:
                        key:
                          description: The label.
                          type: string
                        operator:
                          description: How the label is tested.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For In and NotIn.
                          items:
                            description: A value of the label.
                            type: string
                          maxItems: 1024
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      description: The label's value.
                      type: string
                    description: Labels that must have these values.
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
              ports:
                description: >-
                  The range to allocate from. The default is 20000-29999. A port that an object
                  chooses itself may be outside it.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: is not a range of ports; write one like 20000-29999
                  rule: type(self) == int || self.matches('^[0-9 ]+(-[0-9 ]+)?$')
              sourceAddresses:
                description: >-
                  Free addresses that the pods can reach, at least one for each node and family.
                  Flows leave from them, and so survive a failover. Only the first 256 of a family
                  are used.
                items:
                  description: An address, a prefix, or a range such as 198.51.100.10-198.51.100.20.
                  maxLength: 100
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"' + self + '\" is not an address, a prefix or a range; write one like 198.51.100.0/24 or 198.51.100.10-198.51.100.20'"
                    rule: >-
                      isCIDR(self.trim()) || isIP(self.trim()) || (self.contains('-') &&
                      isIP(self.substring(0, self.indexOf('-')).trim()) && isIP(self.substring(self.indexOf('-') +
                      1).trim()) && self.contains('.') != self.contains(':'))
                maxItems: 512
                type: array
            required:
            - addresses
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What smartnat made of the spec.
            properties:
              addresses:
                description: >-
                  The pool's addresses that a live NAT node holds. With announce, the first 128
                  that are in use.
                items:
                  type: string
                type: array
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
                description: The packets of the edge's ports, summed over all live nodes.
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
              edge:
                description: Where the edge serves, if the pool has one.
                properties:
                  addresses:
                    description: The addresses that clients dial, and so that DNS should give.
                    items:
                      type: string
                    type: array
                  baseDomain:
                    description: It stays in force while the pool is invalid.
                    type: string
                  ports:
                    description: The ports that the edge holds, on the pool's own addresses.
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
                type: object
              edgeNodes:
                description: One entry from each node that holds an address of the edge.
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
              namespaces:
                additionalProperties:
                  minimum: 0
                  type: integer
                description: The ports of each namespace, as maxPortsPerNamespace counts them.
                type: object
                x-kubernetes-map-type: atomic
              nodes:
                description: One entry from each node that may announce the addresses.
                items:
                  properties:
                    announced:
                      description: How many of the addresses it announces.
                      minimum: 0
                      type: integer
                    claims:
                      description: What it announces of the first 128 addresses in use.
                      items:
                        properties:
                          addresses:
                            description: The addresses that it took together.
                            items:
                              type: string
                            type: array
                          reason:
                            description: Why it took them.
                            type: string
                          since:
                            description: When it took them.
                            type: string
                          term:
                            description: Rises with each move. Of two claims to an address, the higher term holds.
                            minimum: 0
                            type: integer
                        type: object
                      type: array
                    drain:
                      description: Command or Cordon, if it was asked to give up its addresses.
                      type: string
                    message:
                      description: Why it cannot talk to its peers, or to one of them, and the remedy.
                      type: string
                    name:
                      description: The agent's --node-name.
                      type: string
                    obstacles:
                      description: What keeps it from announcing addresses.
                      items:
                        properties:
                          addresses:
                            description: The addresses that it concerns.
                            items:
                              type: string
                            type: array
                          message:
                            description: The cause and the remedy.
                            type: string
                          owned:
                            description: The node is their only owner, so they get no traffic.
                            type: boolean
                          reason:
                            description: AddressInUse, NoInterface, HookFailed or NotAnnounced.
                            type: string
                        type: object
                      type: array
                    ownSourceCause:
                      description: Why its flows to some pod leave from its own address, and so end with it.
                      type: string
                    peersDown:
                      description: The peers that do not answer it.
                      items:
                        type: string
                      type: array
                    reachable:
                      description: The addresses that it knows some node to announce.
                      items:
                        type: string
                      type: array
                    secondSourceAddress:
                      description: The IPv6 one, if it has both.
                      type: string
                    sourceAddress:
                      description: The address that its new flows leave from. The IPv4 one, if it has both.
                      type: string
                    state:
                      description: Active, Standby, Syncing, Drained, Unavailable or Down.
                      type: string
                    synced:
                      description: It has the flows of the other nodes.
                      type: boolean
                    withoutStandby:
                      description: How many of those no other node could take now.
                      minimum: 0
                      type: integer
                  required:
                  - name
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              owners:
                description: Who announces each of the first 128 addresses in use.
                items:
                  properties:
                    address:
                      description: The address that is announced.
                      type: string
                    externalAddress:
                      description: What clients dial, if externalAddresses has the address.
                      type: string
                    nodes:
                      description: The node that announces it, or under BGP up to 16 of them.
                      items:
                        type: string
                      type: array
                    reason:
                      description: "Why it did: Elected, PeerDown, AgentDown, Drained, Released or HasPod."
                      type: string
                    since:
                      description: When the latest of them began to.
                      type: string
                  required:
                  - address
                  type: object
                type: array
              ports:
                description: The range that ports are allocated from.
                type: string
              usedAddresses:
                description: With announce, how many addresses are in use.
                minimum: 0
                type: integer
              usedPorts:
                description: The ports that are held through this pool, chosen or allocated.
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
