apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: domainreservations.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: DomainReservation
    listKind: DomainReservationList
    plural: domainreservations
    singular: domainreservation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.namespace
      name: Holder
      type: string
    - jsonPath: .spec.owner.name
      name: Owner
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
          The record that a namespace holds a hostname, which the controller writes. Its
          name is the hostname, with x--wildcard in place of an asterisk.
        properties:
          spec:
            description: The name and its holder.
            properties:
              adopted:
                description: A Domain found it in place, so it is never deleted.
                type: boolean
              domain:
                description: >-
                  A hostname or a wildcard. An asterisk alone stands for the rules that name no
                  host.
                type: string
              namespace:
                description: The namespace that holds the name.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                  rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
              owner:
                description: The Domain that uses it now.
                properties:
                  name:
                    description: The Domain's name.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                      rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                  uid:
                    description: Tells the owner from a later object of the same name.
                    type: string
                required:
                - name
                type: object
                x-kubernetes-preserve-unknown-fields: true
              reclaimPolicy:
                description: >-
                  Delete if it ends with its owner, or without one, when no second namespace asks
                  for the name any more. The default is Retain.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a reclaim policy; write Delete or Retain'"
                  rule: self.trim().lowerAscii() in ['delete', 'retain']
            required:
            - domain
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
