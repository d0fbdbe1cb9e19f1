apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tailnetegresses.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: TailnetEgress
    listKind: TailnetEgressList
    plural: tailnetegresses
    shortNames:
    - tneg
    singular: tailnetegress
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.tailnetRef.name
      name: Tailnet
      type: string
    - jsonPath: .status.tag
      name: Tag
      type: string
    - jsonPath: .status.tailnetIps[0]
      name: IP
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
          Lets the pods of some namespaces reach hosts on a tailnet, under one identity.
          It is honoured only in the controller's namespace.
        properties:
          spec:
            description: Who may reach what.
            properties:
              consumerNamespaces:
                description: >-
                  The namespaces whose pods may use the targets. Pods on the host's network never
                  may.
                items:
                  description: A namespace.
                  maxLength: 253
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                    rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                maxItems: 256
                minItems: 1
                type: array
              hostname:
                description: The node's name. The default comes from the Tailnet's hostnameTemplate.
                type: string
              image:
                description: Replaces the Tailnet's proxy.image.
                type: string
              resources:
                description: Replaces the Tailnet's proxy.resources.
                properties:
                  limits:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    description: The most that a container may use.
                    type: object
                  requests:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    description: What is set aside for a container.
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
              tag:
                description: >-
                  The node's tag, which the policy grants access to. The default comes from the
                  Tailnet's tagTemplate.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a tag; write tag: and then a letter, followed by lower-case letters, digits and hyphens'"
                  rule: self.trim().matches('^(tag:[a-z][-a-z0-9]*)?$')
              tailnetRef:
                description: The tailnet to join. It cannot be changed.
                properties:
                  name:
                    description: The name of a Tailnet.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                      rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                required:
                - name
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: it cannot move to another tailnet; delete it and create it again
                  rule: self.name == oldSelf.name
              targets:
                description: What the consumers may reach. Each becomes a Service and a grant.
                items:
                  description: One port of one host.
                  properties:
                    address:
                      description: An IPv4 or IPv6 address, or a MagicDNS name.
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not an IP address or a lower-case MagicDNS name; give no prefix, URL or port'"
                        rule: isIP(self.trim()) || self.trim().matches('^[a-z0-9][-.a-z0-9]*$')
                    aliases:
                      description: Names that the Tailnet's dns.hostsConfigMap maps to the Service's address.
                      items:
                        description: A DNS name.
                        type: string
                      maxItems: 64
                      type: array
                    name:
                      description: The name of the target's Service, in this namespace.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not the name of a Service; start with a letter, and use lower-case letters, digits and hyphens'"
                        rule: self.trim().matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
                    port:
                      description: The target's port, and its Service's.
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
                  required:
                  - name
                  - address
                  - port
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 50
                minItems: 1
                type: array
            required:
            - tailnetRef
            - consumerNamespaces
            - targets
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What smartnat made of the spec.
            properties:
              authKeyExpiresAt:
                description: When the pre-auth key in the pod's Secret expires.
                type: string
              authKeys:
                description: Hashes that tell which pre-auth keys, and so which nodes, are this egress's.
                items:
                  type: string
                type: array
              conditions:
                description: Ready, TagKnown, Registered, RoutesGranted and TargetsReachable.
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
              hostname:
                description: The name that the node asks for.
                type: string
              nodeId:
                description: The node's id in Headscale.
                type: string
              observedGeneration:
                description: The generation of the spec that this is about.
                type: integer
              pod:
                description: The pod's own report, from which the controller derives the rest.
                properties:
                  consumers:
                    description: How many addresses of consumer pods are admitted.
                    minimum: 0
                    type: integer
                  error:
                    description: Why the maps are not up to date.
                    type: string
                  health:
                    description: The warnings of tailscaled.
                    items:
                      type: string
                    type: array
                  name:
                    description: The pod's name.
                    type: string
                  nodeId:
                    description: The node's id in Headscale.
                    type: string
                  observedGeneration:
                    description: The generation of the spec that is in the maps.
                    type: integer
                  state:
                    description: Running, or another state of tailscaled, or Down.
                    type: string
                  tailnetIps:
                    description: The node's addresses.
                    items:
                      type: string
                    type: array
                  targets:
                    description: The targets that are in the maps, without reasons.
                    items:
                      properties:
                        counters:
                          description: Since the pod started. In is from consumers to the target.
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
                        listenPort:
                          description: The port of the pod that the Service forwards to.
                          maximum: 65535
                          minimum: 0
                          type: integer
                        message:
                          description: What is wrong with the target, and the remedy.
                          type: string
                        name:
                          description: The target's name, and its Service's.
                          type: string
                        present:
                          description: The node has that route.
                          type: boolean
                        reachable:
                          description: The last probe connected. For UDP, and without probes, the same as present.
                          type: boolean
                        reason:
                          description: "Why the route is missing: NotAdvertised, NotApproved or NoGrant; NoRoute while Headscale cannot be asked."
                          type: string
                        route:
                          description: >-
                            The /32 or /128 that the node needs a route to. Empty while a name is
                            unresolved.
                          type: string
                      type: object
                    type: array
                type: object
                x-kubernetes-map-type: atomic
              tag:
                description: The tag that this egress holds. No other egress of the server can take it.
                type: string
              tailnetIps:
                description: The node's addresses, which targets see as the source.
                items:
                  type: string
                type: array
              targets:
                description: The targets that are served.
                items:
                  properties:
                    counters:
                      description: Since the pod started. In is from consumers to the target.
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
                    listenPort:
                      description: The port of the pod that the Service forwards to.
                      maximum: 65535
                      minimum: 0
                      type: integer
                    message:
                      description: What is wrong with the target, and the remedy.
                      type: string
                    name:
                      description: The target's name, and its Service's.
                      type: string
                    present:
                      description: The node has that route.
                      type: boolean
                    reachable:
                      description: The last probe connected. For UDP, and without probes, the same as present.
                      type: boolean
                    reason:
                      description: "Why the route is missing: NotAdvertised, NotApproved or NoGrant; NoRoute while Headscale cannot be asked."
                      type: string
                    route:
                      description: >-
                        The /32 or /128 that the node needs a route to. Empty while a name is
                        unresolved.
                      type: string
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
