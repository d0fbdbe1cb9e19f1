# Routers with the tag router may bring this network into the tailnet.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: TailnetSite
metadata: {name: warehouse}
spec:
  tailnetRef: {name: office}
  owner: logistics
  prefixes: [10.201.0.0/24, "2001:db8:201::/64"]
  advertisedBy: {tags: ["tag:router"]}
