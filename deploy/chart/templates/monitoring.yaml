{{- $monitor := .Values.podMonitor | default dict }}
{{- if $monitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "nodeplug.metadata" . | nindent 2 }}
    {{- with $monitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "nodeplug.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      {{- with $monitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      relabelings:
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node }
        - { action: replace, replacement: {{ printf "%s/%s" .Release.Namespace .Release.Name | quote }}, targetLabel: installation }
{{- end }}
{{- $rule := .Values.prometheusRule | default dict }}
{{- if $rule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "nodeplug.metadata" . | nindent 2 }}
    {{- with $rule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
