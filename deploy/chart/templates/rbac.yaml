{{- $needs := include "nodeplug.needs" . | fromJson }}
{{- if $needs.token }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "nodeplug.clusterMetadata" . | nindent 2 }}
rules:
  {{- if $needs.dra }}
  - { apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete] }
  - { apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get] }
  {{- end }}
  {{- if or $needs.evicts .Values.events }}
  - { apiGroups: [""], resources: [pods], verbs: [get{{ if $needs.evicts }}, delete{{ end }}] }
  {{- end }}
  {{- if .Values.events }}
  - { apiGroups: [""], resources: [events], verbs: [create] }
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "nodeplug.clusterMetadata" . | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ printf "%s.%s" .Release.Name .Release.Namespace | quote }} }
subjects:
  - { kind: ServiceAccount, name: {{ include "nodeplug.serviceAccount" . | quote }}, namespace: {{ quote .Release.Namespace }} }
{{- end }}
