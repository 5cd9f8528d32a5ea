{{- $needs := include "nodeplug.needs" . | fromJson }}
{{- if $needs.token }}
# RBAC cannot tell one node from another. This holds each pod's token to what is on its own node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "nodeplug.clusterMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- if $needs.dra }}
      - { apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceslices], operations: [CREATE, UPDATE, DELETE] }
      {{- end }}
      {{- if $needs.evicts }}
      - { apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE] }
      {{- end }}
      {{- if .Values.events }}
      - { apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE] }
      {{- end }}
  matchConditions:
    - name: is-nodeplug
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "nodeplug.serviceAccount" . }}"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: subject
      expression: 'request.operation == "CREATE" ? dyn(object) : dyn(oldObject)'
    - name: subjectNode
      expression: 'request.resource.resource == "events" ? variables.subject.?source.?host.orValue("") : variables.subject.spec.?nodeName.orValue("")'
  validations:
    - expression: variables.node != "" && variables.subjectNode == variables.node
      message: nodeplug may change only what is on the node that its token is bound to
      reason: Forbidden
    {{- if $needs.dra }}
    # After the driver is renamed, the old one's slices have to go. They are known by their annotation.
    - expression: >-
        request.resource.resource != "resourceslices" || variables.subject.spec.driver == {{ quote $needs.driver }} ||
        (request.operation == "DELETE" && variables.subject.metadata.?annotations[?"nodeplug.local/pool-generation"].hasValue())
      message: nodeplug may change only its own driver's ResourceSlices
      reason: Forbidden
    # The scheduler knows a pool by its name alone, so a slice with another node's pool name could hide that
    # node's devices. A node whose name leaves no room for the rest of a pool's uses a short form with a hash.
    - expression: >-
        request.resource.resource != "resourceslices" || request.operation == "DELETE" ||
        dyn(object).spec.pool.name.startsWith(variables.node + "/") ||
        (size(variables.node) > 186 && dyn(object).spec.pool.name.matches("^[a-z0-9-]{39,40}-[0-9a-f]{12}/"))
      message: nodeplug may publish only pools that are named after its own node
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "nodeplug.clusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ printf "%s.%s" .Release.Name .Release.Namespace | quote }}
  validationActions: [Deny]
{{- end }}
