# A Headscale server. Put an API key into its Secret first:
#   kubectl -n smartnat create secret generic headscale --from-file=apiKey=FILE
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Tailnet
metadata: {name: office}
spec:
  server: https://headscale.example.com
  apiSecretRef: {name: headscale}
  dns:
    hostsConfigMap: office-hosts
    ingressNameTemplate: "{name}-{namespace}.office.example.com"
    ingressAliasTemplate: "{name}.office.example.com"
  reservedNetworks:
  - {name: cluster, prefixes: [10.96.0.0/12, 10.244.0.0/16]}
  policy:
    baseConfigMap: office-policy
    # Read the ConfigMap office-policy-rendered, then change this to Apply.
    mode: DryRun
    tagOwners: ["group:admins"]
    routeApprovers: ["tag:router"]
    ingressSourceAllowlist: ["group:*"]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: office-policy, namespace: smartnat}
data:
  policy: |
    // Every rule that smartnat does not generate. Apply replaces the server's whole policy.
    {
      "groups": {"group:admins": ["admin@"], "group:staff": ["staff@"]},
      "tagOwners": {"tag:router": ["group:admins"]},
      "grants": [
        {"src": ["group:admins"], "dst": ["*"], "ip": ["*"]},
      ],
    }
