{{- /*
Fails, with the cause, if the cluster lacks an API of which the chart would make an object. Only a real
cluster's list of APIs has kinds in it. With no cluster, helm template lists the versions that Helm was
built with, which say nothing of any cluster, and then there is no check.
*/}}
{{- $apis := .Capabilities.APIVersions }}
{{- if and ($apis.Has "apps/v1/DaemonSet") (ne (toString .Values.checkApis) "false") }}
  {{- $needs := include "nodeplug.needs" . | fromJson }}
  {{- $users := "dra, evictAfter and events need" }}
  {{- $operator := "comes with the Prometheus Operator" }}
  {{- $lacking := list }}
  {{- range list
    (list $needs.dra "resource.k8s.io/v1/ResourceSlice" "dra needs" "is in Kubernetes 1.34 and later")
    (list $needs.token "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" $users "is in Kubernetes 1.30 and later")
    (list $needs.token "flowcontrol.apiserver.k8s.io/v1/FlowSchema" $users "is in Kubernetes 1.29 and later")
    (list (.Values.podMonitor | default dict).enabled "monitoring.coreos.com/v1/PodMonitor" "podMonitor.enabled needs" $operator)
    (list (.Values.prometheusRule | default dict).enabled "monitoring.coreos.com/v1/PrometheusRule" "prometheusRule.enabled needs" $operator)
  }}
    {{- $api := index . 1 }}
    {{- if and (first .) (not ($apis.Has $api)) }}
      {{- $lacking = append $lacking (printf "This cluster has no %s in %s, which %s. It %s." (base $api) (dir $api) (index . 2) (index . 3)) }}
    {{- end }}
  {{- end }}
  {{- with $lacking }}
    {{- fail (printf "%s If the API is being installed along with this chart, set checkApis: false." (join " " .)) }}
  {{- end }}
{{- end }}
