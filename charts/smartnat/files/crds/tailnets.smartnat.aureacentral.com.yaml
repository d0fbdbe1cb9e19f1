apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tailnets.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: Tailnet
    listKind: TailnetList
    plural: tailnets
    shortNames:
    - tn
    singular: tailnet
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.server
      name: Server
      type: string
    - jsonPath: .status.version
      name: Version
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
        description: A Headscale server, and how the controller signs in to it.
        properties:
          spec:
            description: The server, its keys and its policy.
            properties:
              apiKeyLifetime:
                description: >-
                  The lifetime of the working API key, which is replaced at half of it. The
                  default is 720h.
                type: string
              apiSecretRef:
                description: An API key, from which the controller mints its own. The Secret is only read.
                properties:
                  key:
                    description: The entry that holds the API key. The default is apiKey.
                    type: string
                  name:
                    description: A Secret in the controller's namespace.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                      rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                required:
                - name
                type: object
                x-kubernetes-preserve-unknown-fields: true
              apiUrl:
                description: The URL of its REST API for the controller. The default is server.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not the URL of a server; write one like https://headscale.example.com'"
                  rule: self == '' || self.trim().matches('^https?://[^/?#@]+(/[^?#@]*)?$')
              authKeyLifetime:
                description: The same for each pre-auth key. The default is 168h.
                type: string
              defaults:
                description: For ingresses that do not say.
                properties:
                  tls:
                    description: Certificates.
                    properties:
                      issuerRef:
                        description: The cert-manager issuer of an ingress that has no tls of its own.
                        properties:
                          group:
                            description: Only cert-manager.io, which is the default.
                            maxLength: 64
                            type: string
                            x-kubernetes-validations:
                            - messageExpression: "'\"' + self + '\" is not the group of cert-manager; write cert-manager.io'"
                              rule: self.trim().lowerAscii() in ['', 'cert-manager.io']
                          kind:
                            description: Issuer, the default, which is in the namespace of the ingress; or ClusterIssuer.
                            maxLength: 64
                            type: string
                            x-kubernetes-validations:
                            - messageExpression: "'\"' + self + '\" is not a kind of issuer; write Issuer or ClusterIssuer'"
                              rule: self.trim().lowerAscii() in ['', 'issuer', 'clusterissuer']
                          name:
                            description: The issuer's name.
                            maxLength: 253
                            type: string
                            x-kubernetes-validations:
                            - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                              rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                        required:
                        - name
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              dns:
                description: Names for targets and ingresses.
                properties:
                  hostsConfigMap:
                    description: >-
                      The ConfigMap, in the controller's namespace, whose entry "hosts" has the
                      aliases of the egresses' targets and the names of the ingresses.
                    type: string
                  ingressAliasTemplate:
                    description: >-
                      A second, shorter name for an HTTP expose that sets alias, such as
                      {name}.tailnet.example.com. It must be in the zone of ingressNameTemplate.
                    type: string
                  ingressNameTemplate:
                    description: >-
                      The DNS name of each ingress, such as {name}-{namespace}.tailnet.example.com.
                      Without it, ingresses get none.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              headscale:
                description: About the server.
                properties:
                  version:
                    description: What to show as the version when the server reports none.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              hostnameTemplate:
                description: The host name of an egress that sets none. The default is egress-{name}.
                type: string
              ingressHostnameTemplate:
                description: >-
                  The host name of an ingress that sets none, with {name} and {namespace}. The
                  default is ingress-{name}.
                type: string
              ingressTagTemplate:
                description: >-
                  The same for its tag. Tenants may take any tag of this form. The default is
                  tag:ingress-{name}.
                type: string
              policy:
                description: >-
                  Generates the tailnet's policy from a base and the objects that name this
                  Tailnet.
                properties:
                  baseConfigMap:
                    description: >-
                      The ConfigMap, in the controller's namespace, whose entry "policy" is the base
                      in HuJSON. Without it, no policy is rendered or written.
                    type: string
                  ingressSourceAllowlist:
                    description: >-
                      What an ingress may have in allowFrom, as patterns with * and ?. Without any,
                      no grant is generated for an ingress.
                    items:
                      description: A pattern, such as group:*.
                      type: string
                    maxItems: 64
                    type: array
                  mode:
                    description: >-
                      DryRun, the default, only renders. Apply also replaces the server's policy when
                      it differs.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"' + self + '\" is not a mode; write DryRun or Apply'"
                      rule: self.trim().lowerAscii() in ['', 'dryrun', 'apply']
                  renderedConfigMap:
                    description: >-
                      The ConfigMap that receives the rendered policy. The default is the base's name
                      with -rendered.
                    type: string
                  routeApprovers:
                    description: "Whose routes to a single target are approved by themselves: the tags of your subnet routers. Required with a base."
                    items:
                      description: A tag, a group or a user.
                      type: string
                    maxItems: 64
                    type: array
                  tagOwners:
                    description: The owners of the generated tags. Required with a base.
                    items:
                      description: A tag, a group or a user.
                      type: string
                    maxItems: 64
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              proxy:
                description: The pods of the egresses, ingresses and gateways.
                properties:
                  image:
                    description: The image with smartnat. The default is the controller's --image.
                    type: string
                  imagePullSecrets:
                    description: >-
                      Secrets to pull the images with. Without the field, the controller's
                      --image-pull-secrets.
                    items:
                      description: A Secret in the controller's namespace.
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                        rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    maxItems: 64
                    type: array
                  kubeSpec:
                    description: "Changes to each Deployment, and to the Services of each egress: deployment, service and overlays."
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  mtu:
                    description: >-
                      The largest packet that enters the tunnel. IPv6 gets at least 1280. The default
                      is 1200.
                    type: integer
                    x-kubernetes-validations:
                    - messageExpression: "'%d is not in range; write a number from 576 to 1500'.format([self])"
                      rule: self >= 576 && self <= 1500
                  probeInterval:
                    description: How often each TCP target or backend is dialled. 0s is never. The default is 5m.
                    type: string
                  resources:
                    description: The resources of each container.
                    properties:
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        description: The most that a container may use.
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        description: What is set aside for a container.
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  tailscaleImage:
                    description: The image with tailscaled. The default is tailscale/tailscale:stable.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              reservedNetworks:
                description: Address space that no TailnetSite may overlap.
                items:
                  description: One network.
                  properties:
                    name:
                      description: Conflicts name it.
                      type: string
                    prefixes:
                      description: Its prefixes.
                      items:
                        description: A prefix, or a single address.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: "'\"' + self + '\" is not a prefix; write one like 198.51.100.0/24 or 2001:db8::/32'"
                          rule: isCIDR(self.trim()) || isIP(self.trim())
                      maxItems: 32
                      minItems: 1
                      type: array
                  required:
                  - name
                  - prefixes
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 64
                type: array
              server:
                description: Headscale's URL, as nodes log in to it.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not the URL of a server; write one like https://headscale.example.com'"
                  rule: self == '' || self.trim().matches('^https?://[^/?#@]+(/[^?#@]*)?$')
              tagTemplate:
                description: The tag of an egress that sets none. The default is tag:egress-{name}.
                type: string
            required:
            - server
            - apiSecretRef
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What smartnat knows of the server.
            properties:
              apiKeyExpiresAt:
                description: When the working API key expires.
                type: string
              conditions:
                description: >-
                  Ready, ApiReachable, ApiKeyValid, HeadscaleCompatible and UsersUnique. With a
                  policy also PolicyMode, PolicyRendered and PolicyApplied; with a hosts ConfigMap,
                  HostsRendered; and with a gateway, SplitDNS.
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
              policy:
                description: The generated policy.
                properties:
                  appliedAt:
                    description: When that was.
                    type: string
                  appliedHash:
                    description: The same of the policy that was last written to the server, or found there.
                    type: string
                  generated:
                    description: What was added to the base.
                    properties:
                      grants:
                        description: Entries of grants.
                        minimum: 0
                        type: integer
                      routes:
                        description: Entries of autoApprovers.routes.
                        minimum: 0
                        type: integer
                      tags:
                        description: Entries of tagOwners.
                        minimum: 0
                        type: integer
                    type: object
                  renderedHash:
                    description: The SHA-256 of the rendered policy, as JSON with sorted keys and no comments.
                    type: string
                type: object
              userConflicts:
                description: >-
                  How many names more than one Headscale user has. A policy cannot refer to such
                  a name.
                minimum: 0
                type: integer
              version:
                description: The version that the server reports.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
