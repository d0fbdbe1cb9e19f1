apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trafficpolicies.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: TrafficPolicy
    listKind: TrafficPolicyList
    plural: trafficpolicies
    singular: trafficpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.userCount
      name: Users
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
          Rules for connections and requests, for the Ingresses and Tunnels of one
          namespace.
        properties:
          spec:
            description: What is done to the traffic.
            properties:
              modules:
                description: Common settings, which take effect before the rules of policy.
                properties:
                  compression:
                    description: Compresses responses for the clients that accept it.
                    properties:
                      enabled:
                        description: The default is false.
                        type: boolean
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  headers:
                    description: Changes the headers of requests and responses.
                    properties:
                      request:
                        description: For what the upstream gets.
                        properties:
                          add:
                            additionalProperties:
                              description: A value.
                              type: string
                            description: From a header's name to its value, which is taken as it is written.
                            type: object
                          remove:
                            description: The headers to remove, before any is added.
                            items:
                              description: The name of a header.
                              type: string
                            maxItems: 256
                            type: array
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      response:
                        description: For what the client gets.
                        properties:
                          add:
                            additionalProperties:
                              description: A value.
                              type: string
                            description: From a header's name to its value, which is taken as it is written.
                            type: object
                          remove:
                            description: The headers to remove, before any is added.
                            items:
                              description: The name of a header.
                              type: string
                            maxItems: 256
                            type: array
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  ipRestriction:
                    description: A client must pass every one of these IPPolicies.
                    properties:
                      ippolicies:
                        description: Another name for policies.
                        items:
                          description: The name of an IPPolicy.
                          maxLength: 253
                          type: string
                          x-kubernetes-validations:
                          - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                            rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                        maxItems: 16
                        type: array
                      policies:
                        description: IPPolicies of this namespace. One that is missing admits nobody.
                        items:
                          description: The name of an IPPolicy.
                          maxLength: 253
                          type: string
                          x-kubernetes-validations:
                          - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                            rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                        maxItems: 16
                        type: array
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  tlsTermination:
                    description: Holds for the whole host.
                    properties:
                      minVersion:
                        description: "The oldest TLS version that clients may use: \"1.2\" or \"1.3\"."
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: "'\"' + self + '\" is not a supported TLS version; write 1.2 or 1.3, in quotes'"
                          rule: self.trim().lowerAscii() in ['1.2', '1.3']
                    required:
                    - minVersion
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  webhookVerification:
                    description: Refuses the requests that the provider has not signed.
                    properties:
                      provider:
                        description: Who signs the requests, such as github or stripe.
                        type: string
                      secret:
                        description: Where the provider's secret is.
                        properties:
                          key:
                            description: One of its keys.
                            type: string
                          name:
                            description: A Secret of this namespace.
                            maxLength: 253
                            type: string
                            x-kubernetes-validations:
                            - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                              rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                        required:
                        - name
                        - key
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                    - provider
                    - secret
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              policy:
                description: >-
                  Lists of rules under on_tcp_connect, on_http_request and on_http_response. Each
                  rule has expressions and actions.
                type: object
                x-kubernetes-preserve-unknown-fields: true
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
