{{- /*
Releases for different pools of nodes may have the same resource, and a cluster has room for only one
class of its name. So a class says nothing of its release or its driver, and whichever release comes first
makes it for all. The others leave it alone, as they do a class that was made by hand.
*/}}
{{- $needs := include "nodeplug.needs" . | fromJson }}
{{- $hasPool := include "nodeplug.pool" . | fromJsonArray }}
{{- $specs := dict }}
{{- range $resource := $needs.classes }}
  {{- $parts := splitList "/" $resource }}
  {{- $label := regexReplaceAll "[^a-z0-9]+" (lower (last $parts)) "-" }}
  {{- if ne $label (last $parts) }}{{ $label = printf "%s-%s" $label (sha256sum $resource | trunc 8) }}{{ end }}
  {{- $test := printf "device.attributes[device.driver].?resource.orValue(\"\") == %q" $resource }}
  {{- $spec := dict "extendedResourceName" $resource "selectors" (list (dict "cel" (dict "expression" $test))) }}
  {{- $_ := set $specs (printf "%s.%s" $label (first $parts)) $spec }}
{{- end }}
{{- /* Whoever installs a release with no dra may have no right to read classes. */}}
{{- $hadDra := dig "metadata" "annotations" "nodeplug.local/driver" "" (lookup "apps/v1" "DaemonSet" .Release.Namespace .Release.Name) }}
{{- if and (or $specs $hadDra) (.Capabilities.APIVersions.Has "resource.k8s.io/v1") }}
  {{- range $class := (lookup "resource.k8s.io/v1" "DeviceClass" "" "").items }}
    {{- $name := $class.metadata.name }}
    {{- $owner := $class.metadata.annotations | default dict }}
    {{- if or (ne (get $owner "meta.helm.sh/release-name") $.Release.Name) (ne (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
      {{- $_ := unset $specs $name }}
    {{- else if and $hasPool (not (hasKey $specs $name)) }}
      {{- /* Its resource has left the config. Helm 3 cannot roll back over an object that it has kept and no longer tracks. */}}
      {{- $_ := set $specs $name $class.spec }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $name, $spec := $specs }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "nodeplug.labels" $ | nindent 4 }}
  {{- if $hasPool }}
  # The release of another pool may rely on it, so it outlasts this one.
  annotations: { helm.sh/resource-policy: keep }
  {{- end }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
