// udev's names, data and events in a container that is still running.
import assert from "node:assert/strict";
import { test } from "node:test";
import { udevMessage } from "../../src/follow/udev_message.ts";
import { startFollowing } from "../support/containers.ts";
import { SETTLE_MS } from "../support/rig.ts";
import { plugStick, process, udevHost, udevIn } from "../support/udev.ts";

const stick = (serial, more = ", nodes: [tty]") =>
  `usb: { serial: ${serial} }, udev: true, follow: true${more}`;
const heardBy = ({ heard }) =>
  heard.splice(0).map((one) => `${one.action} ${one.device.node.path}`);

async function startWithSticks(resources, forA = {}) {
  const host = udevHost();
  const a = plugStick(host, "A", { port: 1, tty: 0, ...forA });
  const b = plugStick(host, "B", { port: 2, tty: 1 });
  return Object.assign(await startFollowing(resources, host), { a, b });
}

test("a container hears its own stick go and come, once it can open it, and not a neighbour's", async () => {
  await using rig = await startWithSticks({ a: stick("A", ""), b: stick("B") });
  const [own, neighbour] = [await rig.run("a"), await rig.run("b")];
  rig.a.unplug();
  await rig.settle(SETTLE_MS);
  assert.deepEqual(heardBy(own), ["remove /dev/ttyUSB0", `remove ${rig.a.busPath}`]);

  const again = plugStick(rig.host, "A", { port: 1, tty: 2, isLate: true });
  await rig.settle(5000);
  assert.equal(own.opens()["/dev/ttyUSB2"], "188:2");
  assert.deepEqual(own.heard, [], "udev has not finished");
  again.process();
  await rig.settle();
  for (const { device, opens } of own.heard) assert.ok(opens[device.node.path]);
  assert.deepEqual(heardBy(own), [`add ${again.busPath}`, "add /dev/ttyUSB2"]);
  assert.deepEqual(udevIn(rig, own.pod).links, { "/dev/serial/by-id/usb-A": "/dev/ttyUSB2" });
  assert.deepEqual(neighbour.heard, []);
});

test("no event is sent before the device file has been made", async () => {
  await using rig = await startWithSticks({ a: stick("A") });
  const container = await rig.run("a");
  let answer;
  container.devAnswers = new Promise((resolve) => answer = resolve);
  rig.a.unplug();
  plugStick(rig.host, "A", { port: 1, tty: 2 });
  await rig.settle(SETTLE_MS);
  assert.deepEqual(container.heard, []);
  answer();
  await rig.settle();
  assert.deepEqual(heardBy(container), ["remove /dev/ttyUSB0", "add /dev/ttyUSB2"]);
});

test("a quick replug under the same name is heard, and so is a change of its record", async () => {
  await using rig = await startWithSticks({ a: stick("A") });
  const container = await rig.run("a");
  rig.a.unplug();
  plugStick(rig.host, "A", { port: 1, tty: 0 });
  await rig.settle(SETTLE_MS);
  assert.deepEqual(heardBy(container), ["remove /dev/ttyUSB0", "add /dev/ttyUSB0"]);
  process(rig.host, "/dev/ttyUSB0", { lines: ["E:NEW=1"] });
  await rig.settle(60_000);
  assert.deepEqual(heardBy(container), ["change /dev/ttyUSB0"]);
});

test("nothing is sent to a pod on the host's network", async () => {
  await using rig = await startWithSticks({ a: stick("A") });
  const edit = ({ info }) => info.runtimeSpec.linux.namespaces = [{ type: "mount" }];
  const container = await rig.run("a", 1, { edit });
  rig.a.unplug();
  plugStick(rig.host, "A", { port: 1, tty: 2 });
  await rig.settle(SETTLE_MS);
  assert.equal(container.opens()["/dev/ttyUSB2"], "188:2");
  assert.deepEqual(container.heard, []);
});

test("a new daemon tells of a replug that it missed, and of nothing else", async () => {
  await using rig = await startWithSticks({ a: stick("A") });
  const container = await rig.run("a");
  await rig.restartDaemon(() => {
    rig.a.unplug();
    plugStick(rig.host, "A", { port: 1, tty: 2 });
  });
  await rig.settle(SETTLE_MS);
  assert.deepEqual(heardBy(container), ["add /dev/ttyUSB2"]);
  await rig.restartDaemon();
  await rig.settle(SETTLE_MS);
  assert.deepEqual(container.heard, []);
});

for (const mode of ["", ", cdi: true"]) {
  test(`every name of a stick follows it, and none is left for its successor${mode}`, async () => {
    const named = stick("A", `, nodes: [tty], containerPath: { tty: /dev/zigbee }${mode}`);
    await using rig = await startWithSticks({ a: named }, { links: ["radio"] });
    const container = await rig.run("a");
    assert.deepEqual(Object.keys(container.opens()).sort(), [
      "/dev/radio",
      "/dev/ttyUSB0",
      "/dev/zigbee",
    ]);
    rig.a.unplug();
    plugStick(rig.host, "C", { port: 3, tty: 0 });
    await rig.settle(SETTLE_MS);
    assert.deepEqual([container.allowed(), [...container.nodes.keys()]], [[], []]);
    plugStick(rig.host, "A", { port: 1, tty: 2, links: ["radio"] });
    await rig.settle(SETTLE_MS);
    assert.deepEqual(container.opens(), {
      "/dev/zigbee": "188:2",
      "/dev/ttyUSB2": "188:2",
      "/dev/radio": "188:2",
    });
  });

  for (const [title, names, wanted] of [["one resource", "s", 2], ["two", ["a", "b"], 1]]) {
    test(`two sticks of ${title} swap their names in a running container${mode}`, async () => {
      const keys = (serial) => stick(serial, `, nodes: [tty]${mode}`);
      await using rig = await startWithSticks(
        names === "s" ? { s: keys('"*"') } : { a: keys("A"), b: keys("B") },
      );
      const container = await rig.run(names, wanted);
      rig.a.unplug();
      rig.b.unplug();
      await rig.settle(SETTLE_MS);
      container.heard.length = 0;
      plugStick(rig.host, "B", { port: 2, tty: 0 });
      await rig.settle(SETTLE_MS);
      assert.deepEqual(heardBy(container), ["add /dev/ttyUSB0"]);
      plugStick(rig.host, "A", { port: 1, tty: 1 });
      await rig.settle(SETTLE_MS);
      assert.deepEqual(heardBy(container), ["add /dev/ttyUSB1"]);
      assert.deepEqual(container.opens(), { "/dev/ttyUSB0": "188:0", "/dev/ttyUSB1": "188:1" });
      assert.deepEqual(udevIn(rig, container.pod).links, {
        "/dev/serial/by-id/usb-A": "/dev/ttyUSB1",
        "/dev/serial/by-id/usb-B": "/dev/ttyUSB0",
      });
    });
  }
}

test("events that cannot be sent are logged and tried again, and the device is followed all the same", async () => {
  await using rig = await startWithSticks({ a: stick("A") });
  const container = await rig.run("a");
  const { sendEvents } = rig.kernel;
  rig.kernel.sendEvents = () => Promise.reject(new Error("EPERM from setns"));
  rig.a.unplug();
  plugStick(rig.host, "A", { port: 1, tty: 2 });
  await rig.settle(5000);
  assert.equal(container.opens()["/dev/ttyUSB2"], "188:2");
  assert.ok(rig.logs.some(({ reason }) => /events cannot be sent to it: EPERM/.test(reason)));
  rig.kernel.sendEvents = sendEvents;
  await rig.settle(60_000);
  assert.equal(heardBy(container).at(-1), "add /dev/ttyUSB2");
});

/** A message's header as words of hex, and its properties. */
function read(device, record) {
  const node = { path: "/dev/bus/usb/005/002" }, directory = "/sys/devices/platform/usb5/5-1";
  const whole = { node, directory, subsystem: "usb", uevent: [], record, ...device };
  const message = udevMessage({ action: "add", device: whole }, 7);
  const hex = [...message.slice(0, 40)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  const properties = new TextDecoder().decode(message.slice(40)).split("\0");
  assert.equal(properties.pop(), "");
  assert.equal(new DataView(message.buffer).getUint32(20, true), message.length - 40);
  return { message, words: hex.match(/.{8}/g), properties };
}

// The expected hashes are from messages that systemd-udevd 252 sent.
test("a message has the header that udevd gives it", () => {
  const { words } = read({ uevent: ["DEVTYPE=usb_device"] }, { tags: ["seat"] });
  assert.deepEqual(words.slice(0, 5), ["6c696275", "64657600", "feedcafe", "28000000", "28000000"]);
  assert.deepEqual(words.slice(6), ["0577c5e5", "27f8f50c", "02080000", "00400001"]);
  const tty = read({ subsystem: "tty" }, { tags: ["systemd"] }).words;
  assert.deepEqual(tty.slice(6), ["8afa90c8", "00000000", "02000400", "10800000"]);
  assert.equal(read({ uevent: ["DEVTYPE=usb_interface"] }).words[7], "b1024765");
  assert.equal(read({ subsystem: "gadget" }).words[6], "c99f7d59");
});

test("a rule's properties cannot say that it is another device", () => {
  const record = {
    ...{ initialized: "5", links: ["/dev/a", "/dev/b"], tags: ["x", "y"], currentTags: ["y"] },
    properties: ["DEVNAME=/dev/sda", "MAJOR=8", "ACTION=remove", "ID_MODEL=a=b"],
  };
  assert.deepEqual(read({ uevent: ["MAJOR=189", "DEVNAME=bus/usb/005/002"] }, record).properties, [
    "ACTION=add",
    "DEVPATH=/devices/platform/usb5/5-1",
    "SUBSYSTEM=usb",
    "DEVNAME=/dev/bus/usb/005/002",
    "SEQNUM=7",
    "MAJOR=189",
    "USEC_INITIALIZED=5",
    "DEVLINKS=/dev/a /dev/b",
    "TAGS=:x:y:",
    "CURRENT_TAGS=:y:",
    "UDEV_DATABASE_VERSION=1",
    "ID_MODEL=a=b",
  ]);
});

test("a property that does not fit in libudev's buffer is left out", () => {
  const { message, properties } = read({}, { properties: [`LONG=${"x".repeat(8100)}`, "SHORT=1"] });
  assert.ok(message.length < 8192);
  assert.equal(properties.at(-1), "SHORT=1");
});
