// What following does with the paths in a resource's `with`.
import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { startFollowing } from "../support/containers.ts";
import { Machine } from "../support/machine.ts";
import { SETTLE_MS } from "../support/rig.ts";
import { char, stick, tty } from "./sticks.ts";

for (const added of ["/dev/kfd", "{ path: /dev/kfd, containerPath: /dev/gpu/ }"]) {
  test(`with CDI, a container keeps what an edit added to with: ${added}`, async () => {
    const host = new MemoryHost({ "/dev/kfd": char(235, 0) }), keys = "cdi: true, follow: true";
    const unplug = stick(host, "A", 2, 0);
    await using rig = await startFollowing({ a: tty("A", keys) }, host);
    const first = await rig.run("a");
    await rig.configure({ a: tty("A", `${keys}, with: [${added}]`) });
    const a = await rig.rerun(first);
    assert.deepEqual(Object.values(a.opens()).sort(), ["188:0", "235:0"]);
    await rig.restartDaemon(unplug);
    await rig.settle(200);
    assert.deepEqual(Object.values(a.opens()), ["235:0"]);
    await rig.configure({ a: tty("A", keys) });
    stick(host, "A", 3, 0);
    await rig.settle(SETTLE_MS);
    assert.deepEqual(Object.values(a.opens()).sort(), ["188:0", "235:0"]);
  });
}

/** Plugs a stick in with its link in /dev/serial/by-id. */
function linkedStick(host, serial, number, tty) {
  const unplug = stick(host, serial, number, tty), link = `/dev/serial/by-id/${serial}`;
  host.plug(link, { type: "symlink", target: `../../ttyUSB${tty}` });
  return () => (host.unplug(link), unplug());
}

const LINKS = 'with: ["/dev/serial/by-id/*"]';
const STARTS = {
  "by default": ["", LINKS],
  "without CDI": ["cdi: false,", LINKS],
  "with CDI alone": ["cdi: true,", LINKS],
  "under DRA": ["dra: true,", LINKS],
  "after an edit added it": ["cdi: true,", ""],
};

for (const [when, [delivery, atGrant]] of Object.entries(STARTS)) {
  for (const isDaemonDown of [false, true]) {
    const daemon = isDaemonDown ? "down" : "up";
    test(`a link in with follows its own device ${when}, with the daemon ${daemon}`, async () => {
      const host = new MemoryHost(), unplug = linkedStick(host, "A", 2, 0);
      const sticks = (more) => (
        { a: `usb: { vendor: 0403 }, nodes: [tty], follow: true, ${delivery} ${more}` }
      );
      await using rig = await startFollowing(sticks(atGrant), host);
      let a = rig.create(await (delivery.includes("dra") ? rig.claims : rig).admit("a"));
      await rig.settle(200);
      if (atGrant !== LINKS) {
        await rig.configure(sticks(LINKS));
        a = await rig.rerun(a);
      }
      assert.equal(a.opens()["/dev/serial/by-id/A"], "188:0");

      if (isDaemonDown) await rig.restartDaemon(unplug);
      else unplug();
      await rig.settle(SETTLE_MS);
      linkedStick(host, "B", 3, 0);
      await rig.settle(SETTLE_MS);
      assert.deepEqual([a.opens(), a.allowed()], [{}, []]);

      linkedStick(host, "A", 4, 1);
      await rig.settle(SETTLE_MS);
      assert.deepEqual([a.opens()["/dev/serial/by-id/A"], a.allowed()], ["188:1", ["c 188:1 rw"]]);
      assert.equal(a.opens()["/dev/serial/by-id/B"], undefined);
    });
  }
}

test("a device is withheld while a followed container has its numbers by a path in with", async () => {
  const host = new MemoryHost({ "/dev/control": char(188, 5) }), unplug = stick(host, "A", 2, 0);
  await using rig = await startFollowing({
    a: tty("A", "with: [/dev/control], follow: true"),
    b: tty("B", ""),
  }, host);
  const a = await rig.run("a");
  host.unplug("/dev/control");
  await rig.settle(SETTLE_MS);
  stick(host, "B", 3, 5);
  await rig.settle(SETTLE_MS);
  await assert.rejects(rig.run("b"));

  host.plug("/dev/control", char(188, 6));
  unplug();
  stick(host, "A", 4, 1);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(a.allowed(), ["c 188:1 rw", "c 188:5 rw"]);
  await assert.rejects(rig.run("b"));

  await rig.rerun(a);
  assert.deepEqual((await rig.run("b")).allowed(), ["c 188:5 rw"]);
});

test("a container keeps a link that the host has lost, for as long as it leads to the same device", async () => {
  const host = new MemoryHost(), link = "/dev/serial/by-id/A";
  const unplug = [linkedStick(host, "A", 2, 0), linkedStick(host, "B", 3, 1)];
  const a = `usb: { vendor: 0403 }, nodes: [tty], follow: true, ${LINKS}`;
  await using rig = await startFollowing({ a }, host);
  const both = await rig.run("a", 2);
  host.unplug(link);
  await rig.restartDaemon();
  await rig.settle(SETTLE_MS);
  assert.equal(both.opens()[link], "188:0");

  for (const one of unplug) one();
  linkedStick(host, "B", 4, 0);
  await rig.settle(SETTLE_MS);
  assert.deepEqual([both.opens()[link], both.opens()["/dev/serial/by-id/B"]], [undefined, "188:0"]);
});

const OPTIONAL = "follow: true, with: [{ path: /dev/control, optional: true }]";

test("the numbers of a path in with are withheld if the container got it only at a restart", async () => {
  const host = new MemoryHost();
  stick(host, "A", 2, 0);
  await using rig = await startFollowing(
    { a: tty("A", `cdi: true, ${OPTIONAL}`), b: tty("B", "") },
    host,
  );
  const first = await rig.run("a");
  host.plug("/dev/control", char(188, 5));
  await rig.settle(SETTLE_MS);
  const a = await rig.rerun(first);
  host.unplug("/dev/control");
  stick(host, "B", 3, 5);
  await rig.settle(SETTLE_MS);
  assert.ok(a.allowed().includes("c 188:5 rw"));
  assert.match(rig.misses("b"), /a running container can open it/);
});

test("they are not withheld if the container started without that path", async () => {
  const host = new MemoryHost({ "/dev/control": char(188, 5) });
  stick(host, "A", 2, 0);
  await using rig = await startFollowing({ a: tty("A", OPTIONAL), b: tty("B", "") }, host);
  const first = await rig.run("a");
  host.unplug("/dev/control");
  await rig.settle(SETTLE_MS);
  await rig.rerun(first);
  host.plug("/dev/control", char(188, 6));
  await rig.settle(SETTLE_MS);
  host.unplug("/dev/control");
  stick(host, "B", 3, 6);
  await rig.settle(SETTLE_MS);
  assert.deepEqual((await rig.run("b")).allowed(), ["c 188:6 rw"]);
});

test("a lost link does not come back when its numbers go to another port of the hub", async () => {
  const machine = new Machine(), { host } = machine, link = "/dev/serial/by-id/left";
  machine.usb("1", { hub: true, vendor: "05e3", number: 2 });
  const unplug = [0, 1].map((n) => machine.usb(`1.${n + 1}`, { number: n + 3, ttys: [n] }));
  host.link(link, "../../ttyUSB0");
  await using rig = await startFollowing({
    a: `hub: { vendor: 05e3 }, nodes: [tty], follow: true, with: [${link}], ` +
      "containerPath: { p1-if0-tty0: /dev/left, p2-if0-tty0: /dev/right }",
  }, host);
  const a = await rig.run("a");
  assert.deepEqual(a.opens(), { "/dev/left": "188:0", "/dev/right": "188:1", [link]: "188:0" });
  host.unplug(link);
  for (const one of unplug) one();
  await rig.settle(SETTLE_MS);
  machine.usb("1.2", { number: 5, ttys: [0] });
  await rig.settle(SETTLE_MS);
  assert.deepEqual([a.opens()["/dev/left"], a.opens()["/dev/right"], a.opens()[link]], [
    undefined,
    "188:0",
    undefined,
  ]);
});
