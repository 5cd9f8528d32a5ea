// One node of the fleet. It runs nodeplug's real daemon with that node's own token, against the
// real API server. Only the node's devices, disk and kubelet are in memory, so that hundreds fit in
// one process.
import { writeFileSync } from "node:fs";
import process from "node:process";
import { createApiServer } from "../../../src/adapters/node/api_server.ts";
import { readCredentials } from "../../../src/adapters/node/credentials.ts";
import { loadConfig } from "../../../src/config/load.ts";
import { systemClock } from "../../../src/core/clock.ts";
import { silentLogger } from "../../../src/core/logger.ts";
import { Daemon } from "../../../src/daemon/daemon.ts";
import type { DaemonOptions } from "../../../src/frontends/environment.ts";
import { createMemoryTransport, MemoryHost, startKubelet } from "../../../testing.ts";
import type { Traffic } from "./traffic.ts";

/** Two resources, which are a slice each. */
export const CONFIG = `domain: fleet.io
resources:
  serial: { path: /dev/ttyUSB*, dra: true }
  fuse: { path: /dev/fuse, count: 10, dra: true }
`;
export const SLICES_EACH = 2;
const PATHS = {
  podResourcesSocket: "/var/lib/kubelet/pod-resources/kubelet.sock",
  registryDirectory: "/var/lib/kubelet/plugins_registry",
  runtimeSocket: "/run/none.sock",
  cdiDirectory: "/run/cdi",
  hostRoot: "/",
};

/** A node, and the daemons that it has had. */
export interface Member {
  readonly host: MemoryHost;
  /** Starts a daemon. It stands by if the node has one already. */
  start(): Promise<void>;
  /** Stops the oldest daemon. */
  stop(): Promise<void>;
}

/** Sets up a node with no daemon yet. Its kubeconfig is written to the path `kubeconfig`. */
export async function createMember(
  { token, kubeconfig, traffic }: { token: string; kubeconfig: string; traffic: Traffic },
): Promise<Member> {
  writeKubeconfig(kubeconfig, token);
  const host = new MemoryHost({
    "/run/cdi": { type: "dir" },
    "/dev/fuse": { type: "char", major: 10, minor: 229 },
    "/dev/ttyUSB0": { type: "char", major: 188, minor: 0 },
    "/dev/ttyUSB1": { type: "char", major: 188, minor: 1 },
  });
  const transport = createMemoryTransport(), { podResourcesSocket } = PATHS;
  const { pluginDirectory } = await startKubelet({ transport, podResourcesSocket });
  transport.makeDirectory(PATHS.registryDirectory);
  const options: DaemonOptions = {
    ...{ ...PATHS, pluginDirectory, transport, fs: host, clock: systemClock, logger: silentLogger },
    nodeName: undefined,
    openKernel: () => Promise.reject(new Error("No resource has follow")),
    openApiServer: () => Promise.resolve(traffic.count(createApiServer({ kubeconfig, env: {} }))),
  };
  const { resources } = loadConfig({ file: { name: "config.yaml", text: CONFIG }, env: {} });
  const daemons: Daemon[] = [];
  return {
    host,
    async start() {
      const daemon = new Daemon(options);
      daemons.push(daemon);
      await daemon.configure(resources);
    },
    stop: async () => await daemons.shift()?.close(),
  };
}

function writeKubeconfig(path: string, token: string): void {
  const { server, tls } = readCredentials({ kubeconfig: process.env.KUBECONFIG, env: {} });
  const cluster = { server, "certificate-authority-data": btoa(tls.ca ?? "") };
  const file = {
    clusters: [{ name: "c", cluster }],
    users: [{ name: "u", user: { token } }],
    contexts: [{ name: "x", context: { cluster: "c", user: "u" } }],
  };
  writeFileSync(path, JSON.stringify(file));
}
