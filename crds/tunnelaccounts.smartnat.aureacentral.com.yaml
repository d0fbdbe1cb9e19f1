apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tunnelaccounts.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: TunnelAccount
    listKind: TunnelAccountList
    plural: tunnelaccounts
    singular: tunnelaccount
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.ports
      name: Ports
      type: integer
    - jsonPath: .status.domains
      name: Domains
      type: integer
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
        description: Lets connectors publish ports and hostnames through this gateway.
        properties:
          spec:
            description: The keys, and what they may publish.
            properties:
              domains:
                description: The names that it may use beside the subdomains of its pools.
                items:
                  description: A hostname, or a wildcard, which grants every name that is one label longer.
                  maxLength: 253
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"' + self + '\" is not a hostname; write one like app.example.com, without scheme or port'"
                    rule: >-
                      self.trim().lowerAscii().matches('^([*][.])?[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*[.]?$')
                maxItems: 1000
                type: array
              keys:
                description: Each is made by smartnat key create. Removing one ends its sessions.
                items:
                  description: One API key. Only its hash is stored.
                  properties:
                    expires:
                      description: When the key stops working, such as 2030-01-31T12:00:00Z. The default is never.
                      type: string
                    name:
                      description: Names the key in logs, metrics and status.
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                        rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    scopes:
                      description: The default is both.
                      items:
                        description: reserve, to hold Domains and TCPEndpoints, or connect, to serve traffic.
                        maxLength: 16
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: "'\"' + self + '\" is not a scope; write reserve or connect'"
                          rule: self.trim().lowerAscii() in ['reserve', 'connect']
                      maxItems: 2
                      type: array
                    sha256:
                      description: The SHA-256 of the key, in hex.
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: is not a SHA-256; give the 64 hex digits that smartnat key create prints
                        rule: self.trim().matches('^[0-9a-fA-F]{64}$')
                  required:
                  - name
                  - sha256
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 256
                type: array
              limits:
                description: Lowering one takes nothing away.
                properties:
                  domains:
                    description: The most hostnames. The default is 20.
                    type: integer
                    x-kubernetes-validations:
                    - messageExpression: "'%d is not in range; write a number from 0 to 1000000000'.format([self])"
                      rule: self >= 0 && self <= 1000000000
                  ports:
                    description: The most TCP and UDP ports. The default is 20.
                    type: integer
                    x-kubernetes-validations:
                    - messageExpression: "'%d is not in range; write a number from 0 to 1000000000'.format([self])"
                      rule: self >= 0 && self <= 1000000000
                  sessions:
                    description: The most sessions on each node of the gateway. The default is 32.
                    type: integer
                    x-kubernetes-validations:
                    - messageExpression: "'%d is not in range; write a number from 0 to 1000000000'.format([self])"
                      rule: self >= 0 && self <= 1000000000
                type: object
                x-kubernetes-preserve-unknown-fields: true
              pools:
                description: >-
                  The AddressPools that it may use, whatever their namespaceSelector. One of them
                  needs an edge. The default is all, and an empty list grants none.
                items:
                  description: The name of an AddressPool.
                  maxLength: 253
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                    rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                maxItems: 64
                type: array
              ports:
                description: >-
                  The ports that it may choose beside those in its pools' ranges. It then gets
                  their clients, even if a server of the gateway's host listens there.
                items:
                  description: A port, for TCP and UDP.
                  type: integer
                  x-kubernetes-validations:
                  - messageExpression: "'%d is not a port; write a number from 1 to 65535'.format([self])"
                    rule: self >= 1 && self <= 65535
                maxItems: 1000
                type: array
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
              domains:
                description: How many hostnames it has.
                minimum: 0
                type: integer
              ports:
                description: How many ports it has.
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
