// What `devices` and `explain` say of hardware in each of its states.
import assert from "node:assert/strict";
import { test } from "node:test";
import { hardwareIn } from "../../src/report/answers.ts";
import { MemoryHost, startNode } from "../../testing.ts";
import { ownExplanation, textOf, unwrapped } from "../support/explanations.ts";
import { plugUsb } from "../support/fixtures.ts";
import { END_MS, hostWith, SETTLE_MS, startRig } from "../support/rig.ts";

const STICK = { vendor: "10c4", product: "ea60", name: "Dongle" };
const POOL = { usb: { vendor: "10c4" }, nodes: ["tty"] };
const port = (n) => `0000:00:14.0-usbv2-${n}`;

/** A node with one resource, and the sticks A1B2 and C3D4 in the ports 1 and 2. */
async function startSticks(stick) {
  const node = await startNode({ domain: "t.io", resources: { stick } }, { realWaitMs: 0 });
  const [a, b] = ["A1B2", "C3D4"].map((serial) => node.plugUsb({ ...STICK, serial }));
  const explained = async () => (await node.clock.advance(5000), await node.plugin.explain());
  return Object.assign(node, {
    ...{ a, b },
    text: async () => unwrapped(textOf(await explained())),
    lines: async () =>
      hardwareIn([{ answer: await explained() }]).map(({ serial, port, files, state, holders }) =>
        [serial, port?.slice(-1), files[0], state, holders[0]?.pod].filter(Boolean).join(" ")
      ).sort(),
  });
}

const KINDS = { usb: POOL, path: { path: "/dev/ttyUSB*" } };
for (const [kind, keys] of Object.entries(KINDS)) {
  for (const dra of [false, true]) {
    test(`a ${kind} stick with dra ${dra} is free, in use, away, and then in its new port`, async () => {
      await using node = await startSticks({ ...keys, dra });
      assert.deepEqual(await node.lines(), [
        "A1B2 1 /dev/ttyUSB0 free",
        "C3D4 2 /dev/ttyUSB1 free",
      ]);
      assert.match(
        await node.text(),
        /^Nothing is wrong\. t.io\/stick 2 free free Dongle \(10c4:ea60\), serial A1B2/,
      );
      const pod = await node.admit({ stick: [node.free("stick")[0]] }, { name: "web" });
      assert.equal(pod.main.hardware[0], node.a);
      assert.equal((await node.lines())[0], "A1B2 1 /dev/ttyUSB0 in use web");

      node.a.unplug();
      await node.plugin.stop();
      await node.startPlugin();
      assert.equal((await node.lines())[0], "A1B2 1 /dev/ttyUSB0 away web");
      const label = kind === "usb" ? "Dongle \\(10c4:ea60\\)" : "10c4:ea60";
      assert.match(
        await node.text(),
        new RegExp(
          `^Problem: The t.io/stick of pod default/web is unplugged Device ${label}, serial A1B2 Last seen /dev/ttyUSB0, in port ${
            port(1)
          } Fix Plug it in again, ${
            kind === "usb" ? "in any port" : "so that it is at /dev/ttyUSB0"
          }`,
        ),
      );
      // The scheduler counts requests only for a device plugin.
      assert.equal(/will not hand out the free/.test(await node.text()), !dra);

      node.a.plug("3");
      assert.deepEqual(await node.lines(), [
        "A1B2 3 /dev/ttyUSB0 in use web",
        "C3D4 2 /dev/ttyUSB1 free",
      ]);
      await pod.end();
      assert.equal((await node.lines())[0], "A1B2 3 /dev/ttyUSB0 free");
    });
  }
}

test("a free stick that is unplugged is named, and has one line once it is in another port", async () => {
  await using node = await startSticks(POOL);
  await node.lines();
  node.b.unplug();
  assert.match(
    await node.text(),
    /^Warning: A device of t.io\/stick is unplugged Device Dongle \S+ serial C3D4 Last seen/,
  );
  node.b.plug("4");
  assert.deepEqual(await node.lines(), ["A1B2 1 /dev/ttyUSB0 free", "C3D4 4 /dev/ttyUSB1 free"]);
  assert.match(await node.text(), /^Nothing is wrong/);
});

test("a stranger in a held stick's port is withheld, and both are told apart", async () => {
  await using node = await startSticks(POOL);
  await node.admit({ stick: [port(1)] }, { name: "web" });
  node.a.unplug();
  node.b.unplug();
  node.b.plug("1");
  assert.deepEqual(await node.lines(), [
    "A1B2 1 /dev/ttyUSB0 away web",
    "C3D4 1 /dev/ttyUSB0 withheld",
  ]);
  assert.match(
    await node.text(),
    /serial A1B2 .* Cause Another device \(10c4:ea60, serial "C3D4"\) is in its port Fix Plug the granted one in.* is withheld Device Dongle \S+ serial C3D4 .* Fix It is offered once that pod/,
  );
});

test("a stick with no serial has to go back into its own port", async () => {
  const host = new MemoryHost(), unplug = plugUsb(host, 1, { number: 2, ttys: [0] });
  await using rig = await startRig({ s: "usb: { vendor: 0403 }" }, host);
  await rig.settle(SETTLE_MS);
  await rig.admit("s");
  unplug();
  await rig.settle(SETTLE_MS);
  assert.match(
    unwrapped(textOf(await ownExplanation(rig))),
    /Fix Plug it into the same port again/,
  );
});

test("what a hook says is the cause, for a free device and for one in use", async () => {
  let reason = "";
  await using node = await startSticks({ ...POOL, health: () => reason || undefined });
  await node.admit({ stick: [port(1)] }, { name: "web" });
  reason = "it is too hot";
  await node.clock.advance(30_000);
  assert.deepEqual(await node.lines(), [
    "A1B2 1 /dev/ttyUSB0 in use web",
    "C3D4 2 /dev/ttyUSB1 withheld",
  ]);
  assert.match(
    await node.text(),
    /^Problem: .* is withheld .*C3D4.* It is too hot Warning: .* is not ready for another pod/,
  );
});

test("what exclude or an earlier resource takes is no problem, unless nothing is left", async () => {
  await using rig = await startRig({
    first: "path: /dev/a",
    rest: "path: /dev/?, exclude: /dev/c",
  }, hostWith("/dev/a", "/dev/b", "/dev/c"));
  const explanation = await rig.explain();
  assert.deepEqual(explanation.hardware.map(({ resource, id }) => `${resource} ${id}`), [
    "t.io/first /dev/a",
    "t.io/rest /dev/b",
  ]);
  assert.match(textOf(explanation), /^Nothing is wrong/);
  rig.host.unplug("/dev/b");
  assert.match(
    unwrapped(textOf(await rig.explain())),
    /^Problem: The config leaves t.io\/rest no device Cause .*\/dev\/a: .*t.io\/first/,
  );
});

test("a device that an edit has renamed is in use under its old name, and withheld under the new", async () => {
  await using rig = await startRig({ old: "path: /dev/a" }, hostWith("/dev/a"));
  const pod = await rig.admit("old");
  await rig.configure({ renamed: "path: /dev/a" });
  const states = async () =>
    (await ownExplanation(rig)).hardware.map(({ resource, state }) => `${resource} ${state}`);
  assert.deepEqual(await states(), ["t.io/renamed withheld", "t.io/old in use"]);
  pod.release();
  await rig.settle(END_MS);
  assert.deepEqual(await states(), ["t.io/renamed free"]);
});

test("with no kubelet to ask, the ledger says what is in use", async () => {
  await using rig = await startRig({ s: "path: /dev/?" }, hostWith("/dev/a", "/dev/b"), {
    list: false,
  });
  await rig.admit("s", ["/dev/b"]);
  const explanation = await ownExplanation(rig);
  assert.deepEqual(explanation.hardware.map(({ state }) => state), ["free", "in use"]);
  assert.match(unwrapped(textOf(explanation)), /held by a pod .*Holders are not shown/);
});

test("a large host takes a few lines for each resource, and one notice for each cause", async () => {
  const paths = Array.from({ length: 500 }, (_, i) => `/dev/d${i}`);
  await using rig = await startRig({
    many: "path: /dev/d*, with: /dev/absent",
    one: "path: /dev/x",
  }, hostWith(...paths, "/dev/x"));
  const text = textOf(await rig.explain());
  assert.match(text, /^Problem: 500 devices of t.io\/many are withheld[^]*and 497 more/);
  assert.ok(text.split("\n").length < 25, text);
});

/** A rig with one resource, whose sticks are plugged in by their port, their tty's number and their serial. */
async function startWith(keys) {
  const rig = await startRig({ s: keys }, new MemoryHost());
  const explained = async () => (await rig.settle(SETTLE_MS), await ownExplanation(rig));
  return Object.assign(rig, {
    plug: (port, tty, serial) => plugUsb(rig.host, port, { number: tty + 2, ttys: [tty], serial }),
    text: async () => unwrapped(textOf(await explained())),
    lines: async () =>
      hardwareIn([{ answer: await explained() }])
        .map(({ serial, files, state, held }) => `${serial} ${files[0]} ${state} ${held}`),
  });
}

const TIED = {
  "path: /dev/ttyUSB*": "at /dev/ttyUSB0",
  "usb: { vendor: 0403 }, identity: port": "in port 0000:00:04.0-usbv2-1",
};
for (const [keys, place] of Object.entries(TIED)) {
  test(`with ${keys}, a pod's stick that is back elsewhere has one line, and is not called unplugged`, async () => {
    await using rig = await startWith(keys);
    const unplug = rig.plug(1, 0, "A1B2");
    await rig.lines();
    await rig.admit("s");
    unplug();
    await rig.lines();
    rig.plug(2, 3, "A1B2");
    assert.deepEqual(await rig.lines(), ["A1B2 /dev/ttyUSB3 withheld 1"]);
    assert.match(
      await rig.text(),
      new RegExp(`Where /dev/ttyUSB3.* Cause Its pod has it only ${place}, .* Fix Put it back`),
    );
  });
}

test("of a bundle, the stick that has gone is the one that is named", async () => {
  await using rig = await startWith("bundle: [/dev/ttyUSB0, /dev/ttyUSB1]");
  rig.plug(1, 0, "A1B2");
  const unplug = rig.plug(2, 1, "C3D4");
  await rig.lines();
  await rig.admit("s");
  unplug();
  assert.match(
    await rig.text(),
    /serial C3D4 Last seen \/dev\/ttyUSB1, .* so that it is at \/dev\/ttyUSB1/,
  );
});

test("a held stick has one line after an edit of its resource's kind", async () => {
  await using rig = await startWith("usb: { vendor: 0403 }");
  rig.plug(1, 0, "A1B2");
  await rig.lines();
  await rig.admit("s");
  await rig.configure({ s: "path: /dev/ttyUSB*" });
  assert.deepEqual(await rig.lines(), ["A1B2 /dev/ttyUSB0 in use 1"]);
});
