import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { resourceNameProblem } from "../../src/core/names.ts";
import { CONTROLLER, port } from "../support/fixtures.ts";
import { Machine, usbPlace } from "../support/machine.ts";
import { load, SETTLE_MS, startRig } from "../support/rig.ts";
import { checkedScan, scan, scanEntries } from "../support/scan.ts";

/** Plugs in a device. `driver` and `nodes` are those of its first interface. */
function plug(machine, chain, { id = "0403:6001", driver, nodes = {}, ...device }) {
  const [vendor, product] = id.split(":"), face = `${usbPlace(chain)}/1-${chain}:1.0`;
  const unplug = machine.usb(chain, { number: chain + 1, vendor, product, ...device });
  if (driver) machine.host.link(`${face}/driver`, `../${driver}`);
  machine.nodes(face, nodes);
  return unplug;
}

function hostOf(...devices) {
  const machine = new Machine();
  machine.nodes("/sys/devices/virtual", { sound: ["snd/timer"] });
  for (const [i, device] of devices.entries()) if (device) plug(machine, i + 1, device);
  return machine.host;
}

const HID = ["03/00/00"], ACM = ["02/02/01"];

test("what the host may rely on is commented out as what it is", async () => {
  const devices = {
    bluetooth: { interfaces: ["ff/01/01"], driver: "btusb" },
    bmc: { id: "046b:ff20", ttys: [0] },
    bridge: { interfaces: ["ff/ff/ff"], ttys: [1], nodes: { "i2c-dev": ["i2c-7"] } },
    "card-reader": { interfaces: ["ff/06/50"], driver: "rtsx_usb" },
    console: { ttys: [2] },
    disk: { interfaces: ["08/06/50"] },
    fingerprint: { id: "27c6:5395", interfaces: ACM, ttys: [3] },
    hid: { interfaces: HID, ttys: [4] },
    input: { interfaces: ["03/01/01"], nodes: { sound: ["snd/controlC0"] } },
    modem: { interfaces: ["ff/ff/ff", "ff/42/01"], ttys: [5], driver: "option" },
    network: { interfaces: ["e0/01/03", "ff/42/01"] },
    "security-key": { id: "1050:0402", interfaces: HID },
    "smart-card": { interfaces: ["0b/00/00"] },
    ups: { id: "051d:0002", interfaces: HID, nodes: { hidraw: ["hidraw0"] } },
    usb: { id: "abcd:0001", interfaces: ["ff/00/00"] },
  };
  const host = hostOf(...Object.values(devices), { ttys: [9] }, { interfaces: ["ff/42/01"] });
  host.write("/sys/class/tty/console/active", "ttyUSB2\n");
  // The two that are offered have the IDs or an interface of others, which they must not catch.
  const { offered, entry } = await checkedScan(host);
  assert.deepEqual(Object.keys(offered), ["android-phone", "serial-0403-6001"]);
  for (const [i, [sort, { id = "0403:6001" }]] of Object.entries(devices).entries()) {
    const { name, status } = entry(port(i + 1));
    assert.equal(name, `${sort}-${id.replace(":", "-")}`);
    assert.equal(status, sort === "usb" ? "not-recognised" : "commented-out");
  }
  assert.deepEqual(entry("051d:0002").config.nodes, ["bus"]);
});

test("a Coral, an OAK, a phone and an SDR stay offered when they change", async () => {
  const changes = {
    "coral-usb": [{ id: "1a6e:089a" }, { id: "18d1:9302" }],
    "oak-myriad": [
      { id: "03e7:2485", serial: "03e72485", name: "Movidius MyriadX" },
      { id: "03e7:f63b", serial: "14442C10D13EABCE00", name: "Luxonis Device" },
    ],
    "android-phone": [
      { id: "18d1:4ee7", serial: "PH7", interfaces: ["ff/42/01"] },
      { id: "18d1:4ee0", serial: "PH7", interfaces: ["ff/42/03"] },
    ],
    "sdr-0bda-2838": [
      { id: "0bda:2838", serial: "00000001", nodes: { dvb: ["dvb/adapter0/frontend0"] } },
      { id: "0bda:2838", serial: "00000001" },
    ],
  };
  for (const [name, states] of Object.entries(changes)) {
    for (const [before, after] of [states, states.toReversed()]) {
      const machine = new Machine(), unplug = plug(machine, 1, before);
      await using rig = await startRig(load(await scan(machine.host)), machine.host);
      const pod = await rig.admit(`nodeplug.local/${name}`);
      unplug();
      plug(machine, 1, { ...after, number: 9 });
      await rig.settle(SETTLE_MS);
      assert.equal(rig.view(`nodeplug.local/${name}`).allocatable, 1, name);
      assert.ok(Object.values(await rig.restart(pod)).includes("/dev/bus/usb/001/009"), name);
    }
  }
});

test("a sound card is card 0, without its buttons", async () => {
  const card = (n) => ({
    interfaces: ["01/01/00", "03/00/00"],
    nodes: { sound: [`snd/controlC${n}`, `snd/pcmC${n}D0c`], hidraw: [`hidraw${n}`] },
  });
  for (const cards of [[card(3)], [card(3), card(4)]]) {
    const { offered } = await checkedScan(hostOf(...cards));
    assert.deepEqual(
      offered["sound-0403-6001"],
      cards.map((_, i) => ({
        "/dev/snd/controlC0": `/dev/snd/controlC${i + 3}`,
        "/dev/snd/pcmC0D0c": `/dev/snd/pcmC${i + 3}D0c`,
        "/dev/snd/timer": "/dev/snd/timer",
      })),
    );
  }
});

test("what programs find through udev has the key, and keeps the kernel's name", async () => {
  const devices = [
    [true, { ttys: [0] }],
    [true, { ttys: [1], name: "Smart UPS" }],
    [true, { ttys: [2], driver: "option" }],
    [true, { nodes: { video4linux: ["video0"] } }],
    [true, { interfaces: ["03/01/01"], nodes: { input: ["input/event3"] } }],
    [true, { interfaces: HID, nodes: { input: ["input/event4"] } }],
    [undefined, { interfaces: ["ff/42/01"] }],
    [undefined, { id: "0bda:2838" }],
  ];
  const { entry } = await checkedScan(hostOf(...devices.map(([, device]) => device)));
  for (const [i, [udev]] of devices.entries()) {
    const { name, config } = entry(port(i + 1));
    assert.deepEqual([config.udev, config.containerPath], [udev, undefined], name);
  }
});

test("a comment names the link of a lone device, and no link of its neighbour's", async () => {
  const host = hostOf(
    { ttys: [0], name: "Radio" },
    { ttys: [1, 2], name: "Probe" },
    { nodes: { video4linux: ["video0"], input: ["input/event3"] } },
  );
  for (const [i, name] of ["Radio-if00", "Probe-if00", "Probe-if01", "Gone-if00"].entries()) {
    host.link(`/dev/serial/by-id/usb-${name}`, `../../ttyUSB${i}`);
  }
  host.link("/dev/v4l/by-id/usb-Camera-video-index0", "../../video0");
  // The camera's resource does not give its button.
  host.link("/dev/input/by-id/usb-Camera-event-if00", "../event3");
  const { text, entry } = await checkedScan(host);
  const expected = [
    ["/dev/serial/by-id/usb-Radio-if00"],
    ["/dev/serial/by-id/usb-Probe-if00", "/dev/serial/by-id/usb-Probe-if01"],
    ["/dev/v4l/by-id/usb-Camera-video-index0"],
  ];
  for (const [i, links] of expected.entries()) {
    const { name, hardware } = entry(port(i + 1));
    assert.deepEqual(hardware[0].links, links);
    assert.ok(text.includes(`:\n${links.map((link) => `  # ${link}\n`).join("")}  ${name}:`), text);
  }
});

test("where no one link will do, a comment has a key that gives each pod the same path", async () => {
  const twins = hostOf({ ttys: [0], serial: "AB12X" }, { ttys: [1], serial: "CD34Y" });
  twins.link("/dev/serial/by-id/usb-AB12X", "../../ttyUSB0");
  twins.link("/dev/serial/by-id/usb-CD34Y", "../../ttyUSB1");
  for (const [host, ttys] of [[twins, [0, 1]], [hostOf({ ttys: [4] }), [4]]]) {
    const text = await scan(host);
    assert.doesNotMatch(text, /by-id/);
    const [, path, key] = /give it (\S+), and add this key:\n {2}# (.*)/.exec(text);
    const edited = text.replace("udev: true", `udev: true\n    ${key}`);
    await using rig = await startRig(load(edited), host);
    for (const [i, n] of ttys.entries()) {
      const pod = await rig.admit("nodeplug.local/serial-0403-6001", [port(i + 1)]);
      assert.equal((await rig.restart(pod))[path], `/dev/ttyUSB${n}`);
    }
  }
});

test("a lone stick is selected by its serial, unless that is a factory's", async () => {
  const configOf = async (serial) =>
    (await checkedScan(hostOf({ ttys: [0], serial, name: "Radio" }))).entry(port(1)).config;
  for (const serial of ["A50285BI", "00001090", "e2a1c0de9f3b"]) {
    assert.equal((await configOf(serial)).usb.serial, serial);
  }
  for (const serial of ["0001", "00000001", "0", "01.00.00", "12345678", "0123456789ABCDEF"]) {
    const { usb, identity } = await configOf(serial);
    assert.deepEqual([usb, identity], [{ vendor: "0403", product: "6001", name: "radio" }, "port"]);
  }
});

test("a device that cannot be used is listed with the cause", async () => {
  const host = hostOf({ ttys: [0] }, { ttys: [1] }, {}, { ttys: [3] });
  host.unplug("/dev/ttyUSB1");
  host.write(`${usbPlace(3)}/authorized`, "0\n");
  host.write(`${usbPlace(4)}/idVendor`, "nonsense\n");
  const entries = await scanEntries(host);
  assert.deepEqual(entries.filter(({ name }) => name).map((e) => e.hardware.length), [1]);
  const reasons = entries.map(({ reason }) => reason).join();
  for (const cause of [/ttyUSB1 does not exist/, /not authorized/, /idVendor reads/]) {
    assert.match(reasons, cause);
  }
});

test("text from a device stays text", async () => {
  const texts = [
    "x\n  evil: { path: /dev/mem }",
    '"}, a: b #',
    "null",
    "1e10",
    "\x1b[2J\u2028\x85\ufeff日本",
    "*",
    "q[!a]\\",
    "r{a,b}?",
    `${"w".repeat(90)},   evil: 1`,
  ];
  for (const key of ["serial", "name", "both"]) {
    const sticks = texts.map((text, i) => ({
      ttys: [i],
      serial: key === "name" ? undefined : text,
      name: key === "serial" ? `Stick ${i}` : text,
    }));
    const host = hostOf(...sticks);
    for (const [i, text] of texts.entries()) {
      host.link(`/dev/serial/by-id/${text.replaceAll("/", "_")}`, `../../ttyUSB${i}`);
    }
    const { text, offered } = await checkedScan(host);
    if (key !== "name") {
      assert.equal(text.match(/^ {2}# \/dev\/serial\/by-id/gm).length, texts.length);
    }
    assert.doesNotMatch(text.replaceAll("\n", ""), /[\p{Cc}\u2028]/u);
    assert.equal(Object.values(offered).flat().length, texts.length);
  }
});

test("names are whole words, and no unplug moves one to other hardware", async () => {
  const words = ["USB", "Serial", "Zigbee", "Extraordinarily", "Telecommunications", "3", "Größe"];
  const device = fc.record({
    id: fc.constantFrom("0403:6001", "10c4:ea60"),
    name: fc.array(fc.constantFrom(...words), { maxLength: 9 }).map((some) => some.join(" ")),
    serial: fc.constantFrom(undefined, "0001", "AB12X", "CD34Y"),
    interfaces: fc.constantFrom(ACM, HID),
    stays: fc.boolean(),
  });
  const namesOf = ({ entries }) =>
    entries.flatMap(({ name, hardware }) =>
      name ? hardware.map((h) => `${h.address} ${name}`) : []
    );
  await fc.assert(
    fc.asyncProperty(fc.array(device, { maxLength: 6 }), async (devices) => {
      const sticks = devices.map((device, i) => ({ ...device, ttys: [i] }));
      const all = await checkedScan(hostOf(...sticks));
      const some = await checkedScan(hostOf(...sticks.map((stick) => stick.stays && stick)));
      assert.deepEqual(namesOf(some).filter((pair) => !namesOf(all).includes(pair)), []);
      for (const name of Object.keys(all.uncommented)) {
        assert.equal(resourceNameProblem(`t.io/${name}`), undefined);
        assert.match(
          name,
          /^(serial|hid)(-(usb|serial|zigbee|extraordinarily|telecommunications|3|grosse))*-\w{4}-\w{4}$/,
        );
      }
    }),
    { numRuns: 40 },
  );
});

test("phones leave out a modem with adb by its IDs, and a time source is the host's", async () => {
  const host = hostOf(
    { id: "18d1:4ee7", interfaces: ["ff/42/01"], serial: "PX71AB" },
    { id: "2c7c:0125", interfaces: ["ff/42/01"] },
    { id: "1546:01a8", ttys: [0], nodes: { pps: ["pps0"] } },
  );
  const { text, offered } = await checkedScan(host);
  assert.deepEqual(Object.keys(offered), ["android-phone"]);
  assert.match(text, /exclude: \[\{ vendor: "2c7c", product: "0125" \}\]/);
});

test("two OAK cameras are one pool, and each pod keeps its own as it boots onto USB 3", async () => {
  const machine = new Machine(), idle = { id: "03e7:2485", serial: "03e72485" };
  const unplug = plug(machine, 1, idle);
  plug(machine, 2, { id: "03e7:f63c", serial: "14442C10D13EABCE02" });
  const socket = (bus) => `${CONTROLLER}/usb${bus}/${bus}-0:1.0/usb${bus}-port1`;
  machine.host.write(`${CONTROLLER}/usb2/speed`, "5000\n");
  machine.host.link(`${socket(1)}/peer`, socket(2));
  machine.host.link(`${socket(2)}/peer`, socket(1));
  const { text, offered } = await checkedScan(machine.host);
  assert.equal(offered["oak-myriad"].length, 2);
  assert.match(text, /follow: true/);

  await using rig = await startRig(load(text), machine.host);
  const pod = await rig.admit("nodeplug.local/oak-myriad", [port(1)]);
  unplug();
  machine.usb(1, { bus: 2, number: 5, vendor: "03e7", product: "f63b", serial: "14442C10D1" });
  await rig.settle(SETTLE_MS);
  assert.deepEqual(rig.view("nodeplug.local/oak-myriad").healthy, [port(1), port(2)]);
  assert.deepEqual([...new Set(Object.values(await rig.restart(pod)))], ["/dev/bus/usb/002/005"]);
});

test("a serial that looks like a pattern is written so that nothing warns of it", async () => {
  for (const serial of ["^A7$", "A|B", "{serial}", "$(X)", "a.+b", "A\\d7", "[0-15]+", "x{0..3}"]) {
    const { offered } = await checkedScan(hostOf({ serial, name: serial, ttys: [0] }));
    assert.equal(Object.values(offered).flat().length, 1, serial);
  }
});
