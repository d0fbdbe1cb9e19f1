apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bgppeers.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: BGPPeer
    listKind: BGPPeerList
    plural: bgppeers
    singular: bgppeer
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.peerAddress
      name: Address
      type: string
    - jsonPath: .spec.peerASN
      name: ASN
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Established")].status
      name: Established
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
        description: "A router that the NAT nodes announce the pools with announce: BGP to."
        properties:
          spec:
            description: The session.
            properties:
              bfd:
                description: >-
                  Turns on BFD, with which the router notices a dead node sooner than the hold
                  time.
                properties:
                  interval:
                    description: The time between packets, from 10ms to 1m. The default is 100ms.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not an interval from 10ms to 1m; write one like 100ms'"
                      rule: >-
                        self.matches('^([0-9]{1,6}([.][0-9]+)?(h|m|s|ms))+$') && duration(self) >=
                        duration('10ms') && duration(self) <= duration('1m')
                  multiplier:
                    description: How many packets may be missed, from 2 to 255. The default is 3.
                    type: integer
                    x-kubernetes-validations:
                    - messageExpression: "'%d is not a multiplier; write a number from 2 to 255'.format([self])"
                      rule: self >= 2 && self <= 255
                type: object
                x-kubernetes-preserve-unknown-fields: true
              ebgpMultiHop:
                description: Whether the router is more than one hop away.
                type: boolean
              enableGracefulRestart:
                description: >-
                  Whether the router keeps the routes while an agent restarts. The default is
                  true.
                type: boolean
              holdTime:
                description: How long either side may be silent, from 3s to 18h. The default is 9s.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a hold time from 3s to 18h; write one like 9s'"
                  rule: >-
                    self.matches('^([0-9]{1,6}([.][0-9]+)?(h|m|s|ms))+$') && duration(self) >=
                    duration('3s') && duration(self) <= duration('18h')
              myASN:
                description: The AS number of the nodes.
                type: integer
                x-kubernetes-validations:
                - messageExpression: "'%d is not an AS number; write a number from 1 to 4294967295'.format([self])"
                  rule: self >= 1 && self <= 4294967295
              nodeSelectors:
                description: A node has a session if any of these selects it. The default is all nodes.
                items:
                  description: Labels of a node.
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
                maxItems: 16
                type: array
              passwordSecret:
                description: >-
                  The Secret with the TCP MD5 password. The agent reads it from the file
                  NAME/password in its --bgp-secrets-dir.
                properties:
                  name:
                    description: The name of the Secret.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                      rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                required:
                - name
                type: object
                x-kubernetes-preserve-unknown-fields: true
              peerASN:
                description: The AS number of the router.
                type: integer
                x-kubernetes-validations:
                - messageExpression: "'%d is not an AS number; write a number from 1 to 4294967295'.format([self])"
                  rule: self >= 1 && self <= 4294967295
              peerAddress:
                description: The address of the router.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not an IP address; write one like 10.0.0.1 or 2001:db8::1'"
                  rule: isIP(self.trim())
              peerPort:
                description: The port of the router. The default is 179.
                type: integer
                x-kubernetes-validations:
                - messageExpression: "'%d is not a port; write a number from 1 to 65535'.format([self])"
                  rule: self >= 1 && self <= 65535
              sourceAddress:
                description: The node's address to connect from. The default is the route's source.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not an IP address; write one like 10.0.0.1 or 2001:db8::1'"
                  rule: self.trim() == '' || isIP(self.trim())
            required:
            - myASN
            - peerASN
            - peerAddress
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
              nodes:
                description: One entry from each node that has a session with the router, or tries to.
                items:
                  properties:
                    bfd:
                      description: The state of the BFD session, such as Up.
                      type: string
                    lastError:
                      description: Why the session last failed.
                      type: string
                    name:
                      description: The agent's --node-name.
                      type: string
                    prefixes:
                      description: How many prefixes the router has been sent.
                      minimum: 0
                      type: integer
                    session:
                      description: The state of the BGP session, such as Established.
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
