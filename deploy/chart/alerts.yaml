# Prometheus rules. They expect the labels that the chart's PodMonitor gives: node,
# installation and job="nodeplug".
groups:
  - name: nodeplug
    rules:
      - alert: NodeplugDown
        expr: max by (node, installation) (up{job="nodeplug"}) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: nodeplug on {{ $labels.node }} is down, so pods with its devices cannot start or restart.
      # A pod that stands by in a rolling update is not registered, but the one beside it is.
      # If all stand by, the resource is served by something that is not scraped, such as a host service.
      - alert: NodeplugNotRegistered
        expr: >-
          max by (node, resource) (nodeplug_registered) == 0
          unless min by (node, resource) (nodeplug_standby) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The kubelet on {{ $labels.node }} does not have {{ $labels.resource }}.
      - alert: NodeplugConfigBroken
        expr: min by (node) (nodeplug_config_current) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The config on {{ $labels.node }} is broken, and the last good one serves.
      - alert: NodeplugHeldDeviceAway
        expr: max by (node, resource) (nodeplug_held_hardware{state="away"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A pod on {{ $labels.node }} holds a device of {{ $labels.resource }} that is away.
      - alert: NodeplugStartRefused
        expr: sum by (node, resource) (increase(nodeplug_failures_total{step=~"allocate|preStart"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A container on {{ $labels.node }} was refused its {{ $labels.resource }}.
      - alert: NodeplugClaimNotPrepared
        expr: sum by (node) (increase(nodeplug_prepare_failures_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A ResourceClaim on {{ $labels.node }} could not be prepared.
      - alert: NodeplugClaimStranded
        expr: max by (node, driver) (nodeplug_stranded_claims) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Pods with claims on {{ $labels.node }} cannot end, as the kubelet does not have {{ $labels.driver }}.
          description: Mount the kubelet's plugins_registry in nodeplug's pod. nodeplug explain names the path and the claims.
      - alert: NodeplugContainerStale
        expr: max by (node, resource) (nodeplug_stale_containers or nodeplug_followed_containers{state="failed"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A replug of {{ $labels.resource }} does not reach a container on {{ $labels.node }}.
      - alert: NodeplugApiProblem
        expr: max by (node, cause) (nodeplug_api_problem) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "nodeplug on {{ $labels.node }} cannot use the API server: {{ $labels.cause }}."
