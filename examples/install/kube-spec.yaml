# smartnat manifest -f examples/install/kube-spec.yaml | kubectl apply -f -
spec:
  hub: registry.example.com # your registry; the image is HUB/smartnat:VERSION
  components:
    agent:
      kubeSpec:
        deployment:
          env:
          - {name: SMARTNAT_MAX_FLOWS, value: "1000000"}
          resources:
            requests: {memory: 1Gi}
        overlays:
        - apiVersion: apps/v1
          kind: DaemonSet
          name: smartnat-agent
          patches:
          - path: spec.template.spec.priorityClassName
            value: system-node-critical
          - path: spec.template.spec.containers.[name:smartnat].args.[-1]
            value: --mode=tc
    controller:
      kubeSpec:
        deployment:
          replicaCount: 2
