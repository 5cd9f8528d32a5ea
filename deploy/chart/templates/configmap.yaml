{{- if not .Values.existingConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nodeplug.metadata" . | nindent 2 }}
data:
  {{- dict "config.yaml" .Values.config | toYaml | nindent 2 }}
{{- end }}
