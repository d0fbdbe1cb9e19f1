apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tcpendpoints.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: TCPEndpoint
    listKind: TCPEndpointList
    plural: tcpendpoints
    singular: tcpendpoint
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.alias
      name: Alias
      type: string
    - jsonPath: .status.host
      name: Host
      type: string
    - jsonPath: .status.port
      name: Port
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
        description: Reserves a TCP port on a shared address, for a Tunnel to publish a Service on.
        properties:
          spec:
            description: What to reserve.
            properties:
              alias:
                description: The name by which a Tunnel of this namespace finds the port.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not an alias; use up to 64 letters, digits, hyphens, dots and underscores, not only digits'"
                  rule: self.trim().matches('^[-._a-zA-Z0-9]+$') && !self.trim().matches('^[0-9]+$')
              pool:
                description: >-
                  The AddressPool to allocate from. The default is any that is granted to the
                  namespace.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                  rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
              port:
                description: The port to reserve. The default is a free one of the pool's range.
                type: integer
                x-kubernetes-validations:
                - messageExpression: "'%d is not a port; write a number from 1 to 65535'.format([self])"
                  rule: self >= 1 && self <= 65535
              reclaimPolicy:
                description: >-
                  Delete, the default, frees the port when this object is deleted. Retain keeps
                  it for the next TCPEndpoint of this namespace with the same alias.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a reclaim policy; write Delete or Retain'"
                  rule: self.trim().lowerAscii() in ['delete', 'retain']
            required:
            - alias
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What smartnat made of the spec.
            properties:
              address:
                description: The pool's own address, if its externalAddresses put another in host.
                type: string
              adopted:
                description: The reservation was there before this object, and is never deleted with it.
                type: boolean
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
              host:
                description: The external address.
                type: string
              port:
                description: The external port.
                maximum: 65535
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
