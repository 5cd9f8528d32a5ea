{{- /* An upgrade with --reuse-values lacks the defaults of newer values. */ -}}
{{- $runtimeSocket := .Values.hostPaths.runtimeSocket | default "/run/containerd/containerd.sock" -}}
{{- $needs := include "nodeplug.needs" . | fromJson -}}
{{- if and $needs.dra (not .Values.hostPaths.cdi) }}{{ fail "dra is delivered through CDI, so hostPaths.cdi cannot be empty" }}{{ end -}}
{{- $registry := printf "%s/plugins_registry" (dir (clean .Values.hostPaths.podResources)) -}}
{{- /* A wrong path stops the pod only if the config cannot do without the registry. */ -}}
{{- $registryType := ternary "Directory" "DirectoryOrCreate" $needs.dra -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "nodeplug.metadata" . | nindent 2 }}
  {{- if $needs.dra }}
  annotations: { nodeplug.local/driver: {{ quote $needs.driver }} }
  {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "nodeplug.labels" . | nindent 6 }}
  {{- if .Values.updateStrategy }}
  updateStrategy: {{ toJson .Values.updateStrategy }}
  {{- else if .Values.hostNetwork }}
  # Two pods cannot have the node's port.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 0, maxUnavailable: 10% }
  {{- else }}
  # The new pod stands by beside the old one, and takes over the moment that it goes.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 10%, maxUnavailable: 0 }
  {{- end }}
  template:
    metadata:
      labels:
        {{- include "nodeplug.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      automountServiceAccountToken: {{ $needs.token }}
      serviceAccountName: {{ include "nodeplug.serviceAccount" . | quote }}
      {{- include "nodeplug.placement" . | nindent 6 }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext: {{ toJson . }}
      {{- end }}
      containers:
        - name: nodeplug
          {{- include "nodeplug.image" . | nindent 10 }}
          args:
            - --listen=:{{ .Values.port }}
            - --log-level={{ .Values.logLevel }}
            - --pod-resources-socket=/var/lib/kubelet/pod-resources/kubelet.sock
            {{- if .Values.events }}
            - --events
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          env:
            # Variables and not flags, so that scan and explain have them under kubectl exec.
            - { name: NODEPLUG_HOST_ROOT, value: /host }
            - { name: NODEPLUG_PLUGIN_DIRECTORY, value: {{ quote .Values.hostPaths.pluginDirectory }} }
            - { name: NODEPLUG_INSTALLATION, value: {{ printf "%s/%s" .Release.Namespace .Release.Name | quote }} }
            # nodeplug looks there by itself. An author's program reads a file only when it is told to.
            - { name: NODEPLUG_CHART_CONFIG, value: /etc/nodeplug/config.yaml }
            {{- if .Values.existingConfigMap }}
            # That file can change with no Job to check it. The chart's own cannot, and its edits replace no pod.
            - {{ include "nodeplug.gives" . }}
            {{- end }}
            {{- if .Values.follow }}
            - { name: NODEPLUG_RUNTIME_SOCKET, value: {{ printf "/host/runtime/%s" (base $runtimeSocket) | quote }} }
            {{- end }}
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: metrics, containerPort: {{ .Values.port }} }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            {{- include "nodeplug.securityContext" . | nindent 12 }}
          volumeMounts:
            - { name: config, mountPath: /etc/nodeplug, readOnly: true }
            - { name: dev, mountPath: /host/dev, readOnly: true }
            - { name: sys, mountPath: /host/sys, readOnly: true }
            {{- if $needs.udev }}
            - { name: udev, mountPath: /host/run/udev, readOnly: true }
            {{- end }}
            # At the host's own path, since the kubelet is given links that are inside it.
            - { name: plugins, mountPath: {{ quote .Values.hostPaths.pluginDirectory }} }
            - { name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true }
            {{- if .Values.hostPaths.cdi }}
            - { name: cdi, mountPath: /var/run/cdi }
            {{- end }}
            # Also with no dra: after a rollback, pods that still have claims need the driver to end.
            - { name: registry, mountPath: /var/lib/kubelet/plugins_registry }
            {{- if .Values.follow }}
            - { name: proc, mountPath: /host/proc, readOnly: true }
            # Only cgroup v1 writes here.
            - { name: cgroup, mountPath: /host/sys/fs/cgroup }
            # Only a container of crun 1.23 or later needs a write here, for a drop-in of its scope.
            - { name: systemd, mountPath: /host/run/systemd }
            # Containers' root file systems are mounted below it, and must not be kept alive from here.
            - { name: runtime, mountPath: /host/runtime, readOnly: true, mountPropagation: HostToContainer }
            # The executable unpacks its native code here for a moment.
            - { name: tmp, mountPath: /tmp }
            {{- end }}
      volumes:
        - { name: config, configMap: { name: {{ .Values.existingConfigMap | default .Release.Name | quote }} } }
        - { name: dev, hostPath: { path: /dev, type: Directory } }
        - { name: sys, hostPath: { path: /sys, type: Directory } }
        {{- if $needs.udev }}
        # It is made if it is missing, so the pod starts on a host with no udev, and sees the data of a udevd that starts later.
        - { name: udev, hostPath: { path: /run/udev, type: DirectoryOrCreate } }
        {{- end }}
        - { name: plugins, hostPath: { path: {{ quote .Values.hostPaths.pluginDirectory }}, type: Directory } }
        - { name: pod-resources, hostPath: { path: {{ quote .Values.hostPaths.podResources }}, type: DirectoryOrCreate } }
        {{- with .Values.hostPaths.cdi }}
        - { name: cdi, hostPath: { path: {{ quote . }}, type: DirectoryOrCreate } }
        {{- end }}
        - { name: registry, hostPath: { path: {{ quote $registry }}, type: {{ $registryType }} } }
        {{- if .Values.follow }}
        - { name: proc, hostPath: { path: /proc, type: Directory } }
        - { name: cgroup, hostPath: { path: /sys/fs/cgroup, type: Directory } }
        - { name: systemd, hostPath: { path: /run/systemd, type: DirectoryOrCreate } }
        - { name: runtime, hostPath: { path: {{ dir $runtimeSocket | quote }}, type: DirectoryOrCreate } }
        - { name: tmp, emptyDir: { medium: Memory, sizeLimit: 4Mi } }
        {{- end }}
