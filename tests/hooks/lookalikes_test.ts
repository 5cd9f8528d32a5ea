// `release` among devices that have something in common: an ID, a serial, or the stamp of a device file.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startNode } from "../../testing.ts";
import { manualHook, NOTICE_MS, recordingRelease, startLab } from "./lab.ts";

test("a device of a program's own is released while another resource's device of that ID is held", async () => {
  const wiped = [], devices = [{ id: "0" }];
  const resources = {
    seat: { devices },
    slot: { devices, release: ({ id }) => void wiped.push(id) },
  };
  await using node = await startNode({ domain: "t.io", resources });
  await node.admit({ seat: 1 });
  await (await node.admit({ slot: 1 })).end();
  assert.deepEqual([(await node.admit({ slot: 1 })).waiting, wiped], [undefined, ["0"]]);
});

for (const keys of [{}, { path: "/dev/ttyUSB*" }]) {
  const kind = keys.path ? "path" : "usb";

  test(`with ${kind}, a used phone's twin of the same serial is not wiped in its stead`, async () => {
    const { wiped, release } = recordingRelease();
    await using lab = await startLab({ ...keys, release });
    const twin = lab.plug("P", "2");
    await lab.clock.advance(NOTICE_MS);
    const pod = await lab.take(), [used] = pod.main.hardware;
    used.unplug();
    await pod.end();
    await lab.clock.advance(60_000);
    assert.deepEqual(wiped, []);
    used.plug();
    await lab.clock.advance(NOTICE_MS);
    assert.deepEqual([wiped, twin.isPlugged], [used.files.filter((f) => f.includes("tty")), true]);
  });
}

test("a phone that has a used one's device file after a reboot is not taken for it", async () => {
  const { wiped, release } = recordingRelease();
  await using lab = await startLab({ release });
  // Where /dev has no times of birth, a stamp is only an inode's number, and those repeat at each boot.
  const { entry } = lab.host;
  lab.host.entry = (path) => {
    const found = entry.call(lab.host, path);
    return found?.stamp === undefined ? found : { ...found, stamp: 1 };
  };
  await lab.reboot();
  const pod = await lab.take();
  await lab.reboot(() => (lab.phone.unplug(), lab.plug("Q", "1")));
  await pod.end();
  await lab.clock.advance(60_000);
  await (await lab.take()).end();
  await lab.clock.advance(60_000);
  lab.phone.plug("2");
  await lab.clock.advance(NOTICE_MS);
  assert.deepEqual(wiped, ["/dev/ttyUSB0", "/dev/ttyUSB1"]);
});

for (const keys of [{}, { path: "/dev/ttyUSB*" }, { dra: true }]) {
  for (const serial of [undefined, "0123456789ABCDEF"]) {
    const about = `${JSON.stringify(keys)} and the serial ${serial} twice`;

    test(`with ${about}, a used board is released once in a port that is new`, async () => {
      const { wiped, release } = recordingRelease();
      await using lab = await startLab({ ...keys, release });
      lab.phone.unplug();
      const boards = [lab.plug(serial, "2"), lab.plug(serial, "3")];
      await lab.clock.advance(NOTICE_MS);
      const pod = await lab.take(), [used] = pod.main.hardware;
      const clean = boards.find((board) => board !== used);
      used.unplug();
      await pod.end();
      // Neither the board that was there all along nor one with a serial of its own can be it.
      clean.unplug();
      clean.plug();
      lab.phone.plug();
      await lab.clock.advance(60_000);
      assert.deepEqual(wiped, []);

      used.plug("4");
      await lab.clock.advance(60_000);
      assert.deepEqual(wiped, used.files.filter((file) => file.includes("tty")));
      used.unplug();
      used.plug();
      await lab.clock.advance(60_000);
      assert.equal(wiped.length, 1, "a wipe that restarts it must not lead to another");
    });
  }
}

for (const dra of [false, true]) {
  test(`with dra: ${dra}, a board with no serial that moves with its pod is not wiped under it`, async () => {
    const { wiped, release } = recordingRelease();
    await using lab = await startLab({ path: "/dev/ttyUSB*", dra, release });
    lab.phone.unplug();
    const board = lab.plug(undefined, "2");
    await lab.clock.advance(NOTICE_MS);
    const pod = await lab.take();
    board.unplug();
    await lab.clock.advance(NOTICE_MS);
    board.plug("4");
    await lab.clock.advance(60_000);
    await pod.restart();
    assert.deepEqual([pod.main.hardware[0].place, wiped], ["4", []]);
    await pod.end();
    await lab.clock.advance(60_000);
    assert.deepEqual(wiped, ["/dev/ttyUSB0"]);
  });
}

test("a board with no serial keeps its pod's data through a visit to other ports", async () => {
  const { wiped, release } = recordingRelease();
  await using lab = await startLab({ release });
  lab.phone.unplug();
  const board = lab.plug(undefined, "2");
  const moveTo = async (
    port,
  ) => (board.unplug(), board.plug(port), await lab.clock.advance(60_000));
  // This leaves a use in port 2, which nothing shows to have been of the board that is then wiped in port 3.
  const first = await lab.take();
  await moveTo("3");
  assert.deepEqual(wiped, []);
  await first.end();
  await lab.until(() => wiped.length === 1);

  const pod = await lab.take();
  for (const port of ["2", "4", "3"]) await moveTo(port);
  await pod.restart();
  assert.deepEqual([pod.main.hardware, wiped.length], [[board], 1]);
  await pod.end();
  await lab.until(() => wiped.length === 2);
});

test("a used board with no serial is released in its new port, though a lookalike has taken its old one", async () => {
  const { wiped, release } = recordingRelease();
  await using lab = await startLab({ release });
  lab.phone.unplug();
  const used = lab.plug(undefined, "2"), pod = await lab.take();
  used.unplug();
  used.plug("3");
  lab.plug(undefined, "2");
  await pod.end();
  await lab.clock.advance(60_000);
  assert.deepEqual(wiped.toSorted(), ["/dev/ttyUSB0", "/dev/ttyUSB1"]);
});

test("a board with no serial that is moved during its wipe gets no second one beside that", async () => {
  const release = manualHook();
  await using lab = await startLab({ release });
  lab.phone.unplug();
  const board = lab.plug(undefined, "2");
  await (await lab.take()).end();
  await lab.until(() => release.calls.length === 1);
  board.unplug();
  board.plug("3");
  await lab.clock.advance(60_000);
  const next = await lab.take();
  assert.deepEqual([release.calls.length, next.main], [1, undefined]);
  release.calls[0].reject(new Error("it was pulled out"));
  await lab.until(() => release.calls.length === 2);
  release.calls[1].resolve();
  await lab.until(() => next.main);
});

test("a board with no serial is not wiped under its pod in a port where another pod waits for it", async () => {
  const release = manualHook();
  await using lab = await startLab({ release, count: 2 });
  lab.phone.unplug();
  const board = lab.plug(undefined, "2");
  await (await lab.take()).end();
  const waiting = await lab.take();
  board.unplug();
  release.calls[0].reject(new Error("it was pulled out"));
  board.plug("3");
  await lab.until(() => release.calls.length === 2);
  release.calls[1].resolve();
  assert.ok((await lab.take()).main);
  board.unplug();
  board.plug("2");
  await lab.clock.advance(60_000);
  assert.deepEqual([release.calls.length, waiting.isGone], [2, false]);
});

test("a board with no serial is followed to a new port, though its pod started just after a reset", async () => {
  const { wiped, release } = recordingRelease();
  const resetting = (
    device,
  ) => (release(device), wiped.length === 1 && (board.unplug(), board.plug()));
  await using lab = await startLab({ release: resetting, count: 2 });
  lab.phone.unplug();
  const board = lab.plug(undefined, "2");
  await (await lab.take()).end();
  const pod = await lab.take();
  await lab.until(() => pod.main);
  lab.plugin.crash();
  board.unplug();
  board.plug("3");
  await pod.end();
  await lab.startPlugin();
  await lab.clock.advance(60_000);
  assert.equal(wiped.length, 2);
});

test("a board that never says its serial does not wait for a used phone of another model", async () => {
  await using lab = await startLab({ path: "/dev/ttyUSB*", release() {} });
  const pod = await lab.take(), { readSlow } = lab.host;
  lab.host.readSlow = async (path) => {
    const text = await readSlow.call(lab.host, path);
    return text?.trim() === "MUTE" ? assert.fail("EIO") : text;
  };
  lab.plugUsb({ vendor: "1a86", product: "7523", serial: "MUTE", port: "2" });
  await lab.clock.advance(NOTICE_MS);
  lab.phone.unplug();
  await pod.end();
  await lab.clock.advance(60_000);
  assert.equal((await lab.take()).waiting, undefined);
});
