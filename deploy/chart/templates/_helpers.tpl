{{- define "nodeplug.labels" -}}
app.kubernetes.io/name: nodeplug
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "nodeplug.metadata" -}}
name: {{ quote .Release.Name }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "nodeplug.labels" . | nindent 2 }}
{{- end }}

{{- /* Cluster-wide objects have the namespace in their name, so that two releases do not meet. */}}
{{- define "nodeplug.clusterMetadata" -}}
name: {{ printf "%s.%s" .Release.Name .Release.Namespace | quote }}
labels:
  {{- include "nodeplug.labels" . | nindent 2 }}
{{- end }}

{{- define "nodeplug.serviceAccount" -}}
{{- (.Values.serviceAccount | default dict).name | default .Release.Name -}}
{{- end }}

{{- /* What the daemon's pod and the validating one share: their network, their priority and how they pull. */}}
{{- define "nodeplug.placement" -}}
enableServiceLinks: false
{{- range $key := list "hostNetwork" "priorityClassName" "imagePullSecrets" }}
{{- with get $.Values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- /*
The nodes that nodeSelector and affinity hold the daemon to, as a JSON list of node selector terms. It is
empty if the daemon runs on every Linux node.
*/}}
{{- define "nodeplug.pool" -}}
{{- $labels := list -}}
{{- range $key, $value := omit (.Values.nodeSelector | default dict) "kubernetes.io/os" -}}
  {{- $labels = append $labels (dict "key" $key "operator" "In" "values" (list $value)) -}}
{{- end -}}
{{- $nodeAffinity := (.Values.affinity | default dict).nodeAffinity | default dict -}}
{{- $required := $nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution | default dict -}}
{{- $terms := list -}}
{{- range $term := $required.nodeSelectorTerms | default (list dict) -}}
  {{- $term = deepCopy $term -}}
  {{- with concat ($term.matchExpressions | default list) $labels }}{{ $_ := set $term "matchExpressions" . }}{{ end -}}
  {{- if $term }}{{ $terms = append $terms $term }}{{ end -}}
{{- end -}}
{{- toJson $terms -}}
{{- end }}

{{- define "nodeplug.image" -}}
{{- $version := printf ":%s" (.Values.image.tag | default .Chart.AppVersion) -}}
{{- with .Values.image.digest }}{{ $version = printf "@%s" . }}{{ end -}}
image: {{ print .Values.image.repository $version | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- /* Each key of the value replaces the default's whole, so that {} takes one away. */}}
{{- define "nodeplug.securityContext" -}}
{{- $capabilities := dict "drop" (list "ALL") -}}
{{- if .Values.follow }}{{ $_ := set $capabilities "add" (list "CHOWN" "MKNOD" "NET_ADMIN" "SYS_ADMIN" "SYS_PTRACE") }}{{ end -}}
{{- $given := .Values.securityContext | default dict -}}
{{- $context := dict
  "runAsUser" 0
  "privileged" false
  "allowPrivilegeEscalation" ($given.privileged | default false)
  "capabilities" $capabilities
  "readOnlyRootFilesystem" true
  "seccompProfile" (dict "type" "RuntimeDefault")
  "seLinuxOptions" (dict "type" "spc_t")
-}}
{{- range $key, $value := $given }}{{ $_ := set $context $key $value }}{{ end -}}
{{- toYaml $context -}}
{{- end }}

{{- /* Gives some text if nodeplug would read a config's value as true, and none otherwise. */}}
{{- define "nodeplug.isTrue" -}}
{{- if has (toString . | trim | lower) (list "true" "yes" "y" "on") }}true{{ end -}}
{{- end }}

{{- /*
What the config and values need of the API server and the host, as JSON: the DRA driver's name, the
resources that have dra, and whether there is a driver, an eviction, a token or a resource with udev at
all. The value needs adds to what the config shows. Another plugin's format has none.
*/}}
{{- define "nodeplug.needs" -}}
{{- $text := .Values.config -}}
{{- with .Values.existingConfigMap -}}
  {{- $text = dig "data" "config.yaml" $text (lookup "v1" "ConfigMap" $.Release.Namespace .) -}}
{{- end -}}
{{- $config := fromYaml $text -}}
{{- $domain := $config.domain | toString | trim -}}
{{- range regexFindAll " --?domain[= ][^ ]+" (print " " (join " " (.Values.extraArgs | default list))) -1 -}}
  {{- $domain = regexReplaceAll "^ --?domain[= ]" . "" -}}
{{- end -}}
{{- $asked := .Values.needs | default dict -}}
{{- $driver := $asked.driver | default $config.driver | default "nodeplug.local" | toString | trim | lower -}}
{{- $needs := dict
  "driver" $driver
  "classes" ($asked.deviceClasses | default list | uniq)
  "evicts" ($asked.evictAfter | default false)
  "udev" ($asked.udev | default false)
  "dra" (not (empty (or $asked.dra $asked.deviceClasses .Values.keepDriver)))
-}}
{{- if kindIs "map" $config.resources -}}
  {{- range $name, $variants := $config.resources -}}
    {{- range $keys := ternary $variants (list $variants) (kindIs "slice" $variants) -}}
      {{- if kindIs "map" $keys -}}
        {{- if include "nodeplug.isTrue" $keys.dra -}}
          {{- $full := ternary $name (printf "%s/%s" $domain $name) (contains "/" $name) -}}
          {{- $_ := set $needs "classes" (append $needs.classes $full | uniq) -}}
          {{- $_ := set $needs "dra" true -}}
        {{- end -}}
        {{- if $keys.evictAfter }}{{ $_ := set $needs "evicts" true }}{{ end -}}
        {{- if include "nodeplug.isTrue" $keys.udev }}{{ $_ := set $needs "udev" true }}{{ end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- /* While claims have its devices the driver runs on, so an upgrade keeps its rights. It needs them to delete its slices. */ -}}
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
{{- /* A pod that was given udev's data keeps it when the key goes, and the daemon needs the host's for that. */ -}}
{{- if and (not $needs.udev) .Release.IsUpgrade -}}
  {{- $old := lookup "apps/v1" "DaemonSet" .Release.Namespace .Release.Name -}}
  {{- range dig "spec" "template" "spec" "volumes" list $old -}}
    {{- if eq .name "udev" }}{{ $_ := set $needs "udev" true }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- $_ := set $needs "token" (or $needs.dra $needs.evicts (.Values.events | default false)) -}}
{{- toJson $needs -}}
{{- end }}

{{- /* The variable by which nodeplug sees whether the chart has given all that its config needs. */}}
{{- define "nodeplug.gives" -}}
{{- $needs := include "nodeplug.needs" . | fromJson -}}
{{- $gives := dict "dra" $needs.dra "driver" $needs.driver "deviceClasses" $needs.classes "evictAfter" $needs.evicts "udev" $needs.udev -}}
{ name: NODEPLUG_CHART_GIVES, value: {{ toJson $gives | quote }} }
{{- end }}
