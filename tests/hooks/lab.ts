// A node with one phone, for tests of what `release` withstands.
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

/** A hook that ignores its signal, and whose calls a test ends by hand. */
export function stubbornHook() {
  const calls = [];
  const hook = (device, signal) => new Promise((end) => calls.push({ device, signal, end }));
  return Object.assign(hook, { calls });
}

/** Starts the program, with the phone "P" in port 1. */
export async function startLab(keys) {
  const node = await startNode(program(keys), { realWaitMs: 0 });
  const plug = (serial, port) => node.plugUsb({ vendor: "0403", product: "6001", serial, port });
  const phone = plug("P", "1");
  await node.clock.advance(NOTICE_MS);
  return Object.assign(node, { plug, phone, take: () => node.admit({ phone: 1 }) });
}
