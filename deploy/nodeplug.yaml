# Generated from deploy/chart by scripts/manifest.sh. Set the image and the config, then apply it.
---
# Source: nodeplug/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "nodeplug"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: nodeplug
    app.kubernetes.io/instance: "nodeplug"

---
# Source: nodeplug/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "nodeplug"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: nodeplug
    app.kubernetes.io/instance: "nodeplug"
data:
  config.yaml: |
    domain: nodeplug.local
    resources:
      fuse: { path: /dev/fuse, count: 100 }

---
# Source: nodeplug/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "nodeplug"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: nodeplug
    app.kubernetes.io/instance: "nodeplug"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeplug
      app.kubernetes.io/instance: "nodeplug"
  # The new pod stands by beside the old one, and takes over the moment that it goes.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 10%, maxUnavailable: 0 }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodeplug
        app.kubernetes.io/instance: "nodeplug"
    spec:
      automountServiceAccountToken: false
      serviceAccountName: "nodeplug"
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      containers:
        - name: nodeplug
          image: "localhost/nodeplug:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - --listen=:8080
            - --log-level=info
            - --pod-resources-socket=/var/lib/kubelet/pod-resources/kubelet.sock
          env:
            # Variables and not flags, so that scan and explain have them under kubectl exec.
            - { name: NODEPLUG_HOST_ROOT, value: /host }
            - { name: NODEPLUG_PLUGIN_DIRECTORY, value: "/var/lib/kubelet/device-plugins" }
            - { name: NODEPLUG_INSTALLATION, value: "kube-system/nodeplug" }
            # nodeplug looks there by itself. An author's program reads a file only when it is told to.
            - { name: NODEPLUG_CHART_CONFIG, value: /etc/nodeplug/config.yaml }
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          ports:
            - { name: metrics, containerPort: 8080 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          resources: {"limits":{"memory":"128Mi"},"requests":{"cpu":"10m","memory":"32Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            privileged: false
            readOnlyRootFilesystem: true
            runAsUser: 0
            seLinuxOptions:
              type: spc_t
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - { name: config, mountPath: /etc/nodeplug, readOnly: true }
            - { name: dev, mountPath: /host/dev, readOnly: true }
            - { name: sys, mountPath: /host/sys, readOnly: true }
            # At the host's own path, since the kubelet is given links that are inside it.
            - { name: plugins, mountPath: "/var/lib/kubelet/device-plugins" }
            - { name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true }
            - { name: cdi, mountPath: /var/run/cdi }
            # Also with no dra: after a rollback, pods that still have claims need the driver to end.
            - { name: registry, mountPath: /var/lib/kubelet/plugins_registry }
      volumes:
        - { name: config, configMap: { name: "nodeplug" } }
        - { name: dev, hostPath: { path: /dev, type: Directory } }
        - { name: sys, hostPath: { path: /sys, type: Directory } }
        - { name: plugins, hostPath: { path: "/var/lib/kubelet/device-plugins", type: Directory } }
        - { name: pod-resources, hostPath: { path: "/var/lib/kubelet/pod-resources", type: DirectoryOrCreate } }
        - { name: cdi, hostPath: { path: "/var/run/cdi", type: DirectoryOrCreate } }
        - { name: registry, hostPath: { path: "/var/lib/kubelet/plugins_registry", type: DirectoryOrCreate } }
