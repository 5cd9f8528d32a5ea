{{- /* An upgrade with --reuse-values lacks the defaults of newer values. */ -}}
{{- $runtimeSocket := .Values.hostPaths.runtimeSocket | default "/run/containerd/containerd.sock" -}}
{{- $needs := include "nodeplug.needs" . | fromJson -}}
{{- if and $needs.dra (not .Values.hostPaths.cdi) }}{{ fail "dra is delivered through CDI, so hostPaths.cdi cannot be empty" }}{{ end -}}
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
  # The new pod stands by beside the old one, and takes over the moment that it goes.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 10%, maxUnavailable: 0 }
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
      {{- if $needs.token }}
      serviceAccountName: {{ .Release.Name }}
      {{- end }}
      enableServiceLinks: false
      {{- range $key := list "priorityClassName" "tolerations" "nodeSelector" "affinity" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: nodeplug
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --listen=:{{ .Values.port }}
            - --log-level={{ .Values.logLevel }}
            - --plugin-directory={{ .Values.hostPaths.pluginDirectory }}
            - --pod-resources-socket=/var/lib/kubelet/pod-resources/kubelet.sock
            {{- if .Values.events }}
            - --events
            {{- end }}
          env:
            # A variable and not a flag, so that scan and explain find the host under kubectl exec.
            - { name: NODEPLUG_HOST_ROOT, value: /host }
            {{- if .Values.follow }}
            - { name: NODEPLUG_RUNTIME_SOCKET, value: {{ printf "/host/runtime/%s" (base $runtimeSocket) | quote }} }
            {{- end }}
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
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
            # The kubelet's directories belong to root.
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            {{- if .Values.follow }}
            capabilities: { drop: [ALL], add: [CHOWN, MKNOD, NET_ADMIN, SYS_ADMIN, SYS_PTRACE] }
            {{- else }}
            capabilities: { drop: [ALL] }
            {{- end }}
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            seLinuxOptions: { type: {{ ternary "spc_t" "container_device_plugin_t" (default false .Values.follow) }} }
          volumeMounts:
            - { name: config, mountPath: /etc/nodeplug, readOnly: true }
            - { name: dev, mountPath: /host/dev, readOnly: true }
            - { name: sys, mountPath: /host/sys, readOnly: true }
            # At the host's own path, since the kubelet is given links that are inside it.
            - { name: plugins, mountPath: {{ quote .Values.hostPaths.pluginDirectory }} }
            - { name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true }
            {{- if .Values.hostPaths.cdi }}
            - { name: cdi, mountPath: /var/run/cdi }
            {{- end }}
            {{- if $needs.dra }}
            - { name: registry, mountPath: /var/lib/kubelet/plugins_registry }
            {{- end }}
            {{- if .Values.follow }}
            - { name: proc, mountPath: /host/proc, readOnly: true }
            # Only cgroup v1 writes here.
            - { name: cgroup, mountPath: /host/sys/fs/cgroup }
            - { name: systemd, mountPath: /host/run/systemd, readOnly: true }
            # Containers' root file systems are mounted below it, and must not be kept alive from here.
            - { name: runtime, mountPath: /host/runtime, readOnly: true, mountPropagation: HostToContainer }
            # The executable unpacks its native code here for a moment.
            - { name: tmp, mountPath: /tmp }
            {{- end }}
      volumes:
        - { name: config, configMap: { name: {{ .Release.Name }} } }
        - { name: dev, hostPath: { path: /dev, type: Directory } }
        - { name: sys, hostPath: { path: /sys, type: Directory } }
        - { name: plugins, hostPath: { path: {{ quote .Values.hostPaths.pluginDirectory }}, type: Directory } }
        - { name: pod-resources, hostPath: { path: {{ quote .Values.hostPaths.podResources }}, type: DirectoryOrCreate } }
        {{- with .Values.hostPaths.cdi }}
        - { name: cdi, hostPath: { path: {{ quote . }}, type: DirectoryOrCreate } }
        {{- end }}
        {{- if $needs.dra }}
        - { name: registry, hostPath: { path: {{ printf "%s/plugins_registry" (dir (clean .Values.hostPaths.podResources)) | quote }}, type: Directory } }
        {{- end }}
        {{- if .Values.follow }}
        - { name: proc, hostPath: { path: /proc, type: Directory } }
        - { name: cgroup, hostPath: { path: /sys/fs/cgroup, type: Directory } }
        - { name: systemd, hostPath: { path: /run/systemd, type: DirectoryOrCreate } }
        - { name: runtime, hostPath: { path: {{ dir $runtimeSocket | quote }}, type: DirectoryOrCreate } }
        - { name: tmp, emptyDir: { medium: Memory, sizeLimit: 4Mi } }
        {{- end }}
