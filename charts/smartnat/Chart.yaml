apiVersion: v2
name: smartnat
description: A NAT gateway for Kubernetes that forwards in XDP and TC
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
keywords: [nat, ebpf, xdp, load-balancer]
