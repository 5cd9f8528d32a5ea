#!/usr/bin/env bash
# The nodes of the test cluster. Run it through `cluster.sh exec`, which is on the first node.
#   node.sh stop-kubelet | start-kubelet
#   node.sh restart-runtime true|false    whether CDI is on
#   node.sh halt                          leaves what a boot finds; start-kubelet follows
#   node.sh load-image ARCHIVE            also for nodes that are added later
#   node.sh add | remove                  the second node
# Each node has its own runtime, kubelet, cgroups, /dev, /run, /var/lib and /var/log. They share the
# network and the process IDs. From the first node, the second's /dev is $STATE/second-node/dev, and so on.
set -euo pipefail
source "$(dirname "$0")/common.sh"
SELF=$HERE/node.sh NODE=$(hostname)
N=$S/$NODE SECOND=$S/second-node
case $NODE in
  test-node) ADDRESS=192.0.2.1 PODS=198.51.100.0/24 PORTS=102 ;;
  second-node) ADDRESS=192.0.2.2 PODS=203.0.113.0/24 PORTS=103 ;;
  *) die "run it through cluster.sh exec" ;;
esac
case $RUNTIME in
  containerd-2 | containerd-1.7) source "$HERE/runtimes/containerd.sh" ;;
  cri-o) source "$HERE/runtimes/cri-o.sh" ;;
  *) die "RUNTIME is containerd-2, containerd-1.7 or cri-o" ;;
esac

make_config() {
  # Pods get networks of their own, so that two copies of a DaemonSet's pod can use one port.
  cat >"$N/cni/10-ptp.conflist" <<CONFIG
{"cniVersion":"0.3.1","name":"pods","plugins":[{"type":"ptp","ipam":{"type":"host-local","subnet":"$PODS","routes":[{"dst":"0.0.0.0/0"}]}}]}
CONFIG
  cat >"$N/kubelet.yaml" <<CONFIG
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
healthzPort: ${PORTS}48
port: ${PORTS}50
readOnlyPort: ${PORTS}55
tlsCertFile: $S/tls.crt
tlsPrivateKeyFile: $S/tls.key
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix://$NODEPLUG_RUNTIME_SOCKET
cgroupDriver: cgroupfs
failSwapOn: false
failCgroupV1: false
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
makeIPTablesUtilChains: false
evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
resolvConf: ""
volumePluginDir: $S/volume-plugins
nodeStatusUpdateFrequency: 1s
syncFrequency: 1s
featureGates: {KubeletCrashLoopBackOffMax: true, ResourceHealthStatus: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
CONFIG
}

# In new mount and cgroup namespaces. It covers whole folders, so that not even a mount point is made on the host.
mount_own_files() {
  local controllers folder
  mount --make-rshared /  # new peer groups: unshare has already cut propagation to the host
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    folder=${controllers#name=}; folder=/sys/fs/cgroup/${folder:-unified}; mkdir "$folder"
    case $controllers in
      "") mount -t cgroup2 cgroup2 "$folder" ;;
      name=*) mount -t cgroup -o "none,$controllers" cgroup "$folder" ;;
      *) mount -t cgroup -o "$controllers" cgroup "$folder" ;;
    esac
  done </proc/self/cgroup
  # The kubelet asks for a limit on each size of huge page that it finds, and CRI-O then fails on
  # a machine that has no hugetlb cgroup.
  [[ ! -d /sys/kernel/mm/hugepages ]] || mount -t tmpfs tmpfs /sys/kernel/mm/hugepages
  mount -t devpts -o newinstance,ptmxmode=666 devpts "$N/dev/pts"
  mount --rbind "$N/dev" /dev
  mount --bind "$N/run" /run
  mount --bind "$N/var-lib" /var/lib
  mount --bind "$N/var-log" /var/log
}

# A node has its own /dev, so that tests can plug and unplug without touching the host's.
make_files() { # FOLDER
  mkdir -p "$1"/{dev,run,var-lib,var-log,cni}
  mount -t tmpfs -o mode=755 tmpfs "$1/dev"
  mount -t tmpfs -o mode=755 tmpfs "$1/run"
  cp -a /dev/{null,zero,full,random,urandom,tty,kmsg,fuse,fd,stdin,stdout,stderr} "$1/dev"
  mkdir "$1"/dev/{pts,shm}
  ln -s pts/ptmx "$1/dev/ptmx"
}

kubelet_listens() { ss -Hxlp | grep -F "$1" | grep -F "pid=$(<"$S/$NODE-kubelet.pid"),"; }

start_kubelet() {
  spawn "$NODE-kubelet" kubelet --config "$N/kubelet.yaml" --node-ip $ADDRESS -v=2 --kubeconfig "$S/kubeconfig"
  await 60 curl -fsS --noproxy '*' "http://127.0.0.1:${PORTS}48/healthz"
  # The old kubelet's socket files linger, so it is not enough that they exist.
  await 60 kubelet_listens /var/lib/kubelet/device-plugins/kubelet.sock
  await 60 kubelet_listens /var/lib/kubelet/pod-resources/
}

untainted() { local taints; taints=$(kubectl get node "$NODE" -o 'jsonpath={.spec.taints}') && [[ -z $taints ]]; }

# Ends the processes in the cgroups that `find` selects with these arguments. It succeeds once there are none.
end_processes() {
  local pids; pids=$(find "$@" -name cgroup.procs -exec cat {} +)
  # shellcheck disable=SC2086  # one argument for each process
  [[ -z $pids ]] || { kill -KILL $pids; return 1; }
}

case ${1:-} in
  _first) make_files "$N"; mount_own_files ;;
  _start)
    ip addr replace $ADDRESS/32 dev lo
    make_config
    start_runtime
    for archive in "$S"/img/*.tar; do import_image "$archive"; done
    start_kubelet
    await 60 kubectl wait --for=condition=Ready "node/$NODE" --timeout=1s
    await 60 untainted ;;
  add)
    make_files "$SECOND"
    make_cgroups second-node >"$SECOND/cgroups"
    join_cgroups "$SECOND/cgroups"
    exec unshare --mount --uts --ipc --cgroup --propagation private \
      bash -c 'hostname second-node && exec "$0" _second' "$SELF" ;;
  _second)
    # The copies of the first node's mounts would keep its pods' files busy.
    umount --lazy /run /var/lib /var/log /sys/fs/cgroup
    mount_own_files
    exec "$SELF" _start ;;
  remove)
    await 30 end_processes /sys/fs/cgroup/freezer/second-node
    remove_cgroups "$SECOND/cgroups"
    umount "$SECOND"/{dev,run}
    rm -rf --one-file-system "$SECOND"
    kubectl delete pods --all-namespaces --field-selector spec.nodeName=second-node --force 2>/dev/null
    kubectl delete resourceslices --field-selector spec.nodeName=second-node
    kubectl delete node second-node ;;
  stop-kubelet) stop "$NODE-kubelet" ;;
  start-kubelet) start_kubelet ;;
  halt)
    stop "$NODE-kubelet"
    # CRI-O's monitors stay, as they tell it that the containers have ended.
    await 30 end_processes /sys/fs/cgroup/freezer/kubepods -regextype egrep -regex '.*/(crio-)?[0-9a-f]{64}/[^/]*'
    end_sandboxes
    rm -f /run/cdi/* ;;
  restart-runtime) stop "$NODE-runtime"; start_runtime "$2" ;;
  load-image) cp "$2" "$S/img/"; import_image "$2" ;;
  exec) exec "${@:2}" ;;  # with the runtime's programs and socket in the environment
  *) die "usage: see the top of $SELF" ;;
esac
