apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: domains.smartnat.aureacentral.com
spec:
  group: smartnat.aureacentral.com
  names:
    categories:
    - smartnat
    kind: Domain
    listKind: DomainList
    plural: domains
    singular: domain
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.domain
      name: Domain
      type: string
    - jsonPath: .status.conditions[?(@.type=="DNSReady")].status
      name: DNS
      type: string
    - jsonPath: .status.certificate.notAfter
      name: Expires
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
        description: Holds a hostname for the Ingresses and Tunnels of its namespace.
        properties:
          spec:
            description: The name to hold. It cannot be changed.
            properties:
              domain:
                description: >-
                  A whole hostname, or a wildcard, which holds every name that is one label
                  longer.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a hostname; write one like app.example.com, without scheme or port'"
                  rule: >-
                    self.trim().lowerAscii().matches('^([*][.])?[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*[.]?$')
              pool:
                description: >-
                  The AddressPool whose edge serves the name. The default is one that is granted
                  to the namespace.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a valid name; use lower-case letters, digits, hyphens and dots'"
                  rule: self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
              reclaimPolicy:
                description: >-
                  Delete, the default, frees the name when this object is deleted. Retain keeps
                  it for the namespace.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a reclaim policy; write Delete or Retain'"
                  rule: self.trim().lowerAscii() in ['delete', 'retain']
              subdomain:
                description: One label under the pool's baseDomain.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - messageExpression: "'\"' + self + '\" is not a subdomain; write one label of up to 63 letters, digits and hyphens'"
                  rule: self.trim().lowerAscii().matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: needs exactly one of subdomain and domain
              rule: has(self.subdomain) != has(self.domain)
            - message: subdomain and domain are immutable; create another Domain
              rule: >-
                has(self.subdomain) == has(oldSelf.subdomain) && (!has(self.subdomain) ||
                self.subdomain == oldSelf.subdomain) && has(self.domain) == has(oldSelf.domain) &&
                (!has(self.domain) || self.domain == oldSelf.domain)
          status:
            description: What smartnat made of the spec.
            properties:
              adopted:
                description: The reservation was there before this object, and is never deleted with it.
                type: boolean
              certificate:
                description: The certificate that clients get, unless it is a self-signed one.
                properties:
                  notAfter:
                    description: When it expires.
                    type: string
                type: object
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
              dnsRecords:
                description: The records to create at the DNS provider.
                items:
                  properties:
                    name:
                      description: The hostname.
                      type: string
                    type:
                      description: A or AAAA.
                      type: string
                    value:
                      description: The address that clients dial.
                      type: string
                  type: object
                type: array
              domain:
                description: The whole name, while this object holds it.
                type: string
              nodes:
                description: One entry from each node whose edge has something to say about the name.
                items:
                  properties:
                    certificateMessage:
                      description: Why it has no certificate, or cannot renew it.
                      type: string
                    dnsMessage:
                      description: What it resolves to instead, and the remedy.
                      type: string
                    name:
                      description: The agent's --node-name.
                      type: string
                    notAfter:
                      description: When this node's certificate for the name expires.
                      type: string
                    resolves:
                      description: Whether the name resolves to the pool's addresses, once it has been looked up.
                      type: boolean
                  required:
                  - name
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              pool:
                description: The AddressPool whose edge serves the host.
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
