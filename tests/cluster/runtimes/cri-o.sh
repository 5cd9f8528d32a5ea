# CRI-O as a node's container runtime. node.sh sources it. No package has CRI-O for this system, so
# crio, pinns and conmon must be on the PATH, with the program that OCI_RUNTIME names (runc by default).
export NODEPLUG_RUNTIME_SOCKET=/run/crio/crio.sock

start_runtime() {
  local oci=${OCI_RUNTIME:-runc}
  echo '{ "default": [{ "type": "insecureAcceptAnything" }] }' >"$N/policy.json"
  cat >"$N/crio.conf" <<CONFIG
[crio]
storage_driver = "overlay"
[crio.runtime]
cgroup_manager = "cgroupfs"
default_runtime = "$oci"
cdi_spec_dirs = ["/var/run/cdi"]
pinns_path = "$(command -v pinns)"
[crio.runtime.runtimes.$oci]
runtime_path = "$(command -v "$oci")"
monitor_path = "$(command -v conmon)"
monitor_cgroup = "pod"
[crio.image]
pause_image = "localhost/pause:local"
pause_command = ""
signature_policy = "$N/policy.json"
[crio.network]
network_dir = "$N/cni"
plugin_dirs = ["$TOOLS_DIR/cni/usr/lib/cni"]
CONFIG
  spawn "$NODE-runtime" crio --config "$N/crio.conf" --config-dir ""
  await 60 curl -fsS --unix-socket "$NODEPLUG_RUNTIME_SOCKET" http://localhost/info
}

# CRI-O and buildah share one store of images.
import_image() { buildah --storage-driver overlay pull --quiet "docker-archive:$1" >/dev/null; }

# A sandbox has no process. It lasts for as long as its namespaces are mounted.
end_sandboxes() {
  stop "$NODE-runtime"
  umount --lazy /run/{net,ipc,uts}ns/* 2>/dev/null || :  # a pod on the host's network has fewer
  start_runtime
}
