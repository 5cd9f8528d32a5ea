{{- $needs := include "nodeplug.needs" . | fromJson }}
{{- if $needs.token }}
# A service account in kube-system shares the scheduler's priority level, which the daemons of a large
# cluster could fill. This puts their requests with those of ordinary workloads, in any namespace.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "nodeplug.clusterMetadata" . | nindent 2 }}
spec:
  # The schema for kube-system's service accounts has 900, and the lower number wins.
  matchingPrecedence: 890
  priorityLevelConfiguration: { name: workload-low }
  # Slices have no namespace, so a pod that waits for its claim to be read does not queue behind them.
  distinguisherMethod: { type: ByNamespace }
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: { name: {{ include "nodeplug.serviceAccount" . | quote }}, namespace: {{ quote .Release.Namespace }} }
      resourceRules:
        - { apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true }
{{- end }}
