#!/usr/bin/env bash
# Kubernetes' control plane for the guest's node. It runs on this machine, as it would be too slow
# under emulation. It needs no root, and listens only on one port of the loopback.
#   control_plane.sh start    print that port, which is vm.sh's API_PORT
#   control_plane.sh stop
# kubectl here uses VM/control/kubeconfig, and the guest's kubelet VM/share/kubeconfig.
set -euo pipefail
state=$VM/control PATH=$TOOLS_DIR/conda/bin:$PATH

# Each program is stopped by its ID, and only if that ID is still a process in the state's folder.
spawn() { setsid "$@" >"$1.log" 2>&1 </dev/null & echo $! >"$1.pid"; }
stop() {
  local file pid
  for file in "$state"/*.pid; do
    [[ -e $file ]] && pid=$(<"$file") && [[ /proc/$pid/cwd -ef $state ]] && kill -KILL "$pid"
  done
  rm -rf "$state"
}

kubeconfig() { # ADDRESS
  cat <<CONFIG
apiVersion: v1
kind: Config
clusters: [{name: c, cluster: {server: "https://$1", certificate-authority-data: $(base64 -w0 tls.crt)}}]
users: [{name: u, user: {token: "$token"}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
current-context: x
CONFIG
}

start() {
  stop
  mkdir -m 700 "$state"; cd "$state"
  port=$(node -e 'const server = net.createServer().listen(0, "127.0.0.1", () => {
    console.log(String(server.address().port));
    server.close();
  })')
  token=$(openssl rand -hex 16)
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test \
    -addext subjectAltName=IP:127.0.0.1,IP:10.0.2.65 -keyout tls.key -out tls.crt 2>/dev/null
  echo "$token,admin,admin,system:masters" >tokens.csv
  kubeconfig "127.0.0.1:$port" >kubeconfig
  kubeconfig 10.0.2.65:443 >"$VM/share/kubeconfig"

  spawn etcd --unsafe-no-fsync --listen-client-urls unix://client:0 --advertise-client-urls unix://client:0 \
    --listen-peer-urls unix://peer:0
  # Pods look for the API server at the first address of the services, which is the one that QEMU forwards.
  spawn kube-apiserver --etcd-servers unix://client:0 --bind-address 127.0.0.1 --secure-port "$port" \
    --advertise-address 10.0.2.65 --endpoint-reconciler-type none --service-cluster-ip-range 10.0.2.64/28 \
    --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv \
    --authorization-mode RBAC --disable-admission-plugins TaintNodesByCondition \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file tls.crt --service-account-signing-key-file tls.key
  until kubectl --kubeconfig kubeconfig --cache-dir cache get --raw /readyz >/dev/null 2>&1; do
    ((SECONDS < 120)) || { echo "The API server did not start: see $state" >&2; exit 1; }
    sleep 1
  done
  local client=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0)
  spawn kube-scheduler "${client[@]}"
  spawn kube-controller-manager "${client[@]}" --root-ca-file tls.crt \
    --controllers daemonset,serviceaccount,root-ca-cert-publisher,resource-claim-controller
  echo "$port"
}

case ${1:-} in
  start | stop) "$1" ;;
  *) echo "usage: control_plane.sh start|stop" >&2; exit 2 ;;
esac
