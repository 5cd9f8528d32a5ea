{{- /* Helm runs this before it changes anything else, and prints its log if it fails. */}}
{{- if ne (toString .Values.validate) "false" }}
{{- $name := printf "%s-validate" .Release.Name }}
{{- if not .Values.existingConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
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
  namespace: {{ .Release.Namespace }}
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
        app.kubernetes.io/instance: {{ .Release.Name }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "nodeplug.placement" . | nindent 6 }}
      containers:
        - name: validate
          {{- include "nodeplug.image" . | nindent 10 }}
          args: {{ prepend (.Values.extraArgs | default list) "validate" | toJson }}
          {{- with .Values.extraEnv }}
          env: {{ toJson . }}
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
