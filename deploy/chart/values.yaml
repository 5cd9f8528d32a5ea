image:
  # Build the image from the Dockerfile, and name it here.
  repository: localhost/nodeplug
  # The default is the chart's appVersion.
  tag: ""
  # It is used in place of the tag, such as sha256:...
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The config as text, which suits --set-file config=config.yaml. As a Helm mapping, an ID such as
# 0403 would become a number. Running pods pick up a change with no restart.
# If the image is a program that calls run, this adds to the program's own config.
config: |
  domain: nodeplug.local
  resources:
    fuse: { path: /dev/fuse, count: 100 }
# A ConfigMap of yours with the key config.yaml, to use in place of config. The chart reads it at
# each install and upgrade to see which rights and mounts it needs. helm template cannot, so set needs.
existingConfigMap: ""
# Rights and mounts to give beside those that the chart sees a need for in the config. If one is
# missing, the validating Job and the daemon say what to add here.
needs:
  # The full name of each resource that has dra, such as example.com/phone. It implies dra.
  deviceClasses: []
  # The DRA driver's rights alone, for classes that you make yourself.
  dra: false
  # The config's driver, if it names one.
  driver: ""
  # The rights to remove a pod.
  evictAfter: false
  # The host's /run/udev, read-only.
  udev: false
# Fails with the cause if the cluster lacks an API that the release needs.
checkApis: true
# Runs nodeplug validate in a Job before each install and upgrade, which fails if the config is bad.
validate: true

# Lets resources with follow: true carry a replug into running containers. It gives nodeplug five
# capabilities and the container runtime's socket, which is root on the node in effect.
follow: false

# Puts an Event on a pod when its device leaves, returns or is stale. This, and dra or evictAfter in
# the config, each give nodeplug a token and only the rights that they need.
events: false
# Keeps the DRA driver's rights after the last dra: true has gone from the config, while pods still have
# claims. helm upgrade sees those by itself, but helm template cannot.
keepDriver: false

logLevel: info
# For probes and metrics.
port: 8080
# More flags for nodeplug serve, and more variables, each with a name and a value.
extraArgs: []
extraEnv: []

# Both are for the Prometheus Operator. The rules are in alerts.yaml.
podMonitor:
  enabled: false
  interval: ""
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

hostPaths:
  # It stays here whatever the kubelet's --root-dir is.
  pluginDirectory: /var/lib/kubelet/device-plugins
  # It follows --root-dir. plugins_registry, which dra needs, is taken to be beside it.
  podResources: /var/lib/kubelet/pod-resources
  # With "", nothing is delivered through CDI, which cdi: true, owner and mode need.
  cdi: /var/run/cdi
  # Only for follow. For k3s and RKE2 it is /run/k3s/containerd/containerd.sock.
  runtimeSocket: /run/containerd/containerd.sock

resources:
  requests: { cpu: 10m, memory: 32Mi }
  # The daemon needs about a quarter of this. The rest is for large configs, and for commands under
  # kubectl exec, such as explain: each is a second Node in the same cgroup.
  limits: { memory: 128Mi }

# Each key here replaces the container's own, and a key set to {} takes it away. Its own are:
#   runAsUser: 0, since the kubelet's directories are root's
#   privileged: false, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true
#   capabilities: { drop: [ALL] }, and with follow five are added
#   seccompProfile: { type: RuntimeDefault }
#   seLinuxOptions: { type: spc_t }, the one type that may watch /dev in each distribution's policy
# A program whose hooks open a device needs { privileged: true }.
securityContext: {}
podSecurityContext: {}
serviceAccount:
  create: true
  # The default is the release's name.
  name: ""
  annotations: {}

# Lets nodeplug start before the node has a pod network. It then takes the node's port.
hostNetwork: false
# By default a new pod stands by beside the old one. With hostNetwork, the old one goes first.
updateStrategy: {}
priorityClassName: system-node-critical
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
podAnnotations: {}
podLabels: {}
