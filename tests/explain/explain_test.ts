import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { usbTree } from "../support/fixtures.ts";
import { startRig } from "../support/rig.ts";

test("explain shows holders and advice, and changes nothing", async () => {
  const host = new MemoryHost({
    ...usbTree(1, { number: 2 }),
    "/dev/ttyACM0": { type: "char", major: 166, minor: 0, mode: 0o600 },
    "/dev/dri/renderD128": { type: "char", major: 226, minor: 128, gid: 991 },
    "/dev/fuse": { type: "char", major: 10, minor: 229, mode: 0o666 },
  });
  await using rig = await startRig({
    gpu: "path: /dev/dri/renderD128",
    tty: "path: /dev/ttyACM*",
    usb: "usb: { vendor: 0403 }, cdi: false",
    fuse: "path: /dev/fuse, count: 3",
  }, host);
  await rig.admit("fuse", ["/dev/fuse#2"]);
  const { plug } = host;
  host.plug = () => assert.fail("explain wrote a file");
  const { resources: [gpu, tty, usb, fuse], stranded } = await rig.explain();
  host.plug = plug;
  assert.match(gpu.advice.join(), /supplementalGroups: \[991\]/);
  assert.match(tty.advice.join(), /Only root can open[^]*in order of arrival/);
  assert.match(usb.advice.join(), /cdi: false, a program that uses libusb/);
  assert.deepEqual([fuse.advice, fuse.capacity, stranded], [[], 3, []]);
  assert.deepEqual(fuse.devices[0].holders.map(({ pod, id }) => [pod, id]), [[
    "pod-1",
    "/dev/fuse#2",
  ]]);
  await rig.configure({ fuse: "path: /dev/fuse, count: 2" });
  assert.deepEqual((await rig.explain()).stranded.map(({ id }) => id), ["/dev/fuse#2"]);
});
