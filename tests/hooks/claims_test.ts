// A claim's container starts with no check, so its CDI spec is all that can keep it off a used board.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startNode } from "../../testing.ts";
import { manualHook } from "./lab.ts";

const port = (n) => [`0000:00:14.0-usbv2-${n}`];

/** The boards A and B in the ports 1 and 2. */
async function startLab(keys) {
  const release = manualHook();
  const board = { usb: { vendor: "0403" }, nodes: ["tty"], identity: "port", dra: true, release };
  const config = { domain: "t.io", resources: { board: { ...board, ...keys } } };
  const node = await startNode(config, { realWaitMs: 0 });
  const [a, b] = ["A", "B"].map((serial) =>
    node.plugUsb({ vendor: "0403", product: "6001", serial })
  );
  const wiped = () => release.calls.map(({ device }) => device.attributes.serial);
  return Object.assign(node, { a, b, config, wipes: release.calls, wiped });
}

for (const withReboot of [false, true]) {
  const when = withReboot ? "after a reboot" : "at a restart";
  test(`${when}, a claim waits for the release of a used board that is put in its port`, async () => {
    await using lab = await startLab();
    const first = await lab.admit({ board: port(1) }), pod = await lab.admit({ board: port(2) });
    lab.b.unplug();
    lab.a.unplug();
    lab.a.plug("2");
    await lab.clock.advance(10_000);
    await (withReboot ? lab.reboot() : pod.restart());
    assert.deepEqual([pod.main, lab.wiped()], [undefined, []]);
    await first.end();
    await lab.clock.advance(120_000);
    assert.deepEqual([pod.main, lab.wiped()], [undefined, ["A"]]);
    lab.wipes[0].resolve();
    assert.equal((await lab.until(() => pod.main)).hardware[0], lab.a);
    await pod.end();
    await lab.until(() => lab.wipes.length === 2);
    assert.deepEqual(lab.wiped(), ["A", "A"]);
  });
}

test("a claim counts as a user of its port's new board, though its old one is shared elsewhere", async () => {
  await using lab = await startLab({ count: 2 });
  const pod = await lab.admit({ board: port(1) });
  lab.b.unplug();
  lab.a.unplug();
  lab.a.plug("2");
  await lab.clock.advance(10_000);
  await lab.admit({ board: port(2) });
  lab.b.plug("1");
  await lab.clock.advance(10_000);
  await pod.restart();
  assert.equal(pod.main.hardware[0], lab.b);
  await (await lab.admit({ board: port(1) })).end();
  await lab.clock.advance(60_000);
  assert.deepEqual(lab.wiped(), []);
  await pod.end();
  await lab.until(() => lab.wipes.length > 0);
  assert.deepEqual(lab.wiped(), ["B"]);
});

for (const writes of [1, 2, 3, 4, 5, 6]) {
  test(`a named claim's next pod is safe from a crash at write ${writes} of an unprepare`, async () => {
    await using lab = await startLab({ identity: "serial" });
    const admit = () => lab.admit({ board: 1 }, { claim: "mine" }), first = await admit();
    let left = writes;
    for (const method of ["write", "remove"]) {
      const change = lab.host[method].bind(lab.host);
      lab.host[method] = (...args) => (change(...args), --left === 0 && lab.plugin.crash());
    }
    await first.end();
    assert.deepEqual([lab.plugin.state, first.isGone], ["ended", false]);
    // The kubelet has had no answer, so it takes the claim for prepared.
    const next = await admit(), before = lab.wipes.length;
    await lab.startPlugin();
    await lab.clock.advance(30_000);
    const [wipe] = lab.wipes.slice(before);
    assert.equal(Boolean(next.main), wipe === undefined);
    wipe?.resolve();
    await lab.until(() => next.main && first.isGone);
    const { length } = lab.wipes;
    await next.end();
    await lab.until(() => lab.wipes.length > length);
  });
}

test("a claim that goes while it is waiting for a wipe is the cause of no second one", async () => {
  await using lab = await startLab({ identity: "serial" });
  const admit = () => lab.admit({ board: 1 }, { claim: "mine" }), first = await admit();
  // The crash comes just after the unprepare has taken the claim off the board's record.
  const write = lab.host.write.bind(lab.host);
  lab.host.write = (path, text) => {
    write(path, text);
    if (!text.includes('"users":[]')) return;
    lab.host.write = write;
    lab.plugin.crash();
  };
  await first.end();
  const next = await admit();
  await lab.startPlugin();
  await lab.clock.advance(30_000);
  assert.deepEqual([next.main, lab.wiped()], [undefined, ["A"]]);
  await next.end();
  await lab.until(() => lab.pods.length === 0);
  lab.wipes[0].resolve();
  await lab.clock.advance(60_000);
  assert.deepEqual(lab.wiped(), ["A"]);
});

for (const hasEnded of [false, true]) {
  const outcome = hasEnded
    ? "waits for the wipe after a pod that has just ended"
    : "joins a running pod";
  test(`once dra is turned on for a shared board, a claim ${outcome}`, async () => {
    await using lab = await startLab({ dra: false, count: 2 });
    lab.b.unplug();
    const old = await lab.admit({ board: 1 }), { board } = lab.config.resources;
    await lab.plugin.stop();
    await lab.startPlugin({ ...lab.config, resources: { board: { ...board, dra: true } } });
    await lab.clock.advance(60_000);
    if (hasEnded) await old.end();
    const pod = await lab.admit({ board: 1 });
    assert.deepEqual([Boolean(pod.main), lab.wiped()], hasEnded ? [false, ["A"]] : [true, []]);
    lab.wipes[0]?.resolve();
    await lab.until(() => pod.main);
  });
}
