{{- /*
Releases for different pools of nodes may have the same resource, and a cluster has room for only one
class of its name. So a class says nothing of its release or its driver, and whichever release comes first
makes it for all. The others leave it alone, as they do a class that was made by hand.
*/}}
{{- $needs := include "nodeplug.needs" . | fromJson }}
{{- range $resource := $needs.classes }}
{{- $parts := splitList "/" $resource }}
{{- $label := regexReplaceAll "[^a-z0-9]+" (lower (last $parts)) "-" }}
{{- if ne $label (last $parts) }}{{ $label = printf "%s-%s" $label (sha256sum $resource | trunc 8) }}{{ end }}
{{- $name := printf "%s.%s" $label (first $parts) }}
{{- $existing := dict }}
{{- if $.Capabilities.APIVersions.Has "resource.k8s.io/v1" }}
{{- $existing = lookup "resource.k8s.io/v1" "DeviceClass" "" $name }}
{{- end }}
{{- $owner := dig "metadata" "annotations" dict $existing }}
{{- $isOurs := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if or (not $existing) $isOurs }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "nodeplug.labels" $ | nindent 4 }}
  {{- if include "nodeplug.pool" $ | fromJsonArray }}
  # The release of another pool may rely on it, so it outlasts this one.
  annotations: { helm.sh/resource-policy: keep }
  {{- end }}
spec:
  extendedResourceName: {{ quote $resource }}
  selectors:
    - cel: { expression: {{ printf "device.attributes[device.driver].?resource.orValue(\"\") == %q" $resource | quote }} }
{{- end }}
{{- end }}
