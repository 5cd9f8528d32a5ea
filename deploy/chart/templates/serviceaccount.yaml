{{- $account := .Values.serviceAccount | default dict }}
{{- if dig "create" true $account }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nodeplug.serviceAccount" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "nodeplug.labels" . | nindent 4 }}
  {{- with $account.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
