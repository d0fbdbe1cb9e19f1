apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tailnetingresses.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: TailnetIngress
    listKind: TailnetIngressList
    plural: tailnetingresses
    shortNames:
    - tning
    singular: tailnetingress
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.tailnetRef.name
      name: Tailnet
      type: string
    - jsonPath: .status.dnsName
      name: DNS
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
        description: Exposes Services to some peers of a tailnet, under one identity.
        properties:
          spec:
            description: What is exposed, and to whom.
            properties:
              allowFrom:
                description: >-
                  The peers that the generated policy admits. Each must match the Tailnet's
                  policy.ingressSourceAllowlist.
                items:
                  description: A group, a tag, a user or any other source of a grant.
                  maxLength: 253
                  type: string
                maxItems: 64
                minItems: 1
                type: array
              exposes:
                description: The ports of the node, and the Service behind each.
                items:
                  description: One port of the node, or one name on a port.
                  properties:
                    alias:
                      description: "For http: also serve the name that the Tailnet's dns.ingressAliasTemplate gives."
                      type: boolean
                    backend:
                      description: Where it leads.
                      properties:
                        namespace:
                          description: >-
                            The Service's namespace. The default is this one. In any other, the Service
                            must name this one in its annotation
                            smartnat.aureacentral.com/tailnet-ingress-namespaces.
                          type: string
                        port:
                          description: A port of the Service.
                          type: integer
                          x-kubernetes-validations:
                          - messageExpression: "'%d is not a port; write a number from 1 to 65535'.format([self])"
                            rule: self >= 1 && self <= 65535
                        service:
                          description: The Service's name.
                          maxLength: 253
                          type: string
                          x-kubernetes-validations:
                          - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                            rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                        tls:
                          description: "For http: speak verified TLS to the pods."
                          properties:
                            caConfigMapRef:
                              description: The authorities to trust, in the namespace of the ingress.
                              properties:
                                key:
                                  description: The entry that holds the PEM.
                                  type: string
                                name:
                                  description: A ConfigMap.
                                  maxLength: 253
                                  type: string
                                  x-kubernetes-validations:
                                  - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                                    rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                              required:
                              - key
                              - name
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            serverName:
                              description: The name to send and to verify. It does not change the Host header.
                              type: string
                          required:
                          - caConfigMapRef
                          - serverName
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - port
                      - service
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    dnsLabel:
                      description: "For http: what stands for {name} in its DNS names. The default is the object's name."
                      type: string
                    mode:
                      description: l4, the default, forwards packets. http ends TLS and proxies requests.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not a mode; write l4 or http'"
                        rule: self.trim().lowerAscii() in ['', 'l4', 'http']
                    name:
                      description: Names it in the status.
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                        rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    port:
                      description: The port that peers dial.
                      type: integer
                      x-kubernetes-validations:
                      - messageExpression: "'%d is not a port; write a number from 1 to 65535'.format([self])"
                        rule: self >= 1 && self <= 65535
                    protocol:
                      description: "For l4: tcp or udp, in any letter case. The default is tcp."
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not a supported protocol; write tcp or udp'"
                        rule: self.trim().lowerAscii() in ['', 'tcp', 'udp']
                    timeouts:
                      description: For http.
                      properties:
                        backendRequest:
                          description: >-
                            How long a pod may take for the head of its response, once it has the request.
                            The default is 30s, and 0s is no limit.
                          type: string
                        request:
                          description: >-
                            How long a request and its whole response may take. The default, 0s, is no
                            limit.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  - backend
                  - port
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 50
                minItems: 1
                type: array
              hostname:
                description: The node's name. The default comes from the Tailnet's ingressHostnameTemplate.
                type: string
              resources:
                description: >-
                  Merged over the Tailnet's proxy.resources, within its limits. Only cpu, memory
                  and ephemeral-storage.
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
                  Tailnet's ingressTagTemplate.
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
              tls:
                description: The certificate of the HTTP exposes. The default is the Tailnet's defaults.tls.
                properties:
                  issuerRef:
                    description: The cert-manager issuer that is asked for a certificate with all the names.
                    properties:
                      group:
                        description: Only cert-manager.io, which is the default.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: "'\"' + self + '\" is not the group of cert-manager; write cert-manager.io'"
                          rule: self.trim().lowerAscii() in ['', 'cert-manager.io']
                      kind:
                        description: Issuer, the default, which is in the namespace of the ingress; or ClusterIssuer.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: "'\"' + self + '\" is not a kind of issuer; write Issuer or ClusterIssuer'"
                          rule: self.trim().lowerAscii() in ['', 'issuer', 'clusterissuer']
                      name:
                        description: The issuer's name.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                          rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    required:
                    - name
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  secretName:
                    description: A TLS Secret in the namespace of the ingress.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - allowFrom
            - exposes
            - tailnetRef
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What smartnat made of the spec.
            properties:
              authKeyExpiresAt:
                description: When the pre-auth key in the pod's Secret expires.
                type: string
              conditions:
                description: >-
                  Ready, TagKnown, Granted, Registered and BackendsReachable. With an HTTP expose
                  also TLSReady.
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
              dnsName:
                description: The node's name by the Tailnet's dns.ingressNameTemplate.
                type: string
              exposes:
                description: Each expose of the spec.
                items:
                  properties:
                    backend:
                      description: The Service and its port.
                      type: string
                    counters:
                      description: >-
                        Since the pod started. In is from peers to the Service. For http, a flow is a
                        request.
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
                    dnsAliases:
                      description: "For http: its alias, if it asked for one and got it."
                      items:
                        type: string
                      type: array
                    dnsName:
                      description: "For http: its name."
                      type: string
                    listenPort:
                      description: The port that peers dial.
                      maximum: 65535
                      minimum: 0
                      type: integer
                    message:
                      description: The cause and the remedy.
                      type: string
                    name:
                      description: The expose's name.
                      type: string
                    reachable:
                      description: "The last probe connected, with a verified handshake if the backend has tls. For UDP, and without probes: the Service has a ready pod."
                      type: boolean
                    reason:
                      description: Why it is not served as its spec says.
                      type: string
                    tlsReady:
                      description: "For http: the edge serves it, with an unexpired certificate for its names."
                      type: boolean
                  type: object
                type: array
              hostname:
                description: The name that the node asks for.
                type: string
              hosts:
                description: The names and aliases of the HTTP exposes. Without any such expose, dnsName.
                items:
                  type: string
                type: array
              nodeId:
                description: The node's id in Headscale.
                type: string
              observedGeneration:
                description: The generation of the spec that this is about.
                type: integer
              pod:
                description: The pod's own report, from which the controller derives the rest.
                properties:
                  configHash:
                    description: The hash of the controller's configuration that the pod serves.
                    type: string
                  error:
                    description: Why the maps are not up to date.
                    type: string
                  exposes:
                    description: The exposes that are in the maps.
                    items:
                      properties:
                        backend:
                          description: The Service and its port.
                          type: string
                        counters:
                          description: >-
                            Since the pod started. In is from peers to the Service. For http, a flow is a
                            request.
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
                        dnsAliases:
                          description: "For http: its alias, if it asked for one and got it."
                          items:
                            type: string
                          type: array
                        dnsName:
                          description: "For http: its name."
                          type: string
                        listenPort:
                          description: The port that peers dial.
                          maximum: 65535
                          minimum: 0
                          type: integer
                        message:
                          description: The cause and the remedy.
                          type: string
                        name:
                          description: The expose's name.
                          type: string
                        reachable:
                          description: "The last probe connected, with a verified handshake if the backend has tls. For UDP, and without probes: the Service has a ready pod."
                          type: boolean
                        reason:
                          description: Why it is not served as its spec says.
                          type: string
                        tlsReady:
                          description: "For http: the edge serves it, with an unexpired certificate for its names."
                          type: boolean
                      type: object
                    type: array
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
                  state:
                    description: Running, or another state of tailscaled, or Down.
                    type: string
                  tailnetIps:
                    description: The node's addresses.
                    items:
                      type: string
                    type: array
                  tlsError:
                    description: Why an HTTP expose has no usable certificate.
                    type: string
                  tlsNotAfter:
                    description: When the certificate that is served expires.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              tag:
                description: The tag that this ingress holds.
                type: string
              tailnetIps:
                description: The node's addresses, which peers dial.
                items:
                  type: string
                type: array
              tlsNotAfter:
                description: When the certificate that is served expires.
                type: string
              tlsSecretName:
                description: The Secret of this namespace that has the certificate.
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
