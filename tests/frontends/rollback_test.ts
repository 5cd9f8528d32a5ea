// A daemon that finds claims on its node, though its config has no `dra` and its pod has no token.
import assert from "node:assert/strict";
import { test } from "node:test";
import { renderMetrics } from "../../src/daemon/metrics.ts";
import { ownExplanation, textOf, unwrapped } from "../support/explanations.ts";
import { REGISTRY } from "../support/claims.ts";
import { hostWith, SETTLE_MS, startRig } from "../support/rig.ts";

const PLAIN = { f: "path: /dev/fuse" };
const start = () => startRig({ f: "path: /dev/fuse, dra: true" }, hostWith("/dev/fuse"));
const warnings = (rig) => rig.logs.filter(({ msg }) => msg === "Pods with claims cannot end");
const stranded = (daemon) =>
  /^nodeplug_stranded_claims{driver="nodeplug.local"} (\d+)$/m.exec(
    renderMetrics({ version: "0", daemon, reloads: {}, memory: {} }),
  )[1];

function takeToken({ api: { port } }) {
  port.identity = port.send = () => assert.fail("there is no service account token");
}

for (const [name, next] of [["is a device plugin", PLAIN], ["is gone", {}]]) {
  test(`a claim can be prepared again and can end with no token, if its resource ${name}`, async () => {
    await using rig = await start();
    const pod = await rig.claims.admit("f");
    await rig.restartDaemon(() => takeToken(rig), next);
    await rig.claims.call("nodeplug.local");
    await rig.settle(600_000);
    await rig.during(pod.prepare());
    assert.deepEqual(await rig.restart(pod), { "/dev/fuse": "/dev/fuse" });
    assert.deepEqual([warnings(rig), stranded(rig.daemon)], [[], "0"]);
    assert.deepEqual(rig.daemon.unready(), []);
    await pod.release();
    await rig.settle(60_000);
    assert.deepEqual([rig.daemon.cluster.drivers.size, rig.host.list("/run/cdi")], [0, []]);
  });
}

/** Has a prepare fail, and rolls back to a config whose resources know nothing of that claim. */
async function rollBackFailed(rig) {
  const pod = rig.claims.allocate([{ ...rig.api.slices.devices()[0], adminAccess: true }]);
  await assert.rejects(rig.during(pod.prepare()), /adminAccess is refused/);
  await rig.restartDaemon(() => takeToken(rig), PLAIN);
  await rig.claims.call("nodeplug.local");
  return pod;
}

test("a pod whose claim could not be prepared can end too", async () => {
  await using rig = await start();
  await rig.settle(100);
  const pod = await rollBackFailed(rig);
  await rig.settle(600_000);
  await pod.release();
  await rig.settle(60_000);
  assert.equal(rig.daemon.cluster.drivers.size, 0);
  await rig.restartDaemon();
  assert.equal(rig.daemon.cluster, undefined);
});

test("the driver does not stay for ever for such a claim if the kubelet has forgotten it", async () => {
  await using rig = await start();
  await rig.settle(100);
  await rollBackFailed(rig);
  await rig.settle(2 * 3_600_000);
  assert.equal(rig.daemon.cluster.drivers.size, 0);
});

for (const where of ["/unmounted", "/not/the/kubelets"]) {
  test(`with the registry at ${where}, the log, explain and a metric say what to do`, async () => {
    await using rig = await start();
    const pod = await rig.claims.admit("f");
    rig.options.transport.makeDirectory("/not/the/kubelets");
    await rig.restartDaemon(() => rig.options.registryDirectory = where, {});
    await rig.settle(600_000);
    const fix = new RegExp(
      `does not have the driver nodeplug.local.* plugins_registry at ${where} `,
    );
    assert.deepEqual([warnings(rig).length, stranded(rig.daemon)], [1, "1"]);
    assert.match(warnings(rig)[0].reason, fix);
    const text = unwrapped(textOf(await ownExplanation(rig)));
    assert.match(
      text,
      new RegExp(`ResourceClaim default/${pod.name} is stuck Cause Its pods cannot end`),
    );
    assert.match(text, fix);

    await rig.restartDaemon(() => rig.options.registryDirectory = REGISTRY);
    await rig.claims.call("nodeplug.local");
    await rig.settle(60_000);
    assert.deepEqual([warnings(rig).length, stranded(rig.daemon)], [1, "0"]);
    await pod.release();
  });
}

test("an installation with no registry says nothing of claims that another one serves", async () => {
  await using rig = await start();
  await rig.claims.admit("f");
  rig.options.registryDirectory = "/unmounted";
  const other = await rig.another({ "other.io/x": "path: /dev/none" });
  await rig.settle(30 * SETTLE_MS);
  assert.deepEqual([warnings(rig), stranded(other)], [[], "0"]);
});
