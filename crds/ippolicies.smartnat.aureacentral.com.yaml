apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ippolicies.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: IPPolicy
    listKind: IPPolicyList
    plural: ippolicies
    singular: ippolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.ruleCount
      name: Rules
      type: integer
    - jsonPath: .status.userCount
      name: Users
      type: integer
    - jsonPath: .spec.description
      name: Description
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
        description: Rules about clients' addresses, for the Mappings and Tunnels of one namespace.
        properties:
          spec:
            description: Who is admitted.
            properties:
              description:
                description: A note for people, which kubectl get shows.
                maxLength: 255
                type: string
              rules:
                description: >-
                  Deny wins over allow. With an allow rule, only what is allowed is admitted;
                  with only deny rules, everything else is. No rules admit nobody.
                items:
                  description: One rule.
                  properties:
                    action:
                      description: allow or deny.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not an action; write allow or deny'"
                        rule: self.trim().lowerAscii() in ['allow', 'deny']
                    cidr:
                      description: A prefix, or one address.
                      maxLength: 49
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not a prefix; write one like 198.51.100.0/24 or 2001:db8::/32'"
                        rule: isCIDR(self.trim()) || isIP(self.trim())
                  required:
                  - cidr
                  - action
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 100000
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
              ruleCount:
                description: How many different rules it has.
                minimum: 0
                type: integer
              userCount:
                description: How many objects refer to it.
                minimum: 0
                type: integer
              users:
                description: The first 256 of them, as KIND/NAME.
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
