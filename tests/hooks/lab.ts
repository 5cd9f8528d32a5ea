// Nodes of the test kit that run a program, and hooks that a test watches or ends by hand.
import assert from "node:assert/strict";
import { startNode } from "../../testing.ts";

export const PLUGINS = "/var/lib/kubelet/device-plugins";
export const USED = `${PLUGINS}/nodeplug/used`;
/** Long enough for the daemon to ask the kubelet, and to have its checkpoint written. */
export const NOTICE_MS = 10_000;

/** A program whose one resource, "phone", has these keys. */
export const program = (keys) => ({
  domain: "t.io",
  resources: { phone: { ...!keys.path && { usb: { vendor: "0403" }, nodes: ["tty"] }, ...keys } },
});

/** A `release` hook that ends at once, and the first device file of each device that it has had. */
export function recordingRelease() {
  const wiped = [];
  return { wiped, release: ({ nodes }) => void wiped.push(nodes[0].path) };
}

/** A hook that ignores its signal. Each call has its `device` and `signal`, and a test's `resolve` and `reject`. */
export function manualHook() {
  const calls = [];
  const hook = (device, signal) =>
    new Promise((resolve, reject) => calls.push({ device, signal, resolve, reject }));
  return Object.assign(hook, { calls });
}

/** Starts a program with these resources. Once the node has stopped, nothing of the program's may be left. */
export async function startProgram(resources, host) {
  const node = await startNode({ domain: "t.io", resources }, { host, realWaitMs: 0 });
  return Object.assign(node, {
    settle: (ms = 0) => node.clock.advance(ms),
    view: (name) => node.kubelet.view(`t.io/${name}`),
    reasons: async (name) => (await node.explain(name)).devices.map(({ reason }) => reason),
    misses: async (name) =>
      (await node.explain(name)).misses.map(({ reason }) => reason).join("\n"),
    restartPlugin: (config) => node.plugin.stop().then(() => node.startPlugin(config)),
    async [Symbol.asyncDispose]() {
      await node.stop();
      assert.equal(node.host.watches, 0, "a watch was left open");
      assert.equal(node.clock.pending, 0, "a timer was left set");
    },
  });
}

/** Starts the program, with the phone "P" in port 1. */
export async function startLab(keys) {
  const node = await startProgram(program(keys).resources);
  const plug = (serial, port) => node.plugUsb({ vendor: "0403", product: "6001", serial, port });
  const phone = plug("P", "1");
  await node.clock.advance(NOTICE_MS);
  return Object.assign(node, { plug, phone, take: () => node.admit({ phone: 1 }) });
}
