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

{{- /* Cluster-wide objects have the namespace in their name, so that two releases do not meet. */}}
{{- define "nodeplug.clusterMetadata" -}}
name: {{ printf "%s.%s" .Release.Name .Release.Namespace }}
labels:
  {{- include "nodeplug.labels" . | nindent 2 }}
{{- end }}

{{- /*
What the config and values need of the API server, as JSON: the DRA driver's name, the resources that
have dra, and whether there is a driver, an eviction or a token at all. Another plugin's format has none.
*/}}
{{- define "nodeplug.needs" -}}
{{- $config := fromYaml .Values.config -}}
{{- $driver := $config.driver | default "nodeplug.local" | toString | trim | lower -}}
{{- $needs := dict "driver" $driver "classes" list "evicts" false "dra" (.Values.keepDriver | default false) -}}
{{- if kindIs "map" $config.resources -}}
  {{- range $name, $keys := $config.resources -}}
    {{- if kindIs "map" $keys -}}
      {{- if has ($keys.dra | toString | trim | lower) (list "true" "yes" "y" "on") -}}
        {{- $full := ternary $name (printf "%s/%s" ($config.domain | toString | trim) $name) (contains "/" $name) -}}
        {{- $_ := set $needs "classes" (append $needs.classes $full) -}}
        {{- $_ := set $needs "dra" true -}}
      {{- end -}}
      {{- if $keys.evictAfter }}{{ $_ := set $needs "evicts" true }}{{ end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- /* A pod with a claim cannot end without the driver, so an upgrade keeps it while there are any. */ -}}
{{- if and (not $needs.dra) .Release.IsUpgrade (.Capabilities.APIVersions.Has "resource.k8s.io/v1") -}}
  {{- $old := lookup "apps/v1" "DaemonSet" .Release.Namespace .Release.Name -}}
  {{- if eq (dig "metadata" "annotations" "nodeplug.local/driver" "" $old) $driver -}}
    {{- range (lookup "resource.k8s.io/v1" "ResourceClaim" "" "").items -}}
      {{- range dig "status" "allocation" "devices" "results" list . -}}
        {{- if eq .driver $driver }}{{ $_ := set $needs "dra" true }}{{ end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $_ := set $needs "token" (or $needs.dra $needs.evicts (.Values.events | default false)) -}}
{{- toJson $needs -}}
{{- end }}
