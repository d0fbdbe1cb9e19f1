# The chart's connector.yaml says the same, and a test compares the two. The key, `spec.edge` and
# `spec.watchNamespace` are filled in.
apiVersion: apps/v1
kind: Deployment
metadata: {name: smartnat-connector, namespace: smartnat}
spec:
  selector:
    matchLabels: &connector {app.kubernetes.io/name: smartnat, app.kubernetes.io/component: connector}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  template:
    metadata: {labels: *connector}
    spec:
      serviceAccountName: smartnat-connector
      enableServiceLinks: false
      securityContext: {fsGroup: 65532}
      containers:
      - name: smartnat
        args: [connect]
        env:
        - {name: SMARTNAT_NODE_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: SMARTNAT_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: SMARTNAT_CONNECT_LISTEN, value: "[::]:8090"}
        - {name: SMARTNAT_STATE_DIR, value: /run/smartnat}
        ports: [{name: http, containerPort: 8090}]
        livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
        readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 5}
        resources: {requests: {cpu: 100m, memory: 128Mi}}
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: state, mountPath: /run/smartnat}
      volumes:
      - {name: state, emptyDir: {medium: Memory}}
---
apiVersion: v1
kind: Service
metadata: {name: smartnat-connector, namespace: smartnat}
spec:
  type: ClusterIP
  selector: {app.kubernetes.io/name: smartnat, app.kubernetes.io/component: connector}
  ports: [{name: http, port: 9750, targetPort: http}]
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: smartnat}
spec: {controller: smartnat.aureacentral.com/edge}
