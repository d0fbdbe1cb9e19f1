# Input for: smartnat convert --announce Layer2 examples/convert/kube-vip.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: kubevip, namespace: kube-system}
data:
  range-global: 192.0.2.200-192.0.2.220,2001:db8:2::10-2001:db8:2::20
  cidr-shop: 198.51.100.16/29
  interface-shop: eth1
  skip-end-ips-in-cidr: "true"
