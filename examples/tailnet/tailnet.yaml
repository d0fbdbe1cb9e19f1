# A Headscale server. Put an API key into its Secret first:
#   kubectl -n smartnat create secret generic headscale --from-file=apiKey=FILE
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Tailnet
metadata: {name: office}
spec:
  server: https://headscale.example.com
  apiSecretRef: {name: headscale}
  dns: {hostsConfigMap: office-hosts}
  policy:
    baseConfigMap: office-policy
    # Read the ConfigMap office-policy-rendered, then change this to Apply.
    mode: DryRun
    tagOwners: ["group:admins"]
    routeApprovers: ["tag:router"]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: office-policy, namespace: smartnat}
data:
  policy: |
    // Every rule that is not an egress's. Apply replaces the server's whole policy.
    {
      "groups": {"group:admins": ["admin@"]},
      "tagOwners": {"tag:router": ["group:admins"]},
      "grants": [
        {"src": ["group:admins"], "dst": ["*"], "ip": ["*"]},
      ],
    }
