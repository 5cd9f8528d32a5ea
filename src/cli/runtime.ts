// Guesses which container runtime the node has. The kubelet does not tell a plugin, and whoever can
// ask the runtime through its socket is in effect root. So this goes by the files that CRI-O leaves
// where any process can see them.

import { existsSync } from "node:fs";
import process from "node:process";

const CONTAINERD_SOCKET = "/run/containerd/containerd.sock";
const CRI_O_SOCKET = "/run/crio/crio.sock";
/** CRI-O mounts this into each of its containers. So does Podman, which runs no kubelet's pods. */
const CRI_O_MARK = "/run/.containerenv";

/** What a process can see. A test gives its own. */
interface Sight {
  readonly env: Readonly<Record<string, string | undefined>>;
  readonly exists: (path: string) => boolean;
}

/**
 * Whether this process is in a pod that CRI-O runs, or on a host where CRI-O alone listens. With
 * both sockets the kubelet may use a containerd that has CDI off, which would start pods with no
 * device.
 */
export function isOnCriO(
  { env, exists }: Sight = { env: process.env, exists: existsSync },
): boolean {
  if (env.KUBERNETES_SERVICE_HOST) return exists(CRI_O_MARK);
  return exists(CRI_O_SOCKET) && !exists(CONTAINERD_SOCKET);
}

/** Where the runtime listens, unless a distribution has moved it. */
export function defaultRuntimeSocket(): string {
  return isOnCriO() ? CRI_O_SOCKET : CONTAINERD_SOCKET;
}
