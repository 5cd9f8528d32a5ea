{{- $needs := include "nodeplug.needs" . | fromJson }}
{{- range $resource := $needs.classes }}
{{- $parts := splitList "/" $resource }}
{{- $label := regexReplaceAll "[^a-z0-9]+" (lower (last $parts)) "-" }}
{{- if ne $label (last $parts) }}{{ $label = printf "%s-%s" $label (sha256sum $resource | trunc 8) }}{{ end }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ printf "%s.%s" $label (first $parts) | quote }}
  labels:
    {{- include "nodeplug.labels" $ | nindent 4 }}
spec:
  extendedResourceName: {{ quote $resource }}
  selectors:
    - cel: { expression: {{ printf "device.driver == %q" $needs.driver | quote }} }
    - cel: { expression: {{ printf "device.attributes[%q].resource == %q" $needs.driver $resource | quote }} }
{{- end }}
