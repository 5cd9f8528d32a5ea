image:
  # Build the image from the Dockerfile, and name it here.
  repository: localhost/nodeplug
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The config as text, which suits --set-file config=config.yaml. As a Helm mapping, an ID such as
# 0403 would become a number. Running pods pick up a change with no restart.
config: |
  domain: nodeplug.local
  resources:
    fuse: { path: /dev/fuse, count: 100 }

# Lets resources with follow: true carry a replug into running containers. It gives nodeplug five
# capabilities and the container runtime's socket, which is root on the node in effect.
follow: false

# Puts an Event on a pod when its device leaves, returns or is stale. This, and dra or evictAfter in
# the config, each give nodeplug a token and only the rights that they need.
events: false
# Keeps the DRA driver after the last dra: true has gone from the config, for the pods that still have
# claims. helm upgrade sees those by itself, but helm template cannot.
keepDriver: false

logLevel: info
# For probes and metrics.
port: 8080

hostPaths:
  # It stays here whatever the kubelet's --root-dir is.
  pluginDirectory: /var/lib/kubelet/device-plugins
  # It follows --root-dir. For dra, plugins_registry is taken to be beside it.
  podResources: /var/lib/kubelet/pod-resources
  # With "", nothing is delivered through CDI, which cdi: true, owner and mode need.
  cdi: /var/run/cdi
  # Only for follow. For k3s and RKE2 it is /run/k3s/containerd/containerd.sock.
  runtimeSocket: /run/containerd/containerd.sock

resources:
  requests: { cpu: 10m, memory: 32Mi }
  # It holds up to 200 resources. For more, make it 96Mi.
  limits: { memory: 64Mi }

priorityClassName: system-node-critical
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
podAnnotations: {}
podLabels: {}
