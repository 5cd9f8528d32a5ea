# Generated from deploy/chart by scripts/manifest.sh. Set the image and the config, then apply it.
---
# Source: nodeplug/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodeplug
  namespace: kube-system
  labels:
    app.kubernetes.io/name: nodeplug
    app.kubernetes.io/instance: nodeplug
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
  name: nodeplug
  namespace: kube-system
  labels:
    app.kubernetes.io/name: nodeplug
    app.kubernetes.io/instance: nodeplug
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeplug
      app.kubernetes.io/instance: nodeplug
  # The new pod stands by beside the old one, and takes over the moment that it goes.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 10%, maxUnavailable: 0 }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodeplug
        app.kubernetes.io/instance: nodeplug
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      tolerations: [{"operator":"Exists"}]
      nodeSelector: {"kubernetes.io/os":"linux"}
      containers:
        - name: nodeplug
          image: "localhost/nodeplug:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - --listen=:8080
            - --log-level=info
            - --plugin-directory=/var/lib/kubelet/device-plugins
            - --pod-resources-socket=/var/lib/kubelet/pod-resources/kubelet.sock
          env:
            # A variable and not a flag, so that scan and explain find the host under kubectl exec.
            - { name: NODEPLUG_HOST_ROOT, value: /host }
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
          resources: {"limits":{"memory":"64Mi"},"requests":{"cpu":"10m","memory":"32Mi"}}
          securityContext:
            # The kubelet's directories belong to root.
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            seLinuxOptions: { type: container_device_plugin_t }
          volumeMounts:
            - { name: config, mountPath: /etc/nodeplug, readOnly: true }
            - { name: dev, mountPath: /host/dev, readOnly: true }
            - { name: sys, mountPath: /host/sys, readOnly: true }
            # At the host's own path, since the kubelet is given links that are inside it.
            - { name: plugins, mountPath: "/var/lib/kubelet/device-plugins" }
            - { name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true }
            - { name: cdi, mountPath: /var/run/cdi }
      volumes:
        - { name: config, configMap: { name: nodeplug } }
        - { name: dev, hostPath: { path: /dev, type: Directory } }
        - { name: sys, hostPath: { path: /sys, type: Directory } }
        - { name: plugins, hostPath: { path: "/var/lib/kubelet/device-plugins", type: Directory } }
        - { name: pod-resources, hostPath: { path: "/var/lib/kubelet/pod-resources", type: DirectoryOrCreate } }
        - { name: cdi, hostPath: { path: "/var/run/cdi", type: DirectoryOrCreate } }
