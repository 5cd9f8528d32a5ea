// Hooks that ignore their signal, take their time, or throw what is no Error.
import assert from "node:assert/strict";
import { test } from "node:test";
import { manualHook, NOTICE_MS, program, recordingRelease, startLab, USED } from "./lab.ts";

const THROWN = [
  ["an object with no prototype", Object.create(null), /failed: \{\}$/],
  ["a plain object", { code: 5, stderr: "no device" }, /\{"code":5,"stderr":"no device"\}$/],
  ["an Error with a number for a message", Object.assign(new Error(), { message: 5 }), /: 5$/],
  ["nothing", undefined, /it gave no reason$/],
  ["a dump", "\n.".repeat(100_000), /^.{500,600}$/],
  ["a long row of emoji", `.${"🔥".repeat(1000)}`, /^\P{Cs}+$/u],
];

for (const [what, thrown, reason] of THROWN) {
  test(`a release or a check that throws ${what} gives a short reason, and runs again`, async () => {
    let broken = "health";
    const hook = (name) => () => broken === name ? Promise.reject(thrown) : undefined;
    await using lab = await startLab({ health: hook("health"), release: hook("release") });
    const reasonNow = async () => (await lab.explain("phone")).devices[0].reason;
    assert.match(await reasonNow(), reason);
    broken = "release";
    await (await lab.take()).end();
    assert.match(await lab.until(reasonNow), reason);
    broken = undefined;
    await lab.until(() => lab.free("phone").length === 1);
  });
}

test("an instance that takes over waits for the release that the last one is still running", async () => {
  const stubborn = manualHook(), { wiped, release } = recordingRelease();
  await using lab = await startLab({ release: stubborn });
  await (await lab.take()).end();
  await lab.until(() => stubborn.calls.length === 1);
  const second = await lab.startPlugin(program({ release }));
  // Each restart is a toss between the two instances.
  while (second.state !== "serving") await lab.restartKubelet();
  const pod = await lab.take();
  assert.deepEqual([stubborn.calls[0].signal.aborted, wiped], [true, []]);
  assert.match(pod.waiting, /it is being released/);
  stubborn.calls[0].resolve();
  await lab.until(() => pod.main);
  assert.deepEqual(wiped, ["/dev/ttyUSB0"]);
});

test("a release waits for the last pod's preStart that has outlived its deadline", async () => {
  const preStart = manualHook(), { wiped, release } = recordingRelease();
  await using lab = await startLab({ preStart, release });
  await (await lab.take()).end();
  await lab.clock.advance(60_000);
  assert.deepEqual(wiped, []);
  preStart.calls[0].resolve();
  await lab.until(() => wiped.length === 1);
});

test("a release is called off, and still owed, when its phone is put in a followed pod's port", async () => {
  const release = manualHook();
  await using lab = await startLab({ follow: true, identity: "port", release });
  const pod = await lab.take(), other = lab.plug("Q", "2");
  await lab.clock.advance(NOTICE_MS);
  await (await lab.take()).end();
  await lab.until(() => release.calls.length === 1);
  lab.phone.unplug();
  other.unplug();
  other.plug("1");
  await lab.clock.advance(NOTICE_MS);
  assert.ok(release.calls[0].signal.aborted);
  release.calls[0].resolve();
  await pod.end();
  await lab.until(() => release.calls.length === 2);
  assert.equal(release.calls[1].device.attributes.serial, "Q");
});

test("the preStarts of a claim's requests run side by side, to fit in the kubelet's 45 s", async () => {
  const preStart = () => new Promise((resolve) => lab.clock.after(24_000, resolve));
  await using lab = await startLab({});
  const { resources: { phone } } = program({ dra: true, preStart });
  await lab.plugin.stop();
  await lab.startPlugin({
    domain: "t.io",
    resources: { phone, seat: { devices: [{ id: "0" }], dra: true, preStart } },
  });
  await lab.clock.advance(NOTICE_MS);
  assert.equal((await lab.admit({ phone: 1, seat: 1 })).waiting, undefined);
});

for (const dra of [false, true]) {
  test(`with dra ${dra}, the pod that waits for a release that fails is told why`, async () => {
    const release = () => new Promise((_, fail) => lab.clock.after(5000, () => fail("no power")));
    await using lab = await startLab({ dra, release });
    await (await lab.take()).end();
    const pod = await lab.take();
    assert.match(pod.waiting, /its release failed: no power/);
    const event = await lab.until(() =>
      lab.events.find(({ reason }) => reason === "DeviceUnhealthy")
    );
    assert.deepEqual([event.object, /no power/.test(event.message)], [`Pod/${pod.name}`, true]);
  });

  test(`with dra ${dra}, pod after pod leaves no timer, watch or socket behind`, async () => {
    const hook = () => {};
    await using lab = await startLab({ dra, health: hook, preStart: hook, release: hook });
    const countAfter = async (pods) => {
      for (let i = 0; i < pods; i++) await (await lab.take()).end();
      await lab.clock.advance(600_000);
      return [lab.clock.pending, lab.host.watches, lab.kubelet.transport.sockets(USED)];
    };
    assert.deepEqual(await countAfter(2), await countAfter(30));
  });
}
