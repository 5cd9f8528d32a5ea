#!/usr/bin/env bash
# One-node Kubernetes cluster in private namespaces. Needs root, cgroup v1, iproute2, openssl, curl.
#   cluster.sh up | down | exec CMD...
#   cluster.sh stop-kubelet | start-kubelet      (from inside exec)
#   cluster.sh halt-node | resume-apiserver      (from inside exec; a reboot has start-kubelet between them)
#   cluster.sh restart-apiserver                 (from inside exec)
#   cluster.sh restart-containerd true|false     (from inside exec; whether CDI is on)
# STATE       state directory (keep it short: unix socket paths live under it)
# TOOLS_DIR   where tools.sh installed Kubernetes, etcd, containerd, runc and busybox
# Inside, /dev, /run, /var/lib, /var/log and the network are private, and
# the image localhost/busybox:local is loaded. The host's sysctls are untouched. Always run `down`.
set -euo pipefail
SELF=$(readlink -f "$0")
export STATE=${STATE:-/tmp/test-cluster} TOOLS_DIR=${TOOLS_DIR:-/tmp/nodeplug-tools}
export PATH=$TOOLS_DIR/conda/bin:$TOOLS_DIR/debian/usr/bin:$TOOLS_DIR/debian/bin:$PATH:/usr/sbin:/sbin
S=$STATE NODE=test-node

die() { echo "cluster.sh: $*" >&2; exit 1; }
await() { # SECONDS CMD...
  local end=$((SECONDS + $1)); shift
  until "$@" >/dev/null 2>&1; do ((SECONDS < end)) || die "timed out: $* (logs in $S/log)"; sleep 0.2; done
}
started() { awk '$3 != "Z" {print $22}' "/proc/$1/stat" 2>/dev/null; }
init_pid() { # host pid of our PID 1; the start time guards against pid reuse
  local pid t; [[ -s $S/init.pid ]] && read -r pid t <"$S/init.pid" && [[ $(started "$pid") == "$t" ]] && echo "$pid"
}
join_cgroups() { local d; while read -r d; do echo $$ >"$d/cgroup.procs"; done <"$S/cgroups"; }

make_cgroups() { # children of the caller's own cgroups, so the caller's limits still apply
  local ctl path parent dir
  while IFS=: read -r _ ctl path; do
    ctl=${ctl#name=}; parent=/sys/fs/cgroup/${ctl:-unified}${path%/}; dir=$parent/test-cluster-$$
    mkdir "$dir"; echo "$dir" >>"$S/cgroups"
    if [[ $ctl == cpuset ]]; then cat "$parent/cpuset.cpus" >"$dir/cpuset.cpus"; cat "$parent/cpuset.mems" >"$dir/cpuset.mems"; fi
  done </proc/self/cgroup
}

make_config() {
  local token; token=$(openssl rand -hex 16)
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=$NODE \
    -addext "subjectAltName=IP:127.0.0.1,IP:10.96.0.1,DNS:$NODE" -keyout "$S/tls.key" -out "$S/tls.crt" 2>/dev/null
  echo "$token,admin,admin,system:masters" >"$S/tokens.csv"
  cat >"$S/kubeconfig" <<E
apiVersion: v1
kind: Config
clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443", certificate-authority: $S/tls.crt}}]
users: [{name: u, user: {token: "$token"}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
current-context: x
E
  cat >"$S/containerd.toml" <<E
version = 2
root = "/var/lib/containerd"
state = "/run/containerd"
[plugins."io.containerd.internal.v1.opt"]
  path = "$S/opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:local"
  restrict_oom_score_adj = ${RESTRICT_OOM:-true}  # works without CAP_SYS_RESOURCE
  disable_apparmor = true
  enable_cdi = true  # containerd 1.7+
  cdi_spec_dirs = ["/var/run/cdi"]
[plugins."io.containerd.grpc.v1.cri".cni]
  conf_dir = "$S/cni"
  bin_dir = "$TOOLS_DIR/debian/usr/lib/cni"
E
  # Pods get networks of their own, so that two copies of a DaemonSet's pod can use one port.
  cat >"$S/cni/10-ptp.conflist" <<E
{"cniVersion":"0.3.1","name":"pods","plugins":[{"type":"ptp","ipam":{"type":"host-local","subnet":"198.51.100.0/24","routes":[{"dst":"0.0.0.0/0"}]}}]}
E
  cat >"$S/kubelet.yaml" <<E
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
readOnlyPort: 10255
tlsCertFile: $S/tls.crt
tlsPrivateKeyFile: $S/tls.key
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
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
E
}

spawn() { local name=$1; shift; setsid "$@" >>"$S/log/$name.log" 2>&1 </dev/null & echo $! >"$S/$name.pid"; }
start_kubelet() {
  spawn kubelet kubelet --config "$S/kubelet.yaml" --hostname-override $NODE --node-ip 192.0.2.1 -v=2 --kubeconfig "$S/kubeconfig"
  await 60 curl -fsS --noproxy '*' http://127.0.0.1:10248/healthz
  await 60 listening /var/lib/kubelet/device-plugins/kubelet.sock  # the old kubelet's socket file lingers
  await 60 listening /var/lib/kubelet/pod-resources/
}
start_apiserver() {
  spawn apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 \
    --advertise-address 192.0.2.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 \
    --tls-cert-file "$S/tls.crt" --tls-private-key-file "$S/tls.key" --token-auth-file "$S/tokens.csv" \
    --feature-gates ResourceHealthStatus=true \
    --client-ca-file "$S/tls.crt" --enable-admission-plugins NodeRestriction \
    --authorization-mode Node,RBAC --allow-privileged --kubelet-preferred-address-types Hostname \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$S/tls.crt" --service-account-signing-key-file "$S/tls.key"
}
no_tasks() { local t; t=$(ctr -n k8s.io tasks list -q) && [[ -z $t ]]; }
listening() { [[ $(ss -Hxl) == *"$1"* ]]; }

private_dev() { # so that tests can plug and unplug nodes without touching the host's
  mount -t tmpfs -o mode=755 tmpfs "$S/dev"
  cp -a /dev/{null,zero,full,random,urandom,tty,kmsg,fuse,fd,stdin,stdout,stderr} "$S/dev"
  mkdir "$S"/dev/{pts,shm}; ln -s pts/ptmx "$S/dev/ptmx"
  mount -t devpts -o newinstance,ptmxmode=666 devpts "$S/dev/pts"
  mount --rbind "$S/dev" /dev
}

init() { # PID 1 of the new namespaces
  local d ctl kv
  mount --make-rshared /  # new peer groups: unshare has already cut propagation to the host
  hostname $NODE; ip link set lo up; ip addr add 192.0.2.1/32 dev lo; ip addr add 10.96.0.1/32 dev lo
  mount -t sysfs sysfs /sys
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while IFS=: read -r _ ctl _; do
    d=${ctl#name=}; d=/sys/fs/cgroup/${d:-unified}; mkdir "$d"
    case $ctl in
      "") mount -t cgroup2 cgroup2 "$d" ;;
      name=*) mount -t cgroup -o "none,$ctl" cgroup "$d" ;;
      *) mount -t cgroup -o "$ctl" cgroup "$d" ;;
    esac
  done </proc/self/cgroup
  mount -t tmpfs -o mode=755 tmpfs /run
  private_dev
  # Cover the parents, so that not even a mount point is created on the host.
  mount --bind "$S/var-lib" /var/lib; mount --bind "$S/var-log" /var/log
  mkdir "$S"/etc-{upper,work}  # buildah writes /etc/cni/net.d/cni.lock
  mount -t overlay -o "lowerdir=/etc,upperdir=$S/etc-upper,workdir=$S/etc-work" overlay /etc
  printf '127.0.0.1 localhost %s\n' $NODE >"$S/hosts"; mount --bind "$S/hosts" /etc/hosts
  : >"$S/resolv.conf"; mount --bind "$S/resolv.conf" /etc/resolv.conf
  for kv in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
            kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    d=$S/sysctl/${kv//[\/=]/_}; echo "${kv#*=}" >"$d"; mount --bind "$d" "/proc/sys/${kv%=*}"
  done
  touch "$S/ns-ready"
  exec bash -c 'while :; do sleep 3600 & wait; done'  # reaps orphans
}

boot() { # inside the namespaces
  spawn containerd containerd --config "$S/containerd.toml"
  spawn etcd etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  start_apiserver
  await 30 test -S /run/containerd/containerd.sock
  ctr -n k8s.io images import "$S/img/pause.tar" >/dev/null
  ctr -n k8s.io images import "$S/img/busybox.tar" >/dev/null
  await 90 kubectl get --raw /readyz
  spawn scheduler kube-scheduler --kubeconfig "$S/kubeconfig" --leader-elect=false --secure-port 0
  spawn controller kube-controller-manager --kubeconfig "$S/kubeconfig" --leader-elect=false --secure-port 0 \
    --root-ca-file "$S/tls.crt" --flex-volume-plugin-dir "$S/volume-plugins"
  start_kubelet
  await 60 kubectl wait --for=condition=Ready node/$NODE --timeout=1s
  await 60 kubectl get serviceaccount default
  await 60 kubectl get configmap kube-root-ca.crt
  await 60 untainted
}
untainted() { local t; t=$(kubectl get node $NODE -o 'jsonpath={.spec.taints}') && [[ -z $t ]]; }

case ${1:-} in
  st*-kubelet | restart-* | halt-node | resume-apiserver) [[ $(hostname) == "$NODE" ]] || die "run it through exec" ;;&
  up)
    [[ ! -e $S ]] || die "$S exists; run down first"
    [[ $(stat -fc %T /sys/fs/cgroup) == tmpfs ]] || die "only cgroup v1 (hybrid) is supported"
    mkdir -m 700 "$S"; mkdir "$S"/{log,cni,dev,sysctl,var-lib,var-log}; touch "$S/.test-cluster"
    make_config
    bash "$(dirname "$SELF")/base_images.sh" "$S/img"
    make_cgroups
    setsid "$SELF" _unshare >"$S/log/init.log" 2>&1 </dev/null &
    await 10 test -e "$S/ns-ready"
    "$SELF" exec "$SELF" _boot
    echo "up in ${SECONDS}s" ;;
  _unshare) join_cgroups; exec unshare --net --mount --pid --uts --ipc --cgroup --propagation private --fork --kill-child "$SELF" _init ;;
  _init) # /proc is still the host's, so it tells our host pid
    read -r pid _ </proc/self/stat; echo "$pid $(started "$pid")" >"$S/init.pid"
    mount -t proc proc /proc; init ;;
  _boot) boot ;;
  exec)
    shift; pid=$(init_pid) || die "not running"; join_cgroups
    exec nsenter -t "$pid" -n -m -p -u -i -C -- env -C "$PWD" -u http_proxy -u https_proxy -u HTTP_PROXY -u HTTPS_PROXY \
      KUBECONFIG="$S/kubeconfig" KUBECACHEDIR="$S/kubecache" "$@" ;;
  stop-kubelet) pid=$(<"$S/kubelet.pid"); kill "$pid"; await 30 test ! -e "/proc/$pid" ;;
  start-kubelet) start_kubelet ;;
  halt-node) # Leaves what a boot finds. The API server is paused, so the next kubelet hears of no pod.
    "$SELF" stop-kubelet
    for task in $(ctr -n k8s.io tasks list -q); do ctr -n k8s.io tasks kill -s KILL "$task" || :; done
    await 30 no_tasks
    rm -f /run/cdi/*
    kill -STOP "$(<"$S/apiserver.pid")" ;;
  resume-apiserver) kill -CONT "$(<"$S/apiserver.pid")" ;;
  restart-apiserver)
    pid=$(<"$S/apiserver.pid"); kill -KILL "$pid"; await 30 test ! -e "/proc/$pid"
    start_apiserver; await 90 kubectl get --raw /readyz ;;
  restart-containerd)
    pid=$(<"$S/containerd.pid"); kill "$pid"; await 30 test ! -e "/proc/$pid"
    sed -i "s/enable_cdi = [a-z]*/enable_cdi = $2/" "$S/containerd.toml"
    spawn containerd containerd --config "$S/containerd.toml"
    await 30 ctr version ;;
  down)
    [[ -e $S/.test-cluster ]] || exit 0
    # The kernel ends the whole PID namespace with its PID 1, and the mounts go with it.
    if pid=$(init_pid); then kill -KILL "$pid"; await 30 test ! -e "/proc/$pid"; fi
    [[ ! -e $S/cgroups ]] || while read -r d; do
      [[ ! -d $d ]] || await 10 find "$d" -depth -type d -delete
    done <"$S/cgroups"
    rm -rf --one-file-system "$S" ;;
  *) die "usage: up | down | exec CMD... | stop-kubelet | start-kubelet | halt-node | resume-apiserver | restart-apiserver | restart-containerd CDI" ;;
esac
