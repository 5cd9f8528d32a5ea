import assert from "node:assert/strict";
import { test } from "node:test";
import { ListPodResourcesResponseSchema } from "../../gen/podresources/v1/api_pb.ts";
import { encode } from "../../src/core/rpc.ts";
import { cleanNode } from "../../src/daemon/clean.ts";
import { hostWith, interceptList, NO_PODS, startRig, STATE } from "../support/rig.ts";

async function withHolder(keys = "cdi: true", options = { checkpoint: true }) {
  const rig = await startRig({ d: `path: /dev/d, ${keys}` }, hostWith("/dev/d"), options);
  rig.host.write("/run/cdi/other.json", "{}");
  const pod = keys.includes("dra")
    ? (await rig.settle(5000), await rig.claims.admit("d"))
    : await rig.admit("d");
  if (keys.includes("dra")) {
    const containers = [{
      name: "main",
      dynamicResources: [{
        claimName: pod.name,
        claimResources: [{ driverName: "nodeplug.local" }],
      }],
    }];
    const podResources = [{ name: pod.name, namespace: "default", containers }];
    interceptList(rig).answer = () =>
      Promise.resolve(encode(ListPodResourcesResponseSchema, { podResources }));
  }
  await rig.settle(5000);
  const { signal } = new AbortController();
  return Object.assign(rig, {
    pod,
    clean: (more) => rig.during(cleanNode({ ...rig.options, signal, onWait() {}, ...more })),
    left:
      () => [rig.host.entry(STATE) !== undefined, rig.host.list("/run/cdi").includes("other.json")],
  });
}

for (const keys of ["cdi: true", "dra: true"]) {
  test(`with ${keys}, clean waits for the daemon and the pod, and then removes only its own`, async () => {
    await using rig = await withHolder(keys);
    await assert.rejects(rig.clean({ force: true }), /while nodeplug runs/);
    await rig.daemon.close();
    await assert.rejects(rig.clean(), new RegExp(`pod default/${rig.pod.name}`));
    assert.deepEqual(rig.left(), [true, true]);
    interceptList(rig).answer = NO_PODS;
    await rig.clean();
    assert.deepEqual([rig.left(), rig.host.list("/run/cdi")], [[false, true], ["other.json"]]);
    assert.deepEqual(await rig.clean(), []);
  });
}

test("a kubelet that has just started and lists no pods is asked again", async () => {
  await using rig = await withHolder();
  await rig.daemon.close();
  const list = interceptList(rig);
  list.answer = () => (list.answer = undefined, NO_PODS());
  await assert.rejects(rig.clean(), /pod default/);
});

test("with no kubelet to ask, a recorded grant needs --force", async () => {
  await using rig = await withHolder();
  await rig.daemon.close();
  await rig.kubelet.stop();
  await assert.rejects(rig.clean(), /t.io\/d.*no kubelet answers/);
  await rig.clean({ force: true });
  assert.deepEqual(rig.left(), [false, true]);
});

test("with the wrong plugin directory, clean leaves the CDI specs of a daemon that runs", async () => {
  await using rig = await withHolder();
  const specs = rig.host.list("/run/cdi");
  await assert.rejects(rig.clean({ pluginDirectory: "/elsewhere" }), /Check --plugin-directory/);
  assert.deepEqual([rig.host.list("/run/cdi"), specs.length], [specs, 2]);
  await rig.clean({ pluginDirectory: "/elsewhere", force: true });
  assert.deepEqual(rig.host.list("/run/cdi"), ["other.json"]);
});

test("clean keeps the record of a device that has yet to be released", async () => {
  await using rig = await startRig({}, hostWith("/dev/d"));
  await rig.daemon.close();
  rig.host.write(`${STATE}/used/d.json`, "{}");
  const options = { ...rig.options, signal: new AbortController().signal, onWait() {} };
  await assert.rejects(rig.during(cleanNode(options)), /have not been released/);
  assert.deepEqual(await rig.during(cleanNode({ ...options, force: true })), [STATE]);
});
