# containerd as a node's container runtime. node.sh sources it. Version 2 also reads 1.7's config.
export NODEPLUG_RUNTIME_SOCKET=/run/containerd/containerd.sock
[[ $RUNTIME == containerd-1.7 ]] || PATH=$TOOLS_DIR/containerd-2/usr/bin:$PATH

start_runtime() { # [true|false]: whether CDI is on
  cat >"$N/containerd.toml" <<CONFIG
version = 2
root = "/var/lib/containerd"
state = "/run/containerd"
[plugins."io.containerd.internal.v1.opt"]
  path = "$N/opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:local"
  restrict_oom_score_adj = true  # works without CAP_SYS_RESOURCE
  disable_apparmor = true
  enable_cdi = ${1:-true}
  cdi_spec_dirs = ["/var/run/cdi"]
[plugins."io.containerd.grpc.v1.cri".cni]
  conf_dir = "$N/cni"
  bin_dir = "$TOOLS_DIR/cni/usr/lib/cni"
CONFIG
  spawn "$NODE-runtime" containerd --config "$N/containerd.toml"
  await 30 ctr version
}

import_image() { ctr -n k8s.io images import "$1" >/dev/null; }

# A sandbox ends with its pause process.
end_sandboxes() { :; }
