{{- /* Helm runs this before it changes anything else, and prints its log if it fails. */}}
{{- if ne (toString .Values.validate) "false" }}
{{- $name := printf "%s-validate" .Release.Name }}
{{- if not .Values.existingConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
data:
  {{- dict "config.yaml" .Values.config | toYaml | nindent 2 }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-output-log-policy: hook-failed
    # A failed one stays for a while, for a Helm that prints no log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      # The DaemonSet's selector must not match it.
      labels:
        app.kubernetes.io/name: nodeplug-validate
        app.kubernetes.io/instance: {{ quote .Release.Name }}
        {{- range $key, $value := omit (.Values.podLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance" }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- with .Values.podSecurityContext }}
      securityContext: {{ toJson . }}
      {{- end }}
      {{- include "nodeplug.placement" . | nindent 6 }}
      nodeSelector: { kubernetes.io/os: linux }
      {{- with include "nodeplug.pool" . | fromJsonArray }}
      # The daemon's own nodes are sure to suit the image. But there may be none yet, and then any will do.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range . }}
            - { weight: 100, preference: {{ toJson . }} }
            {{- end }}
      {{- end }}
      # The scheduler likes an empty node, so one that is down would take this pod and never run it.
      tolerations:
        {{- range .Values.tolerations }}
        {{- if .key }}
        - {{ toJson . }}
        {{- else if ne (toString .effect) "NoExecute" }}
        - { operator: Exists, effect: {{ .effect | default "NoSchedule" }} }
        {{- end }}
        {{- end }}
        # No taint has this value. It keeps the API server from adding a toleration that would match.
        - { key: node.kubernetes.io/unreachable, value: never, effect: NoExecute }
        {{- if not .Values.hostNetwork }}
        - { key: node.kubernetes.io/not-ready, value: never, effect: NoExecute }
        {{- end }}
      containers:
        - name: validate
          {{- include "nodeplug.image" . | nindent 10 }}
          args: {{ prepend (.Values.extraArgs | default list) "validate" | toJson }}
          env:
            - { name: NODEPLUG_CHART_CONFIG, value: /etc/nodeplug/config.yaml }
            - {{ include "nodeplug.gives" . }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: config, mountPath: /etc/nodeplug, readOnly: true }
      volumes:
        - { name: config, configMap: { name: {{ .Values.existingConfigMap | default $name | quote }} } }
{{- end }}
