# The sample of the Go SmartNat's user guide, value for value.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Mapping
metadata:
  name: mapping-sample
spec:
  addresses:
  - "10.237.94.10"
  - "172.17.0.1"
  allowedSources:
  - "10.0.0.0/16"
  - "192.168.1.0/24"
  serviceName: "echo-test-service"
  mode: "service"
  ports:
  - port: 8080
  - port: 8081
    servicePort: 8080
  - port: 8081
    servicePort: 8080
    protocol: "udp"
