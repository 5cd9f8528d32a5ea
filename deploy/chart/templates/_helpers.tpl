{{- define "nodeplug.labels" -}}
app.kubernetes.io/name: nodeplug
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "nodeplug.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "nodeplug.labels" . | nindent 2 }}
{{- end }}
