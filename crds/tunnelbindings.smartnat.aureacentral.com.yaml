apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tunnelbindings.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: TunnelBinding
    listKind: TunnelBindingList
    plural: tunnelbindings
    singular: tunnelbinding
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.account
      name: Account
      type: string
    - jsonPath: .status.url
      name: URL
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
          The record of one port or hostname of a TunnelAccount, which the agents write.
          Deleting it frees that, until a connector asks again.
        properties:
          spec:
            description: The port or the name, and the sites that use it.
            properties:
              account:
                description: The TunnelAccount that holds it.
                type: string
              claim:
                description: >-
                  The hostname, the alias of a reserved port, or the site and the Tunnel that own
                  a port.
                type: string
              creator:
                description: The site that has reserved it. Only that one can release it.
                type: string
              formerPort:
                description: The port that the connector had before, which it gets if that is free.
                type: integer
                x-kubernetes-validations:
                - messageExpression: "'%d is not a port; write a number from 1 to 65535'.format([self])"
                  rule: self >= 1 && self <= 65535
              pool:
                description: The AddressPool that was asked for.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                  rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
              port:
                description: The port that was asked for.
                type: integer
                x-kubernetes-validations:
                - messageExpression: "'%d is not a port; write a number from 1 to 65535'.format([self])"
                  rule: self >= 1 && self <= 65535
              protocol:
                description: tcp or udp for a port. A hostname has none.
                type: string
              retained:
                description: It stays when no site uses it.
                type: boolean
              users:
                description: In the order of their arrival.
                items:
                  description: One cluster, folder of files or command that asks for it.
                  properties:
                    expires:
                      description: When it is removed, unless it connects again.
                      type: string
                    holder:
                      description: The Domain or the TCPEndpoint that reserves it there.
                      type: string
                    mode:
                      description: "While the site serves it: Http or Tls if the gateway ends TLS, and otherwise Passthrough."
                      type: string
                    object:
                      description: The Tunnel or the Ingress that uses it there.
                      type: string
                    site:
                      description: The connector's --site, after r- if its key may reserve and c- if it may not.
                      type: string
                    sources:
                      description: >-
                        The longest prefix that has a client decides. One after an exclamation mark
                        denies.
                      items:
                        description: A prefix.
                        type: string
                      maxItems: 20000
                      type: array
                  required:
                  - site
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 64
                type: array
            required:
            - account
            - claim
            type: object
            x-kubernetes-preserve-unknown-fields: true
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
