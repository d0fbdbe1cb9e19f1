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
        description: >-
          Publishes one port of a Service, on a reserved TCP or UDP port or under a
          hostname.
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
              apiKeySecretRef:
                description: "For a connector: the Tunnel runs under this key, which must be one of the same gateway."
                properties:
                  name:
                    description: A Secret of this namespace, with the key in api-key.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                      rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                required:
                - name
                type: object
                x-kubernetes-preserve-unknown-fields: true
              description:
                description: A note for people.
                maxLength: 255
                type: string
              domain:
                description: >-
                  A whole hostname, or a wildcard for one label. One that ends in .internal is
                  reached only by forward-internal from this namespace.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a hostname; write one like app.example.com, without scheme or port'"
                  rule: >-
                    self.trim().lowerAscii().matches('^([*][.])?[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*[.]?$')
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
              mutualTls:
                description: Clients must present a certificate.
                properties:
                  caSecretName:
                    description: A Secret of this namespace, whose ca.crt signs the clients' certificates.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                      rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                required:
                - caSecretName
                type: object
                x-kubernetes-preserve-unknown-fields: true
              pool:
                description: >-
                  The AddressPool to allocate from, or whose edge serves the host. The default is
                  one that is granted to the namespace.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                  rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
              portOrAlias:
                description: >-
                  The alias or the port of a TCPEndpoint in this namespace. Without it, the
                  Tunnel gets a port for as long as it exists. At a connector, a udp Tunnel may give the
                  port that it wants.
                x-kubernetes-int-or-string: true
              preserveClientIP:
                description: >-
                  Pods see the client's address, so on other nodes they need the return path, or
                  routes back through the NAT node. The default is false.
                type: boolean
              protocol:
                description: http or tls for a hostname on the edge; tcp or udp for a port.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a supported protocol; write http, tls, tcp or udp'"
                  rule: self.trim().lowerAscii() in ['tcp', 'udp', 'http', 'tls']
              subdomain:
                description: >-
                  One label under the pool's baseDomain. With neither this nor domain, the Tunnel
                  has a random subdomain for as long as it exists.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a subdomain; write one label of up to 63 letters, digits and hyphens'"
                  rule: self.trim().lowerAscii().matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
              tlsTermination:
                description: Where TLS ends, and with which certificate.
                properties:
                  minVersion:
                    description: "The oldest TLS version that clients may use: \"1.2\", the default, or \"1.3\"."
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a supported TLS version; write 1.2 or 1.3, in quotes'"
                      rule: self.trim().lowerAscii() in ['1.2', '1.3']
                  secretName:
                    description: >-
                      A kubernetes.io/tls Secret of this namespace. The default is the pool's
                      certificate for a subdomain, and otherwise one by ACME.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                      rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                  terminateAt:
                    description: >-
                      edge, the default, or upstream, which passes TLS through and needs the protocol
                      tls.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a place to end TLS; write edge or upstream'"
                      rule: self.trim().lowerAscii() in ['edge', 'upstream']
                type: object
                x-kubernetes-preserve-unknown-fields: true
              trafficPolicy:
                description: >-
                  The rules for its connections and requests. If they are missing or wrong, it
                  serves nobody.
                properties:
                  inline:
                    description: The rules, as in a TrafficPolicy's spec.policy.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  targetRef:
                    description: A TrafficPolicy to use instead.
                    properties:
                      name:
                        description: The name of a TrafficPolicy of this namespace.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                          rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    required:
                    - name
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              upstream:
                description: >-
                  Where connections go. It may be left out if trafficPolicy answers or forwards
                  every request.
                properties:
                  protocol:
                    description: http1, the default, or http2, which gRPC needs.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a protocol of upstreams; write http1 or http2'"
                      rule: self.trim().lowerAscii() in ['http1', 'http2']
                  proxyProtocolVersion:
                    description: "1 or 2: each connection starts with a PROXY protocol header. With the protocol tcp, only a connector can send it."
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: is not a version of the PROXY protocol; write 1 or 2
                      rule: string(self) in ['1', '2']
                  tls:
                    description: For an https or tls upstream.
                    properties:
                      caSecretName:
                        description: >-
                          A Secret of this namespace. Its ca.crt replaces the system's roots, and its
                          tls.crt and tls.key, if it has them, are the edge's client certificate.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                          rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                      serverName:
                        description: The name to send and to check. The default is the URL's host.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: "'\"' + self + '\" is not a hostname; write one like app.example.com, without scheme or port'"
                          rule: >-
                            self.trim().lowerAscii().matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*[.]?$')
                      verify:
                        description: >-
                          Whether its certificate is checked. The default is true with caSecretName and
                          for an upstream outside the cluster, and false for a Service.
                        type: boolean
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  url:
                    description: >-
                      SCHEME://SERVICE:PORT, with a Service of this namespace and one of its ports.
                      The scheme is http or https for the protocol http, tcp or tls for tls, and
                      otherwise the protocol.
                    maxLength: 300
                    type: string
                required:
                - url
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - protocol
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: pool cannot go with portOrAlias; set the pool on the TCPEndpoint
              rule: "!has(self.pool) || !has(self.portOrAlias)"
            - message: subdomain cannot go with domain; give only one of the two
              rule: "!has(self.subdomain) || !has(self.domain)"
            - message: upstream is missing; give its url
              rule: has(self.upstream) || has(self.trafficPolicy)
            - fieldPath: .upstream.url
              messageExpression: "'\"' + self.upstream.url + '\" is not the URL of a Service; write one like tcp://postgres:5432'"
              rule: "!has(self.upstream) || self.protocol.trim().lowerAscii() in ['http', 'tls'] || self.upstream.url.trim().lowerAscii().matches('^udp://.+:[0-9]+/?$') || self.upstream.url.trim().lowerAscii().matches('^tcp://.+:[0-9]+/?$')"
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
                  requests:
                    description: "For a host: the requests that were answered."
                    minimum: 0
                    type: integer
                  responses:
                    additionalProperties:
                      minimum: 0
                      type: integer
                    description: "For a host: the responses by class, such as 2xx."
                    type: object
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
                        requests:
                          description: "For a host: the requests that were answered."
                          minimum: 0
                          type: integer
                        responses:
                          additionalProperties:
                            minimum: 0
                            type: integer
                          description: "For a host: the responses by class, such as 2xx."
                          type: object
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
              pool:
                description: The AddressPool whose edge serves the host.
                type: string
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
                description: >-
                  Where clients connect, as https://HOST, tls://HOST:PORT, tcp://ADDRESS:PORT or
                  udp://ADDRESS:PORT.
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
