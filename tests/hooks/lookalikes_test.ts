// `release` among devices that have something in common: an ID, a serial, or the stamp of a device file.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startNode } from "../../testing.ts";
import { NOTICE_MS, recordingRelease, startLab } from "./lab.ts";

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
