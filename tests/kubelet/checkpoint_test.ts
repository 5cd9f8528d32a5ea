import assert from "node:assert/strict";
import { test } from "node:test";
import { listHolders } from "../../kubelet.ts";
import { containerPathsOf, readCheckpoint } from "../../src/kube/checkpoint.ts";
import { ManualClock, MemoryHost, startKubelet } from "../../testing.ts";
import { rawPlugin } from "../support/raw_plugin.ts";

const SOCKET = "/run/pod-resources.sock";
const ONE = { "t.io/x": 1 };

async function start() {
  const fs = new MemoryHost(), clock = new ManualClock(), atStarts = [];
  const kubelet = await startKubelet({ fs, clock, podResourcesSocket: SOCKET });
  const read = () => readCheckpoint(fs, kubelet.pluginDirectory);
  const held = () => read().map(({ podUid, container, id }) => `${podUid} ${container} ${id}`);
  const plugin = await rawPlugin(kubelet, {
    ...{ resource: "t.io/x", ids: ["a", "b"], options: { preStartRequired: true } },
    answer: ([id]) => ({ devices: [{ hostPath: `/dev/${id}`, containerPath: "/dev/in" }] }),
    preStart: () => void atStarts.push(held()),
  });
  await plugin.register();
  await kubelet.waitFor("t.io/x");
  return {
    ...{ kubelet, read, held, atStarts },
    purge: () => listHolders({ socket: SOCKET, transport: kubelet.transport }),
    sendList: () => (plugin.send(["a", "b"]), clock.advance(0)),
    [Symbol.asyncDispose]: () => Promise.all([plugin.close(), kubelet.stop()]),
  };
}

test("the checkpoint has every container and its answer before the first start", async () => {
  await using node = await start();
  assert.deepEqual(node.held(), []);
  await node.kubelet.admit(ONE, { uid: "u", initContainers: [{ limits: ONE }] });
  assert.deepEqual(node.atStarts[0], ["u init-1 a", "u main a"]);
  assert.deepEqual(containerPathsOf(node.read()[0]), ["/dev/in"]);
});

test("a deleted pod stays in the checkpoint until a purge and a later write", async () => {
  await using node = await start();
  (await node.kubelet.admit(ONE, { uid: "u" })).release();
  await node.sendList();
  await node.purge();
  assert.deepEqual(node.held(), ["u main a"]);
  await node.sendList();
  assert.deepEqual(node.held(), []);
});

test("an Allocate purges and writes, and a pod of the same name has another UID", async () => {
  await using node = await start();
  const first = await node.kubelet.admit(ONE, { name: "p" });
  first.release();
  const { uid } = await node.kubelet.admit(ONE, { name: "p" });
  assert.notEqual(uid, first.uid);
  assert.deepEqual(node.held(), [`${uid} main a`]);
});
