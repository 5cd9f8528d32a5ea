// What becomes of a grant's files when something other than a replug spoils them.
import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { plugUsb } from "../support/fixtures.ts";
import { SETTLE_MS, startRig } from "../support/rig.ts";

const STICK = "usb: { vendor: '0403' }, nodes: [tty], containerPath: { tty: /dev/s }";

async function withStick(keys) {
  const host = new MemoryHost();
  let number = 2, unplug = plugUsb(host, 1, { serial: "A", number, ttys: [0] });
  const rig = await startRig({ s: keys }, host);
  return Object.assign(rig, {
    replug(tty) {
      unplug();
      unplug = plugUsb(host, 1, { serial: "A", number: ++number, ttys: [tty] });
    },
    specPath: () => `/run/cdi/${host.list("/run/cdi")[0]}`,
  });
}

/** Makes writes to the CDI directory fail while `isFull` says so. */
function fill({ host }, isFull = () => true) {
  const { write } = host;
  host.write = (path, text) =>
    path.startsWith("/run") && isFull()
      ? assert.fail("No space left")
      : write.call(host, path, text);
}

for (const lateMs of [10, 20_000]) {
  test(`a claim gets the owner and mode that udev sets ${lateMs} ms after a replug`, async () => {
    await using rig = await withStick(`${STICK}, dra: true`);
    const pod = await rig.claims.admit("s"), { host } = rig, { entry } = host;
    await rig.settle(60_000);
    rig.replug(1);
    await rig.settle(lateMs);
    // No watch hears of this, and what was read before stays as it was.
    const udev = { gid: 20, mode: 0o666 };
    host.entry = (path) => {
      const found = entry.call(host, path);
      return path === "/dev/ttyUSB1" ? { ...found, ...udev } : found;
    };
    await rig.settle(1000);
    const { gid, fileMode: mode } = rig.cdi(pod.cdi[0]).deviceNodes.at(-1);
    assert.deepEqual({ gid, mode }, udev);
  });
}

const SPOILERS = {
  "deleted": (host, path) => host.unplug(path),
  "cut short": (host, path) => host.write(path, "{"),
  "replaced by a directory": (host, path) => (host.unplug(path), host.write(`${path}/x`, "")),
};

for (const [how, spoil] of Object.entries(SPOILERS)) {
  test(`a claim's spec and metadata file are back by the next poll when ${how}`, async () => {
    await using rig = await withStick(`${STICK}, dra: true`);
    const pod = await rig.claims.admit("s"), { host } = rig;
    const paths = [rig.specPath(), rig.cdi(pod.cdi[0]).mounts[0].hostPath];
    const texts = () => paths.map((path) => host.read(path)), before = texts();
    await rig.restartDaemon();
    await rig.settle(61_000);
    for (const path of paths) spoil(host, path);
    await rig.settle(30_000);
    assert.deepEqual(texts(), before);
  });

  test(`a grant's link is back by the next poll when ${how}`, async () => {
    await using rig = await withStick(STICK);
    const pod = await rig.admit("s");
    await rig.settle(61_000);
    spoil(rig.host, pod.nodes[0].path);
    await rig.settle(30_000);
    assert.deepEqual(rig.inside(pod), { "/dev/s": "/dev/ttyUSB0" });
  });
}

test("a poll writes nothing that is right, and logs a lasting failure once", async () => {
  await using rig = await withStick(`${STICK}, dra: true`);
  await rig.claims.admit("s");
  let writes = 0;
  fill(rig, () => ++writes);
  await rig.settle(120_000);
  assert.equal(writes, 0);
  rig.host.unplug(rig.specPath());
  await rig.settle(120_000);
  assert.deepEqual(rig.logs.filter(({ level }) => level === "error").map((l) => l.reason), [
    "No space left",
  ]);
});

test("a claim restarts after a replug though its metadata file cannot be rewritten", async () => {
  await using rig = await withStick(`${STICK}, dra: true`);
  const pod = await rig.claims.admit("s"), { host } = rig, { write } = host;
  host.write(rig.cdi(pod.cdi[0]).mounts[0].hostPath, "outdated");
  host.write = (path, text) =>
    path.includes("/claims/") ? assert.fail("No space left") : write.call(host, path, text);
  rig.replug(1);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), { "/dev/s": "/dev/ttyUSB1" });
});

test("with the CDI directory full, a pod that needs no CDI restarts, and no old spec is left", async () => {
  await using rig = await withStick("usb: { vendor: '0403' }");
  const pod = await rig.admit("s");
  fill(rig);
  rig.replug(1);
  assert.equal((await rig.restart(pod, { cdi: false }))["/dev/ttyUSB0"], "/dev/ttyUSB1");
  assert.deepEqual([pod.cdi.length, rig.host.list("/run/cdi")], [1, []]);
});

test("a new spec takes the room of the old one in a full CDI directory", async () => {
  await using rig = await withStick(`${STICK}, cdi: true`);
  const pod = await rig.admit("s");
  fill(rig, () => rig.host.list("/run/cdi").length > 0);
  rig.replug(1);
  await rig.settle();
  assert.deepEqual(rig.inside(pod), { "/dev/s": "/dev/ttyUSB1" });
});

test("a start waits for a spec that it needs, and for an old one that cannot be removed", async () => {
  for (const keys of [`${STICK}, cdi: true`, "usb: { vendor: '0403' }"]) {
    await using rig = await withStick(keys);
    const pod = await rig.admit("s");
    fill(rig);
    if (pod.nodes.length > 0) rig.host.remove = () => assert.fail("Read-only file system");
    rig.replug(1);
    await assert.rejects(rig.restart(pod), /files cannot be kept/);
  }
});

test("a new pod gets no CDI name from a full directory, unless it needs one for its owner", async () => {
  for (const [keys, names] of [[STICK, 0], [`${STICK}, owner: 1000`, 1]]) {
    await using rig = await withStick(keys);
    fill(rig);
    const pod = await rig.admit("s");
    assert.deepEqual([pod.cdi.length, pod.nodes.length, pod.waiting], [names, 1, undefined]);
  }
});
