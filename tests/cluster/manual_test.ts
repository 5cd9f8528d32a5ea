// Follows the Start, Install and Troubleshooting pages from their own text, as a reader would. The
// tests run in order. Their own code only does what the reader does by hand, such as plugging a stick.
import assert from "node:assert/strict";
import * as fs from "node:fs";
import process from "node:process";
import { after, before, test } from "node:test";
import { morph, nodeTree, usbDirectory, usbTree } from "../support/fixtures.ts";
import { assertShows, blocksIn } from "../support/markdown.ts";
import { run, RUNTIMES } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";
import { daemons, NAMESPACE, needImage } from "./chart.ts";
import {
  clearNode,
  counts,
  createPod,
  get,
  MADE_UP_SYS,
  madeUpHost,
  processesOf,
  sh,
  soon,
} from "./cluster.ts";

const ZIGBEE = { vendor: "10c4", product: "ea60", serial: "6a1f3c", name: "Zigbee Dongle" };
const ZWAVE = { ...ZIGBEE, serial: "d94b07", name: "Z-Wave Stick" };

/** It stands for the reader's clone. */
const clone = temporaryFolder();
let host, lastNumber = 3, unplugZigbee;

/** Runs a block of commands. The cluster has no registry, so its busybox has another name. */
async function shell(code) {
  const script = code.replace("image: busybox", "image: localhost/busybox:local");
  const env = { PATH: `${clone.path}:${process.env.PATH}`, COLUMNS: "80" };
  const { code: status, stdout, stderr } = await run(["bash", "-ec", script], {
    cwd: clone.path,
    env,
  });
  assert.equal(status, 0, `${script}\n${stdout}\n${stderr}`);
  return stdout;
}

/** The blocks of the section of a page whose heading begins so. */
function blocksOf(page, heading) {
  const sections = fs.readFileSync(`docs/${page}.md`, "utf8").split(/^## /m);
  const blocks = blocksIn(sections.find((section) => section.startsWith(heading)));
  assert.ok(blocks.length > 0, heading);
  return blocks;
}

/** Runs the commands of one section of a page, and checks each output that the page shows. */
async function follow(page, heading) {
  const blocks = blocksOf(page, heading);
  for (const [i, { language, code }] of blocks.entries()) {
    if (language !== "sh") continue;
    const output = blocks[i + 1];
    if (output?.language !== "text") await shell(code);
    else await soon(async () => assertShows(await shell(code), output.code));
  }
}

/**
 * Does what the kernel and udevd do for a stick. The machine has no USB serial driver, so with
 * `isOpenable` the tty has the numbers of /dev/ptmx, where a read waits as it does on a quiet stick.
 */
function plug(device, port, { isOpenable = false } = {}) {
  const name = isOpenable ? "ttyUSB0" : "ttyUSB1", [major, minor] = isOpenable ? [5, 2] : [188, 1];
  const face = `${usbDirectory(port)}/1-${port}:1.0`, tty = `${face}/${name}/tty/${name}`;
  const byId = `serial/by-id/usb-${device.name.replace(" ", "_")}_${device.serial}-if00-port0`;
  const link = (target) => ({ type: "symlink", target });
  const number = ++lastNumber;
  const tree = {
    [`${tty}/subsystem`]: link("/sys/class/tty"),
    [`${face}/driver`]: link("../cp210x"),
    ...usbTree(port, { ...device, number }),
    ...nodeTree(tty, `/dev/${name}`, major, minor),
    [`/dev/${byId}`]: link(`../../${name}`),
  };
  morph(host, {}, tree);
  const records = {
    [`c189:${number - 1}`]: "E:ID_BUS=usb\n",
    [`c${major}:${minor}`]: `S:${byId}\n`,
  };
  for (const [record, text] of Object.entries(records)) {
    fs.writeFileSync(`/run/udev/data/${record}`, text);
  }
  return () => {
    morph(host, tree, {});
    host.unplug(usbDirectory(port));
    for (const record of Object.keys(records)) fs.rmSync(`/run/udev/data/${record}`);
  };
}

/** Pulls the Zigbee stick out. A real tty hangs up then, which ends the pod's program. */
async function unplugUnderPod() {
  const { status } = await get("pod", "zigbee");
  unplugZigbee();
  process.kill(processesOf(status.containerStatuses[0].containerID)[0], "SIGKILL");
}

before(async () => {
  // The first step of "Try it" needs Docker. In its place the Dockerfile is built by buildah, under
  // the tag "test", and the kubectl plugin is linked. The chart gets that tag and a made-up /sys.
  await needImage();
  fs.symlinkSync(RUNTIMES.executable[0], `${clone.path}/kubectl-nodeplug`);
  const chart = `${clone.path}/deploy/chart`;
  fs.cpSync("deploy/chart", chart, { recursive: true });
  const edit = (file, from, to) =>
    fs.writeFileSync(file, fs.readFileSync(file, "utf8").replace(from, to));
  edit(`${chart}/values.yaml`, 'tag: ""', "tag: test");
  edit(`${chart}/templates/daemonset.yaml`, "path: /sys,", `path: ${MADE_UP_SYS},`);
  host = madeUpHost("");
  fs.mkdirSync("/run/udev/data", { recursive: true });
});

after(async () => {
  await sh("kubectl", "delete", "pods", "fuse", "zigbee", "second", "--ignore-not-found");
  await sh("helm", "uninstall", "nodeplug", ...NAMESPACE, "--wait", "--ignore-not-found");
  await soon(async () => assert.deepEqual(await daemons(), []));
  fs.rmSync("/run/udev/data", { recursive: true });
  clearNode();
  clone[Symbol.dispose]();
});

test("Try it", async () => {
  for (const step of ["2.", "3.", "4."]) await follow("start/try-it", step);
});

test("Your first USB device", async () => {
  const page = "start/first-usb-device";
  unplugZigbee = plug(ZIGBEE, 2, { isOpenable: true });
  for (const step of ["1.", "2.", "3."]) await follow(page, step);
  await unplugUnderPod();
  await follow(page, "4.");
  unplugZigbee = plug(ZIGBEE, 3, { isOpenable: true });
  await follow(page, "5.");
});

test("Change the config, and upgrade", async () => {
  const typed = fs.readFileSync(`${clone.path}/config.yaml`, "utf8");
  fs.rmSync(`${clone.path}/config.yaml`);
  for (const section of ["Change the config", "Upgrade"]) await follow("operate/install", section);
  assert.equal(fs.readFileSync(`${clone.path}/config.yaml`, "utf8").trim(), typed.trim());
  const values = JSON.parse(await sh("helm", "get", "values", "nodeplug", ...NAMESPACE, "-ojson"));
  assert.equal(values.config.trim(), typed.trim());
});

test("Troubleshooting", async () => {
  const page = "operate/troubleshooting";
  await follow(page, "A container starts");

  await using _second = await createPod({ "example.com/zigbee": 1 }, {}, { name: "second" });
  await follow(page, "A pod is Pending");

  plug(ZWAVE, 1);
  const mistaken = "  zwave: { usb: { vendor: 10c4, product: ea60, serial: d94b70 } }\n";
  fs.appendFileSync(`${clone.path}/config.yaml`, mistaken);
  await shell(
    "helm upgrade nodeplug deploy/chart -n kube-system --reuse-values --set-file config=config.yaml",
  );
  await counts("example.com/zwave", 0);
  await follow(page, "A device is not offered");

  await unplugUnderPod();
  await follow(page, "A container does not start");
});

test("Remove", async () => {
  await sh("kubectl", "delete", "pod", "zigbee");
  // The second block, which cleans the node, is run by the tests of a fleet.
  await shell(blocksOf("operate/install", "Remove")[0].code);
  assert.deepEqual(await daemons(), []);
});
