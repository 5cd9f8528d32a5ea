// Real programs look for their devices through udev, in pods of uid 1000 with no capability. The node
// has a real udevd and kubelet, and nodeplug is the chart's pod.
import assert from "node:assert/strict";
import { before, test } from "node:test";
import { ROOT } from "../support/process.ts";
import {
  apply,
  createPod,
  daemonLog,
  inside,
  installChart,
  restart,
  running,
  startNode,
} from "./cluster.ts";
import { node, soon, vm } from "./guest.ts";

const CONFIG = `domain: t.io
resources:
  zigbee: { usb: { serial: STICK* }, nodes: [tty], udev: true }
  claimed: { usb: { serial: CLAIMED* }, nodes: [tty], udev: true, dra: true, owner: "1000:1000" }
  followed: { usb: { serial: FOLLOWED }, udev: true, follow: true }
  on-host: { usb: { serial: ONHOST }, udev: true, follow: true }
  keyboard: { usb: { serial: KBD00001 }, nodes: ["event*"], udev: true }
  mouse: { usb: { serial: MOUSE }, nodes: ["event*"], udev: true }
  ftdi: { usb: { serial: FTA00001 }, nodes: [tty], udev: true }
`;
/** Groups of the host, to which its udev gives the device files. */
const DIALOUT = 20, PLUGDEV = 46, INPUT = 101;
/** The serials of six ConBee II sticks, which differ in nothing else. Each starts in the port of its index. */
const STICKS = ["STICK1", "STICK2", "CLAIMED1", "CLAIMED2", "FOLLOWED", "ONHOST"];

const gadget = (words) => vm("exec", `sh /host${ROOT}/tests/vm/gadget.sh ${words}`);
const linkOf = (serial) =>
  `/dev/serial/by-id/usb-dresden_elektronik_ingenieurtechnik_GmbH_ConBee_II_${serial}-if00`;
const ttyOnHost = (serial) => node(`run readlink -e ${linkOf(serial)}`);

async function plug(serial, port = STICKS.indexOf(serial)) {
  await gadget(`plug ${serial} ${port}`);
  await vm("exec", `until [ -e ${linkOf(serial)} ]; do sleep 0.1; done`);
}

async function unplug(serial) {
  await gadget(`unplug ${serial}`);
  await vm("exec", `while [ -L ${linkOf(serial)} ]; do sleep 0.1; done`);
}

const asking = (...names) => ({
  limits: Object.fromEntries(names.map((name) => [`t.io/${name}`, 1])),
});

async function createPods() {
  await apply({
    ...{ apiVersion: "resource.k8s.io/v1", kind: "ResourceClaimTemplate" },
    metadata: { name: "stick" },
    spec: {
      spec: {
        devices: { requests: [{ name: "stick", exactly: { deviceClassName: "claimed.t.io" } }] },
      },
    },
  });
  const zigbee = { resources: asking("zigbee"), groups: [DIALOUT] };
  const claim = {
    resources: { claims: [{ name: "mine" }] },
    resourceClaims: [{ name: "mine", resourceClaimTemplateName: "stick" }],
  };
  const pods = {
    "zigbee-a": zigbee,
    "zigbee-b": zigbee,
    "claim-a": claim,
    "claim-b": claim,
    "followed": { resources: asking("followed"), groups: [DIALOUT, PLUGDEV] },
    "on-host": { resources: asking("on-host"), groups: [DIALOUT], hostNetwork: true },
    "keyboard": { resources: asking("keyboard"), groups: [INPUT] },
    "both": { resources: asking("mouse", "ftdi"), groups: [DIALOUT, INPUT] },
  };
  for (const [name, options] of Object.entries(pods)) await createPod(name, options);
  for (const name of Object.keys(pods)) await running(name);
}

before(async () => {
  await startNode();
  await gadget("load");
  for (const serial of STICKS) {
    await gadget(
      `make ${serial} acm 1cf1 0030 'dresden elektronik ingenieurtechnik GmbH' 'ConBee II'`,
    );
    await plug(serial);
  }
  await gadget("make MOUSE hid 1d6b 0104 Example Mouse");
  await gadget(`plug MOUSE ${STICKS.length}`);
  await installChart({ config: CONFIG, follow: true });
  await createPods();
});

/** The serial of the one stick that a pod was granted, as nodeplug's environment variable has it. */
async function grantedTo(pod) {
  return /"serial":"(\w+)"/.exec(await inside(pod, "env | grep ^NODEPLUG_"))[1];
}

/** The serials of all USB devices but hubs that a pod's /run/udev tells of. */
async function serialsInData(pod) {
  const lines = await inside(pod, "grep -rh ^E:ID_SERIAL_SHORT= /run/udev");
  const serials = lines.split("\n").map((line) => line.split("=")[1]);
  // A root hub has its controller's name as a serial, and QEMU's hub has one that begins with pi.
  return [...new Set(serials)].filter((serial) => !/^(dummy_hcd|0000:|314159)/.test(serial)).sort();
}

const opens = async (pod, path) =>
  assert.equal(await inside(pod, `true <>${path} && echo opened`), "opened");

const numbersIn = (pod, path) => inside(pod, `stat -L -c %t:%T ${path}`);

/**
 * Each program finds the pod's own stick, under the name that the kernel has for it now. A
 * `formerName` is one under which the container must have the same stick too.
 */
async function assertFindsOwnStick(pod, { formerName } = {}) {
  const serial = await grantedTo(pod), tty = await ttyOnHost(serial);
  const { adapter, ports } = JSON.parse(await inside(pod, "node /clients/serial_ports.cjs"));
  assert.deepEqual(adapter, { adapter: "deconz", path: tty });
  // serialport lists the neighbours' names too, as sysfs has them, but knows nothing about them.
  assert.deepEqual(
    ports.filter((port) => port.vendorId).map((port) => [port.path, port.serialNumber]),
    [[tty, serial]],
  );
  const listed = JSON.parse(await inside(pod, "python3 /clients/serial_ports.py"));
  assert.deepEqual(Object.keys(listed).sort(), [tty, ...formerName ? [formerName] : []].sort());
  assert.equal(listed[tty], serial);
  if (formerName) assert.equal(await numbersIn(pod, formerName), await numbersIn(pod, tty));
  await assertHasOwnStick(pod);
}

/** The pod has the link and the data of its own stick alone, and the link opens that stick. */
async function assertHasOwnStick(pod) {
  const serial = await grantedTo(pod),
    link = linkOf(serial),
    describe = `stat -L -c %N,%t:%T ${link}`;
  assert.equal(await inside(pod, "echo /dev/serial/by-id/*"), link);
  assert.equal(await inside(pod, `readlink -e ${link}`), await ttyOnHost(serial));
  assert.equal(await inside(pod, describe), await node(`run ${describe}`));
  await opens(pod, link);
  assert.deepEqual(await serialsInData(pod), [serial]);
}

/** The names of the devices that libinput lists. Any error that it prints fails the test. */
async function libinputLists(pod) {
  const listed = await inside(pod, "libinput list-devices");
  assert.doesNotMatch(listed, /failed|error/i);
  return listed.match(/(?<=^Device: +)\S.*/gm);
}

/** Starts one of clients/ in a pod. The result waits until it has printed exactly these lines. */
async function listen(pod, client) {
  const log = `/orders/${client}.log`;
  await inside(pod, `python3 /clients/${client}.py >${log} 2>&1 &`);
  const printed = (lines) =>
    soon(async () =>
      assert.deepEqual((await inside(pod, `cat ${log}`)).split("\n"), ["listening", ...lines])
    );
  await printed([]);
  return printed;
}

test("the pods are of uid 1000, have no capability, and cannot write to /run/udev", async () => {
  for (const pod of ["zigbee-a", "claim-a", "followed", "both"]) {
    const status = await inside(pod, "cat /proc/self/status");
    assert.match(status, /^Uid:\t1000\t1000\t/m);
    assert.match(status, /^CapBnd:\t0+$/m);
    assert.match(await inside(pod, "touch /run/udev/data/c1:3"), /Read-only file system/);
  }
});

test("zigbee-herdsman, serialport and pyserial find the pod's stick beside a neighbour's", async () => {
  assert.notEqual(await grantedTo("zigbee-a"), await grantedTo("zigbee-b"));
  await assertFindsOwnStick("zigbee-a");
  await assertFindsOwnStick("zigbee-b");
});

test("they find the stick of a claim too", async () => {
  await assertFindsOwnStick("claim-a");
  await assertHasOwnStick("claim-b");
});

test("libinput lists the pod's keyboard alone, and udevadm has the host's properties for it", async () => {
  assert.deepEqual(await libinputLists("keyboard"), ["QEMU QEMU USB Keyboard"]);
  const query =
    "udevadm info --query=property /dev/input/by-id/usb-QEMU_QEMU_USB_Keyboard_KBD00001-event-kbd";
  // udevadm gives the links and the tags in any order.
  const words = (text) => text.split(/[\s=:]+/).sort();
  const properties = await inside("keyboard", query);
  assert.match(properties, /^ID_INPUT_KEYBOARD=1$/m);
  assert.deepEqual(words(properties), words(await node(`run ${query}`)));
});

test("a container with two resources has the data and the links of both", async () => {
  assert.deepEqual(await serialsInData("both"), ["FTA00001", "MOUSE"]);
  assert.deepEqual(await libinputLists("both"), ["Example Mouse"]);
  await opens("both", "/dev/input/by-id/usb-Example_Mouse_MOUSE-event-mouse");
  await opens("both", "/dev/serial/by-id/usb-QEMU_QEMU_USB_SERIAL_FTA00001-if00-port0");
});

test("after the sticks swap and the containers restart, each finds its own again", async () => {
  const sticks = STICKS.slice(0, 4), ttys = [];
  const formerName = await ttyOnHost(await grantedTo("zigbee-a"));
  for (const serial of sticks) ttys.push(await ttyOnHost(serial));
  for (const serial of sticks) await unplug(serial);
  for (const [port, serial] of sticks.toReversed().entries()) await plug(serial, port);
  for (const serial of sticks) assert.equal(await ttyOnHost(serial), ttys.pop());

  // A claim has no start check to wait for the daemon. Its sticks came back before the others, so
  // the daemon has seen them by the time that it lets these two start.
  await restart("zigbee-a", "zigbee-b");
  await restart("claim-a", "claim-b");
  // The kubelet replays its Allocate response at a restart, and that has the stick's first name.
  await assertFindsOwnStick("zigbee-a", { formerName });
  await assertFindsOwnStick("claim-a");
  for (const pod of ["zigbee-b", "claim-b"]) await assertHasOwnStick(pod);
});

test("with follow, a pod hears of its own stick alone, and the host hears of each once", async () => {
  const container = await running("followed");
  // A pod on the host's network hears whatever a program of the host does.
  const [heard, heardOnHost] = [
    await listen("followed", "monitor"),
    await listen("on-host", "monitor"),
  ];
  const [own, other] = [await ttyOnHost("FOLLOWED"), await ttyOnHost("ONHOST")];

  await unplug("ONHOST");
  await unplug("FOLLOWED");
  await heard([`remove FOLLOWED ${own}`]);
  assert.equal(await inside("followed", `ls -d ${own} ${linkOf("FOLLOWED")} 2>/dev/null`), "");
  // The neighbour comes back first and takes the other's name. Once its pod has it, any event
  // that was wrongly sent for it is ahead of the last one that is waited for here.
  await plug("ONHOST");
  await soon(() => assertHasOwnStick("on-host"));
  await plug("FOLLOWED");
  await heard([`remove FOLLOWED ${own}`, `add FOLLOWED ${other}`]);
  await heardOnHost([
    `remove ONHOST ${other}`,
    `remove FOLLOWED ${own}`,
    `add ONHOST ${own}`,
    `add FOLLOWED ${other}`,
  ]);
  await assertHasOwnStick("followed");
  assert.equal(await running("followed"), container);
});

test("with follow, libusb opens the stick inside its hot-plug callback, ten times of ten", async () => {
  const printed = await listen("followed", "hotplug"), lines = [];
  for (let round = 0; round < 10; round++) {
    await unplug("FOLLOWED");
    await plug("FOLLOWED");
    lines.push("left", "opened FOLLOWED");
    await printed(lines);
  }
});

test("the daemon has logged no error", async () => {
  // On a busy host the guest can be so slow that a change of nodes is reported before it ends.
  assert.doesNotMatch(
    await daemonLog(),
    /"level":"error"|Cannot follow replugs into(?!.*does not answer)/,
  );
});
