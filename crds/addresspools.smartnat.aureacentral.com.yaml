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
                  holds.
                items:
                  description: An address or a prefix.
                  maxLength: 64
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"' + self + '\" is not a prefix; write one like 198.51.100.0/24 or 2001:db8::/32'"
                    rule: isCIDR(self.trim()) || isIP(self.trim())
                maxItems: 1024
                type: array
                x-kubernetes-validations:
                - message: is empty; list at least one address or prefix
                  rule: size(self) > 0
              allowEgress:
                description: Whether Mappings on these addresses may set egress.
                type: boolean
              dedicated:
                description: >-
                  Drop TCP and UDP to unmapped ports instead of passing them to the host. The
                  primary address of an interface is exempt.
                type: boolean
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
              ports:
                description: >-
                  The range to allocate from. The default is 20000-29999. A port that an object
                  chooses itself may be outside it.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: is not a range of ports; write one like 20000-29999
                  rule: type(self) == int || self.matches('^[0-9 ]+(-[0-9 ]+)?$')
            required:
            - addresses
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What smartnat made of the spec.
            properties:
              addresses:
                description: The pool's addresses that a live NAT node holds.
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
                      description: True or False.
                      type: string
                    type:
                      description: Ready.
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              namespaces:
                additionalProperties:
                  minimum: 0
                  type: integer
                description: The ports of each namespace, as maxPortsPerNamespace counts them.
                type: object
                x-kubernetes-map-type: atomic
              ports:
                description: The range that ports are allocated from.
                type: string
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
