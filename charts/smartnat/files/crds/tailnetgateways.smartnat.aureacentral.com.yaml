apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tailnetgateways.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: TailnetGateway
    listKind: TailnetGatewayList
    plural: tailnetgateways
    shortNames:
    - tngw
    singular: tailnetgateway
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.tailnetRef.name
      name: Tailnet
      type: string
    - jsonPath: .status.ipv4
      name: IP
      type: string
    - jsonPath: .status.serviceIP
      name: Service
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
          A subnet router in the controller's namespace, whose identity outlasts its pod.
          It is suspended until suspend is false.
        properties:
          spec:
            description: The router, its zone and its forwards.
            properties:
              authKeySecretRef:
                description: A pre-auth key of your own. Without it, the controller mints one.
                properties:
                  key:
                    description: The entry that holds the key. The default is TS_AUTHKEY.
                    type: string
                  name:
                    description: A Secret in the controller's namespace. It is only read.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                      rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                required:
                - name
                type: object
                x-kubernetes-preserve-unknown-fields: true
              deletionPolicy:
                description: >-
                  Retain, the default, leaves everything running when this object is deleted.
                  Delete removes what the controller made for it, with its node and its key.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a deletion policy; write Retain or Delete'"
                  rule: self.trim().lowerAscii() in ['', 'retain', 'delete']
              dns:
                description: The zone that it serves.
                properties:
                  extraZones:
                    description: Zones that are forwarded to other servers.
                    items:
                      description: One zone.
                      properties:
                        upstreams:
                          description: The servers that are asked.
                          items:
                            description: An address, with a port unless that is 53.
                            type: string
                          maxItems: 8
                          minItems: 1
                          type: array
                        zone:
                          description: The zone's name.
                          type: string
                      required:
                      - upstreams
                      - zone
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 16
                    type: array
                  image:
                    description: The image with CoreDNS, with a version or a digest.
                    type: string
                  serviceClusterIP:
                    description: >-
                      The address of that Service, to which the cluster's own DNS can forward the
                      zone.
                    type: string
                  serviceName:
                    description: A Service of type ClusterIP for the zone, in the controller's namespace.
                    type: string
                  staticRecords:
                    description: Names of your own in the zone. No ingress can take one.
                    items:
                      description: One record. A name may have several addresses, or one target.
                      properties:
                        address:
                          description: For an A or AAAA record.
                          type: string
                        name:
                          description: One label, below the zone.
                          maxLength: 253
                          type: string
                          x-kubernetes-validations:
                          - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                            rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                        target:
                          description: "For a CNAME record: another whole name in the zone."
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 128
                    type: array
                  wildcardAddress:
                    description: The answer for any other name in the zone.
                    type: string
                  zone:
                    description: It gets the Tailnet's ingress names and egress aliases that lie in it.
                    type: string
                required:
                - image
                - serviceClusterIP
                - serviceName
                - zone
                type: object
                x-kubernetes-preserve-unknown-fields: true
              forwards:
                description: >-
                  Ports of the node's addresses and of service.loadBalancerIP that lead peers
                  elsewhere.
                items:
                  description: One port.
                  properties:
                    name:
                      description: Names it in the status.
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                        rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    port:
                      description: The port that peers dial. 53 is the zone's.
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
                    targetAddress:
                      description: Where it leads. Only peers that dial in the same address family are served.
                      type: string
                    targetPort:
                      description: The target's port.
                      type: integer
                      x-kubernetes-validations:
                      - messageExpression: "'%d is not a port; write a number from 1 to 65535'.format([self])"
                        rule: self >= 1 && self <= 65535
                  required:
                  - name
                  - port
                  - targetAddress
                  - targetPort
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 16
                type: array
              hostname:
                description: The node's name.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                  rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
              image:
                description: >-
                  The image with tailscaled, with a version or a digest. The default is the
                  Tailnet's proxy.tailscaleImage.
                type: string
              replicas:
                description: 1, the default, or 0 to stop the pod.
                type: integer
                x-kubernetes-validations:
                - messageExpression: "'%d is not in range; write a number from 0 to 1'.format([self])"
                  rule: self >= 0 && self <= 1
              routes:
                description: What it advertises, besides service.tailnetLBCIDR.
                properties:
                  advertiseEgressTargets:
                    description: >-
                      Also advertise each address that an egress of this Tailnet has as a target,
                      unless a node has it. The default is true.
                    type: boolean
                  lan:
                    description: The networks behind the gateway.
                    items:
                      description: A prefix, or a single address.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not a prefix; write one like 198.51.100.0/24 or 2001:db8::/32'"
                        rule: isCIDR(self.trim()) || isIP(self.trim())
                    maxItems: 128
                    minItems: 1
                    type: array
                required:
                - lan
                type: object
                x-kubernetes-preserve-unknown-fields: true
              service:
                description: Its Service of type LoadBalancer, whose address is the zone's name server.
                properties:
                  loadBalancerClass:
                    description: The Service's class.
                    type: string
                  loadBalancerIP:
                    description: The address that the Service asks for.
                    type: string
                  poolLabels:
                    additionalProperties:
                      type: string
                    description: Labels of the Service, for the selector of a pool.
                    type: object
                  tailnetLBCIDR:
                    description: The route that leads peers to loadBalancerIP.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a prefix; write one like 198.51.100.0/24 or 2001:db8::/32'"
                      rule: isCIDR(self.trim()) || isIP(self.trim())
                required:
                - loadBalancerIP
                - tailnetLBCIDR
                type: object
                x-kubernetes-preserve-unknown-fields: true
              stateSecretRef:
                description: Where tailscaled keeps the node's identity.
                properties:
                  name:
                    description: A Secret in the controller's namespace. It is created if it is missing.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                      rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                required:
                - name
                type: object
                x-kubernetes-preserve-unknown-fields: true
              suspend:
                description: While true, which is the default, nothing is made or changed.
                type: boolean
              tags:
                description: The tags of a new node. The default is tag:fabric.
                items:
                  description: A tag.
                  type: string
                maxItems: 16
                minItems: 1
                type: array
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
            required:
            - dns
            - hostname
            - routes
            - service
            - stateSecretRef
            - tailnetRef
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What smartnat made of the spec.
            properties:
              authKeys:
                description: Hashes that tell which pre-auth keys were minted for this gateway.
                items:
                  type: string
                type: array
              conditions:
                description: >-
                  Ready. Unless it is suspended, also WorkloadCurrent, Registered, RoutesInSync,
                  DNSReady, ServiceReady, ClusterDNSForward and StaleNodes.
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
              forwards:
                description: The forwards that are served.
                items:
                  properties:
                    counters:
                      description: Since the pod started. In is from peers to the target.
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
                    message:
                      description: Why its target cannot be reached.
                      type: string
                    name:
                      description: The forward's name.
                      type: string
                  type: object
                type: array
              ipv4:
                description: The node's IPv4 address.
                type: string
              ipv6:
                description: The node's IPv6 address.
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
                  clusterDnsError:
                    description: Why the cluster's DNS does not answer for the zone.
                    type: string
                  configHash:
                    description: The hash of the controller's configuration that the pod serves.
                    type: string
                  dnsError:
                    description: Why CoreDNS does not serve the latest zone.
                    type: string
                  error:
                    description: Why the maps are not up to date.
                    type: string
                  forwards:
                    description: The forwards that are in the maps.
                    items:
                      properties:
                        counters:
                          description: Since the pod started. In is from peers to the target.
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
                        message:
                          description: Why its target cannot be reached.
                          type: string
                        name:
                          description: The forward's name.
                          type: string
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
                  splitDns:
                    description: >-
                      The servers to which Headscale sends peers for the zone. It is absent if
                      tailscaled does not say.
                    items:
                      type: string
                    type: array
                  state:
                    description: Running, or another state of tailscaled, or Down.
                    type: string
                  tailnetIps:
                    description: The node's addresses.
                    items:
                      type: string
                    type: array
                type: object
                x-kubernetes-map-type: atomic
              routePlan:
                description: A change of routes waits until it has stood for the quiet period.
                properties:
                  appliedHash:
                    description: The hash of the routes that the pod is told to advertise.
                    type: string
                  pendingHash:
                    description: The hash of the routes that wait.
                    type: string
                  pendingSince:
                    description: Since when they wait.
                    type: string
                type: object
              routesAdvertised:
                description: What the node advertises, as Headscale has it.
                items:
                  type: string
                type: array
              routesApproved:
                description: Those of them that are approved.
                items:
                  type: string
                type: array
              serviceIP:
                description: The address that a load balancer has given its Service.
                type: string
              staleNodes:
                description: The ids of earlier nodes of this gateway. smartnat never deletes them.
                items:
                  type: string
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
