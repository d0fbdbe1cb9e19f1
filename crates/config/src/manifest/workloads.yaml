# The chart's templates say the same, and a test compares the two. Namespaces, images and
# `spec.failover` are filled in. smartnat-return is left out unless `spec.returnPath` is enabled.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: smartnat-agent
  labels: &agent {app.kubernetes.io/name: smartnat, app.kubernetes.io/component: agent}
spec:
  selector: {matchLabels: *agent}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 1}}
  template:
    metadata: {labels: *agent}
    spec:
      serviceAccountName: smartnat-agent
      enableServiceLinks: false
      hostNetwork: true
      nodeSelector: {smartnat.aureacentral.com/nat: "true"}
      tolerations: [{operator: Exists}]
      containers:
      - name: smartnat
        args: [run, --role=agent, "--listen=[$(POD_IP)]:9750"]
        env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: SMARTNAT_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: SMARTNAT_PIN_DIR, value: /run/bpf/smartnat}
        ports: [{name: http, containerPort: 9750}]
        startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 150}
        livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
        readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 5}
        resources: {requests: {cpu: 50m, memory: 256Mi}}
        securityContext:
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL], add: [BPF, NET_ADMIN, PERFMON, NET_BIND_SERVICE]}
          seLinuxOptions: {type: spc_t, level: s0}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: bpf, mountPath: /run/bpf}
        - {name: state, mountPath: /var/lib/smartnat}
      volumes:
      - {name: bpf, hostPath: {path: /sys/fs/bpf, type: Directory}}
      - {name: state, hostPath: {path: /var/lib/smartnat, type: DirectoryOrCreate}}
---
apiVersion: v1
kind: Service
metadata:
  name: smartnat-agent
  labels: &agent {app.kubernetes.io/name: smartnat, app.kubernetes.io/component: agent}
spec:
  type: ClusterIP
  selector: *agent
  ports: [{name: http, port: 9750, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: smartnat-controller
  labels: &controller {app.kubernetes.io/name: smartnat, app.kubernetes.io/component: controller}
spec:
  replicas: 1
  selector: {matchLabels: *controller}
  template:
    metadata: {labels: *controller}
    spec:
      serviceAccountName: smartnat-controller
      enableServiceLinks: false
      containers:
      - name: smartnat
        args: [run, --role=controller, "--listen=[$(POD_IP)]:9750"]
        env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        ports: [{name: http, containerPort: 9750}]
        livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
        readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 5}
        resources: {requests: {cpu: 10m, memory: 64Mi}}
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: smartnat-controller
  labels: &controller {app.kubernetes.io/name: smartnat, app.kubernetes.io/component: controller}
spec:
  type: ClusterIP
  selector: *controller
  ports: [{name: http, port: 9750, targetPort: http}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: smartnat-return
  labels: &return {app.kubernetes.io/name: smartnat, app.kubernetes.io/component: return}
spec:
  selector: {matchLabels: *return}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 10%}}
  template:
    metadata: {labels: *return}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
      - name: smartnat
        args: [run, --role=return, "--listen=[$(POD_IP)]:9751"]
        env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: SMARTNAT_PIN_DIR, value: /run/bpf/smartnat}
        ports: [{name: http, containerPort: 9751}]
        startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 150}
        livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
        readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 5}
        resources: {requests: {cpu: 10m, memory: 96Mi}}
        securityContext:
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL], add: [BPF, NET_ADMIN, PERFMON]}
          seLinuxOptions: {type: spc_t, level: s0}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: bpf, mountPath: /run/bpf}
      volumes:
      - {name: bpf, hostPath: {path: /sys/fs/bpf, type: Directory}}
---
apiVersion: v1
kind: Service
metadata:
  name: smartnat-return
  labels: &return {app.kubernetes.io/name: smartnat, app.kubernetes.io/component: return}
spec:
  type: ClusterIP
  selector: *return
  ports: [{name: http, port: 9750, targetPort: http}]
