import assert from "node:assert/strict";
import { test } from "node:test";
import { configFor } from "../../src/cli/scan.ts";
import { systemClock } from "../../src/core/clock.ts";
import { Host } from "../../src/host/host.ts";
import { MemoryHost } from "../../testing.ts";
import { fixture, morph, plugPci, plugUsb, usbTree } from "../support/fixtures.ts";
import { load, SETTLE_MS, startRig } from "../support/rig.ts";

const scan = (fs) => configFor(new Host({ fs, hostRoot: "/", clock: systemClock }));
const everything = async (rig) =>
  (await rig.explain()).resources.flatMap(({ devices }) =>
    devices.flatMap((d) => d.container.nodes.map((n) => n.target))
  );

test("scan's config serves as it is, without the disk and the keyboard", async () => {
  const base = fixture("base"), host = new MemoryHost(base), text = await scan(host);
  await using rig = await startRig(load(text), host);
  const nodes = await everything(rig);
  for (
    const path of [
      "/dev/ttyUSB0",
      "/dev/ttyUSB2",
      "/dev/ttyUSB5",
      "/dev/vfio/23",
      "/dev/vfio/29",
      "/dev/snd/controlC0",
    ]
  ) {
    assert.ok(nodes.includes(path), path);
  }
  assert.deepEqual(nodes.filter((path) => /sda|hidraw|event|vfio\/2[67]/.test(path)), []);
  assert.match(text, /# QEMU USB SERIAL \(0403:6001\), now \/dev\/ttyUSB0/);
  const ids = () => rig.kubelet.resources().map((name) => rig.view(name).devices);
  const before = ids();
  assert.ok(before.every((devices) => devices.length === 1));
  morph(host, base, fixture("replugged"));
  await rig.settle(SETTLE_MS);
  assert.deepEqual(ids(), before);

  await rig.configure(load(text.replace(/^ {2}# ( {2}\w+:|[\w"-]+:$)/gm, "  $1")));
  assert.ok(
    (await everything(rig)).includes("/dev/sda"),
    "what is commented out must be valid too",
  );
});

test("scan's config is valid on a bare host, and holds back no-IOMMU groups", async () => {
  assert.deepEqual(load(await scan(new MemoryHost())).resources, []);
  const { resources } = load(await scan(new MemoryHost(fixture("noiommu"))));
  assert.deepEqual(resources.filter(({ source }) => source.kind === "vfio"), []);
});

test("text from a device stays text in scan's config", async () => {
  const host = new MemoryHost();
  const texts = [
    "x\n  evil: { path: /dev/mem }",
    '"}, a: b #',
    "null",
    "1e10",
    "\x1b[2J\u2028\x85\ufeff日本",
  ];
  for (const [i, text] of texts.entries()) {
    plugUsb(host, i + 1, { number: i + 2, ttys: [i], serial: text, name: text });
  }
  const text = await scan(host);
  assert.doesNotMatch(text.replaceAll("\n", ""), /[\p{Cc}\u2028]/u);
  await using rig = await startRig(load(text), host);
  assert.deepEqual(rig.kubelet.resources().map((name) => rig.view(name).allocatable), [
    1,
    1,
    1,
    1,
    1,
  ]);
});

test("scan names a PCI function from the host's list", async () => {
  const host = new MemoryHost();
  plugPci(host, "0000:41:00.0", { group: 1 });
  host.write(
    "/usr/share/misc/pci.ids",
    "10dd  Other\n\t20f1  No\n10de  Maker\n\t0001  Old\n\t20f1  Big GPU\n",
  );
  assert.match(await scan(host), /# Maker Big GPU \(10de:20f1\)[^]*gpu-41-00-0:/);
});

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
