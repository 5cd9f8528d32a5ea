// The embedded kubelet and the real one, behind the same calls.
import assert from "node:assert/strict";
import { readFileSync, statSync } from "node:fs";
import { listHolders } from "../../kubelet.ts";
import { createNodeTransport } from "../../mod.ts";
import { startKubelet } from "../../testing.ts";
import { temporaryFolder } from "../support/serving.ts";
import {
  counts,
  createPod,
  kubelet as realKubelet,
  PLUGIN_DIRECTORY,
  reboot,
  soon,
} from "./cluster.ts";

async function holders(resource, options) {
  return (await listHolders(options)).filter((holder) => holder.resource === resource)
    .map(({ container, id }) => `${container} ${id}`).sort();
}

function initContainer({ limits, sidecar }, i) {
  return {
    ...{ name: `init-${i + 1}`, image: "localhost/busybox:local", resources: { limits } },
    ...sidecar ? { command: ["sleep", "3600"], restartPolicy: "Always" } : { command: ["true"] },
  };
}

export async function embedded() {
  const folder = temporaryFolder(), socket = `${folder.path}/list/kubelet.sock`;
  const kubelet = await startKubelet({ pluginDirectory: folder.path, podResourcesSocket: socket });
  return {
    place: kubelet,
    counts: (resource, allocatable, capacity = allocatable) =>
      soon(() =>
        assert.deepEqual([kubelet.view(resource).allocatable, kubelet.view(resource).capacity], [
          allocatable,
          capacity,
        ])
      ),
    restart: () => kubelet.restart(),
    reboot: (beforePods) => kubelet.reboot({ beforePods }),
    listed: (resource, id) => kubelet.waitFor(resource, ({ healthy }) => healthy.includes(id)),
    holders: (resource) => holders(resource, { socket }),
    async admit(limits, initContainers = []) {
      const pod = await kubelet.admit(limits, { initContainers });
      if (pod.waiting) throw new Error(`waiting: ${pod.waiting}`);
      return {
        ...{ restart: () => pod.restartContainer(), release: () => pod.release() },
        env: (name) => pod.env[name],
        health: () => pod.health,
        rebooted: () => pod.failure ?? pod.waiting,
        minor: (path) =>
          statSync(pod.nodes.find((node) => node.containerPath === path).path).rdev & 0xff,
      };
    },
    close: () => kubelet.stop().then(folder[Symbol.dispose]),
  };
}

export function real() {
  const pods = [];
  return {
    place: { transport: createNodeTransport(), pluginDirectory: PLUGIN_DIRECTORY },
    counts,
    restart: () => realKubelet("stop").then(() => realKubelet("start")),
    reboot,
    // The API server is paused, so only the checkpoint shows that a list has arrived.
    listed: (resource, id) =>
      soon(() => {
        const { Data } = JSON.parse(
          readFileSync(`${PLUGIN_DIRECTORY}/kubelet_internal_checkpoint`),
        );
        assert.ok(Data.RegisteredDevices[resource].includes(id));
      }),
    holders,
    async admit(limits, inits = []) {
      // Naming the node goes round the scheduler, so that the kubelet does the refusing.
      const pod = await createPod(limits, {
        nodeName: "test-node",
        initContainers: inits.map(initContainer),
      });
      pods.push(pod);
      const { phase, message, state } = await soon(async () => {
        const status = await pod.status();
        assert.ok(
          status.phase === "Failed" || status.state.running || status.state.waiting.message,
        );
        return status;
      });
      if (phase === "Failed") throw new Error(message);
      if (state.waiting) throw new Error(`waiting: ${state.waiting.message}`);
      return {
        ...{ restart: () => pod.kill().then(() => pod.running(1)), release: pod.delete },
        env: (name) => pod.exec(`echo $${name}`),
        health: async () =>
          Object.fromEntries(
            (await pod.status()).allocatedResourcesStatus.map((
              { name, resources },
            ) => [name, Object.fromEntries(resources.map((r) => [r.resourceID, r.health]))]),
          ),
        /** Waits for the pod to fail or to run again, and gives the failure if there is one. */
        rebooted: () =>
          soon(async () => {
            const { phase, message, state, restartCount } = await pod.status();
            if (phase === "Failed") return message;
            assert.ok(state.running && restartCount > 0);
          }),
        minor: async (path) => parseInt((await pod.number(path)).split(":")[1], 16),
      };
    },
    close: () => Promise.all(pods.map((pod) => pod.delete())),
  };
}
