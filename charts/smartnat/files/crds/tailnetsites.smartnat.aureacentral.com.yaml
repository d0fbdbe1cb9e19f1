apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tailnetsites.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: TailnetSite
    listKind: TailnetSiteList
    plural: tailnetsites
    shortNames:
    - tns
    singular: tailnetsite
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.tailnetRef.name
      name: Tailnet
      type: string
    - jsonPath: .spec.owner
      name: Owner
      type: string
    - jsonPath: .spec.prefixes
      name: Prefixes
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
        description: Approves the routes to a remote network that tagged subnet routers advertise.
        properties:
          spec:
            description: The network, and who routes to it.
            properties:
              advertisedBy:
                description: The subnet routers of the site.
                properties:
                  tags:
                    description: Their tags. The default is the Tailnet's policy.routeApprovers.
                    items:
                      description: A tag.
                      type: string
                    maxItems: 16
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              description:
                description: A note for people.
                type: string
              owner:
                description: The team that answers for the network. Conflicts name it.
                type: string
              prefixes:
                description: >-
                  The site's networks. They must not overlap the Tailnet's reservedNetworks or an
                  older site.
                items:
                  description: A prefix, or a single address.
                  maxLength: 64
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"' + self + '\" is not a prefix; write one like 198.51.100.0/24 or 2001:db8::/32'"
                    rule: isCIDR(self.trim()) || isIP(self.trim())
                maxItems: 64
                minItems: 1
                type: array
              tailnetRef:
                description: The tailnet. It cannot be changed.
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
            - owner
            - prefixes
            - tailnetRef
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What Headscale has of the site's prefixes.
            properties:
              conditions:
                description: Ready, RouteConflict, UnmanagedOverlap, Advertised and Approved.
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
              observedGeneration:
                description: The generation of the spec that this is about.
                type: integer
              routesAdvertised:
                description: The prefixes that one of the site's routers advertises.
                items:
                  type: string
                type: array
              routesApproved:
                description: Those of them that are approved there.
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
