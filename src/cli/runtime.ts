// Which container runtime the node has. The kubelet does not tell a plugin, and asking the runtime takes
// a socket that makes its user root, so this goes by the files that CRI-O leaves in sight.

import { existsSync } from "node:fs";
import process from "node:process";

const CONTAINERD_SOCKET = "/run/containerd/containerd.sock";
const CRI_O_SOCKET = "/run/crio/crio.sock";
/** CRI-O mounts this into each of its containers. So does Podman, which runs no kubelet's pods. */
const CRI_O_MARK = "/run/.containerenv";

/** Whether this process is in a pod that CRI-O runs, or on a host where CRI-O listens. */
export function isOnCriO(): boolean {
  return existsSync(process.env.KUBERNETES_SERVICE_HOST ? CRI_O_MARK : CRI_O_SOCKET);
}

/** Where the runtime listens, unless a distribution has moved it. */
export function defaultRuntimeSocket(): string {
  return isOnCriO() ? CRI_O_SOCKET : CONTAINERD_SOCKET;
}
