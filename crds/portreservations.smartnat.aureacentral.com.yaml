apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: portreservations.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: PortReservation
    listKind: PortReservationList
    plural: portreservations
    singular: portreservation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.namespace
      name: Holder
      type: string
    - jsonPath: .spec.owner.kind
      name: Kind
      type: string
    - jsonPath: .spec.owner.name
      name: Owner
      type: string
    - jsonPath: .spec.alias
      name: Alias
      type: string
    - jsonPath: .spec.reclaimPolicy
      name: Reclaim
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
          The record of one allocated port, which the controller writes. Its name is
          PROTOCOL-ADDRESS-PORT.
        properties:
          spec:
            description: The port and its holder.
            properties:
              address:
                description: The external address.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not an IP address; write one like 203.0.113.10 or 2001:db8::10'"
                  rule: isIP(self.trim())
              adopted:
                description: A TCPEndpoint found it in place, so it is never deleted.
                type: boolean
              alias:
                description: The alias by which a TCPEndpoint finds or adopts it.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not an alias; use up to 64 letters, digits, hyphens, dots and underscores, not only digits'"
                  rule: self.trim().matches('^[-._a-zA-Z0-9]+$') && !self.trim().matches('^[0-9]+$')
              namespace:
                description: The namespace that holds the port.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                  rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
              owner:
                description: The object that uses it now.
                properties:
                  kind:
                    description: Mapping, TCPEndpoint, Tunnel or TunnelBinding.
                    type: string
                  name:
                    description: The owner's name.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                      rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                  uid:
                    description: Tells the owner from a later object of the same name.
                    type: string
                required:
                - kind
                - name
                type: object
                x-kubernetes-preserve-unknown-fields: true
              port:
                description: The external port.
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
              reclaimPolicy:
                description: Delete if it ends with its owner. The default is Retain.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a reclaim policy; write Delete or Retain'"
                  rule: self.trim().lowerAscii() in ['delete', 'retain']
              servicePort:
                description: The port of a Mapping's Service that it leads to.
                type: integer
                x-kubernetes-validations:
                - messageExpression: "'%d is not a port; write a number from 1 to 65535'.format([self])"
                  rule: self >= 1 && self <= 65535
              servicePortName:
                description: That port's name, if the Mapping asks for it by name.
                type: string
            required:
            - address
            - port
            - namespace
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
            type: object
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
