#!/usr/bin/env bash
# A Kubernetes cluster in private namespaces. Needs root, cgroup v1, iproute2, openssl and curl.
#   cluster.sh up | down | exec CMD...
#   cluster.sh pause-apiserver | resume-apiserver | restart-apiserver      (from inside exec)
# STATE       state directory (keep it short: unix socket paths live under it)
# TOOLS_DIR   where tools.sh installed Kubernetes, etcd, containerd, runc and busybox
# RUNTIME     containerd-2 (the default), containerd-1.7 or cri-o
# It starts with one node, on which `exec` runs its command; node.sh has the nodes' commands. The
# image localhost/busybox:local is loaded. The host's sysctls are untouched. Always run `down`.
set -euo pipefail
source "$(dirname "$0")/common.sh"
SELF=$HERE/cluster.sh NODE=test-node

started() { awk '$3 != "Z" {print $22}' "/proc/$1/stat" 2>/dev/null; }
init_pid() { # host pid of our PID 1; the start time guards against pid reuse
  local pid t; [[ -s $S/init.pid ]] && read -r pid t <"$S/init.pid" && [[ $(started "$pid") == "$t" ]] && echo "$pid"
}

make_credentials() {
  local token; token=$(openssl rand -hex 16)
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=$NODE \
    -addext "subjectAltName=IP:127.0.0.1,IP:10.96.0.1,DNS:$NODE" -keyout "$S/tls.key" -out "$S/tls.crt" 2>/dev/null
  echo "$token,admin,admin,system:masters" >"$S/tokens.csv"
  cat >"$S/kubeconfig" <<CONFIG
apiVersion: v1
kind: Config
clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443", certificate-authority: $S/tls.crt}}]
users: [{name: u, user: {token: "$token"}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
current-context: x
CONFIG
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
  await 90 kubectl get --raw /readyz
}

init() { # PID 1 of the new namespaces
  local file setting
  hostname $NODE; ip link set lo up; ip addr add 10.96.0.1/32 dev lo
  mount -t sysfs sysfs /sys
  "$HERE/node.sh" _first
  mkdir "$S"/etc-{upper,work}  # buildah writes /etc/cni/net.d/cni.lock
  mount -t overlay -o "lowerdir=/etc,upperdir=$S/etc-upper,workdir=$S/etc-work" overlay /etc
  printf '127.0.0.1 localhost %s second-node\n' $NODE >"$S/hosts"; mount --bind "$S/hosts" /etc/hosts
  : >"$S/resolv.conf"; mount --bind "$S/resolv.conf" /etc/resolv.conf
  # The kubelet sets these, unless it finds them set.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
                 kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$S/sysctl/${setting//[\/=]/_}
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
  touch "$S/ns-ready"
  exec bash -c 'while :; do sleep 3600 & wait; done'  # reaps orphans
}

boot() { # inside the namespaces
  spawn etcd etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  start_apiserver
  spawn scheduler kube-scheduler --kubeconfig "$S/kubeconfig" --leader-elect=false --secure-port 0
  spawn controller kube-controller-manager --kubeconfig "$S/kubeconfig" --leader-elect=false --secure-port 0 \
    --root-ca-file "$S/tls.crt" --flex-volume-plugin-dir "$S/volume-plugins"
  "$HERE/node.sh" _start
  await 60 kubectl get serviceaccount default
  await 60 kubectl get configmap kube-root-ca.crt
}

case ${1:-} in
  *-apiserver) [[ $(hostname) == "$NODE" ]] || die "run it through exec" ;;&
  up)
    [[ ! -e $S ]] || die "$S exists; run down first"
    [[ $(stat -fc %T /sys/fs/cgroup) == tmpfs ]] || die "only cgroup v1 (hybrid) is supported"
    mkdir -m 700 "$S"; mkdir "$S"/{log,sysctl}; touch "$S/.test-cluster"
    make_credentials
    bash "$HERE/base_images.sh" "$S/img"
    make_cgroups "test-cluster-$$" >"$S/cgroups"
    setsid "$SELF" _unshare >"$S/log/init.log" 2>&1 </dev/null &
    await 30 test -e "$S/ns-ready"
    "$SELF" exec "$SELF" _boot
    echo "up in ${SECONDS}s, on $RUNTIME" ;;
  _unshare)
    join_cgroups "$S/cgroups"
    exec unshare --net --mount --pid --uts --ipc --cgroup --propagation private --fork --kill-child "$SELF" _init ;;
  _init) # /proc is still the host's, so it tells our host pid
    read -r pid _ </proc/self/stat; echo "$pid $(started "$pid")" >"$S/init.pid"
    mount -t proc proc /proc; init ;;
  _boot) boot ;;
  exec)
    shift; pid=$(init_pid) || die "not running"; join_cgroups "$S/cgroups"
    exec nsenter -t "$pid" -n -m -p -u -i -C -- env -C "$PWD" -u http_proxy -u https_proxy -u HTTP_PROXY -u HTTPS_PROXY \
      KUBECONFIG="$S/kubeconfig" KUBECACHEDIR="$S/kubecache" "$HERE/node.sh" exec "$@" ;;
  pause-apiserver) kill -STOP "$(<"$S/apiserver.pid")" ;;
  resume-apiserver) kill -CONT "$(<"$S/apiserver.pid")" ;;
  restart-apiserver) stop apiserver KILL; start_apiserver ;;
  down)
    [[ -e $S/.test-cluster ]] || exit 0
    # A test that was cut short may have left a container frozen, and that cannot be killed.
    for state in $(find "$(grep -s /freezer/ "$S/cgroups")" -name freezer.state 2>/dev/null); do echo THAWED >"$state" || :; done
    # The kernel ends the whole PID namespace with its PID 1, and the mounts go with it.
    if pid=$(init_pid); then kill -KILL "$pid"; await 30 test ! -e "/proc/$pid"; fi
    [[ ! -e $S/cgroups ]] || remove_cgroups "$S/cgroups"
    rm -rf --one-file-system "$S" ;;
  *) die "usage: see the top of $SELF" ;;
esac
