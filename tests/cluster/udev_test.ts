// What a pod with no privilege has of udev, under the real kubelet and runtime. The test plays udevd.
import assert from "node:assert/strict";
import * as fs from "node:fs";
import process from "node:process";
import { after, before, test } from "node:test";
import { listenerIn } from "../../scripts/bench/uevents.ts";
import { plugUsb, usbDirectory } from "../support/fixtures.ts";
import { RUNTIMES, start } from "../support/process.ts";
import { published } from "./claims.ts";
import {
  clearNode,
  counts,
  create,
  createPod,
  diskHost,
  processesOf,
  sh,
  soon,
} from "./cluster.ts";

const BINDS = ["/dev", "/proc", "/sys/fs/cgroup"];
const UNPRIVILEGED = { runAsUser: 1000, capabilities: { drop: ["ALL"] } };
/** Each resource is the stick whose serial is its name. No pod asks for the neighbour. */
const KEYS = { a: {}, b: {}, claimed: { dra: true }, followed: { follow: true }, neighbour: {} };
const SERIALS = Object.keys(KEYS);

// The folder has mounts in it, and goes with the cluster's own /run.
const root = fs.mkdtempSync("/run/np-"), host = diskHost(root), unplugs = new Map();
let daemon, pods, lastNumber = 1;

/** Does what the kernel does for a stick, and then what udevd does. */
function plug(serial, tty) {
  const port = SERIALS.indexOf(serial) + 1, name = `ttyUSB${tty}`;
  const link = `serial/by-id/usb-${serial}`, record = `/run/udev/data/c188:${tty}`;
  host.link(`${usbDirectory(port)}/1-${port}:1.0/${name}/tty/${name}/subsystem`, "/sys/class/tty");
  const unplug = plugUsb(host, port, { serial, number: ++lastNumber, ttys: [tty] });
  const busRecord = `/run/udev/data/c189:${lastNumber - 1}`;
  host.write(busRecord, "E:ID_BUS=usb\n");
  host.link(`/dev/${link}`, `../../${name}`);
  host.write(record, `S:${link}\nE:ID_SERIAL_SHORT=${serial}\n`);
  unplugs.set(serial, () => {
    unplug();
    for (const path of [record, `/dev/${link}`, busRecord]) host.unplug(path);
  });
}

/** Checks that a pod has just these sticks' records and links, each for the tty with that number. */
async function assertHas(pod, ttys) {
  const seen = await pod.exec(
    "cd /run/udev/data; grep -H SERIAL *; cd /dev/serial/by-id; stat -L -c '%n %t:%T' *",
  );
  const expected = Object.entries(ttys).flatMap(([serial, tty]) => [
    `c188:${tty}:E:ID_SERIAL_SHORT=${serial}`,
    `usb-${serial} bc:${tty}`,
  ]);
  assert.deepEqual(seen.split("\n").sort(), expected.sort());
}

before(async () => {
  for (const path of BINDS) await sh("mount", "-m", "--rbind", "--make-rslave", path, root + path);
  fs.mkdirSync("/run/cdi", { recursive: true });
  for (const [tty, serial] of SERIALS.entries()) plug(serial, tty);
  const resources = Object.fromEntries(
    SERIALS.map((
      serial,
    ) => [serial, { usb: { serial }, nodes: ["tty"], udev: true, ...KEYS[serial] }]),
  );
  fs.writeFileSync(`${root}/config.yaml`, JSON.stringify({ domain: "t.io", resources }));
  daemon = start([
    ...[...RUNTIMES.executable, "--config", `${root}/config.yaml`, "--host-root", root],
    ...["--kubeconfig", process.env.KUBECONFIG],
  ], { env: { NODE_NAME: "test-node" } });

  await create(`
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: { name: udev }
spec: { selectors: [{ cel: { expression: 'device.attributes["nodeplug.local"].resource == "t.io/claimed"' } }] }
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: { name: udev }
spec: { devices: { requests: [{ name: dev, exactly: { deviceClassName: udev } }] } }
`);
  await Promise.all([
    published("claimed", 1),
    ...["a", "b", "followed"].map((name) => counts(`t.io/${name}`, 1)),
  ]);
  const main = { securityContext: UNPRIVILEGED };
  pods = {
    pair: await createPod({ "t.io/a": 1, "t.io/b": 1 }, {}, { main }),
    followed: await createPod({ "t.io/followed": 1 }, {}, { main }),
    claimed: await createPod(
      {},
      { resourceClaims: [{ name: "mine", resourceClaimName: "udev" }] },
      {
        main: { ...main, resources: { claims: [{ name: "mine" }] } },
      },
    ),
  };
  await Promise.all(Object.values(pods).map((pod) => pod.running()));
});

after(async () => {
  await Promise.all(Object.values(pods ?? {}).map((pod) => pod.delete()));
  await sh("kubectl", "delete", "resourceclaim/udev", "deviceclass/udev", "--ignore-not-found");
  await daemon?.stop("SIGTERM");
  await sh("kubectl", "delete", "resourceslices", "--all");
  for (const unplug of unplugs.values()) unplug();
  fs.rmSync("/dev/serial", { recursive: true, force: true });
  clearNode();
});

test("a pod has the records and links of its own devices, and cannot change them", async () => {
  await assertHas(pods.pair, { a: 0, b: 1 });
  await assertHas(pods.claimed, { claimed: 2 });
  for (const pod of [pods.pair, pods.claimed]) {
    for (const directory of ["/run/udev/data", "/dev/serial/by-id"]) {
      await assert.rejects(pod.exec(`touch ${directory}/new`), /Read-only file system/);
    }
  }
});

test("they are true again after the sticks have swapped numbers and the containers restart", async () => {
  const swapped = { a: 1, b: 4, claimed: 0, neighbour: 2 };
  for (const serial in swapped) unplugs.get(serial)();
  for (const serial in swapped) plug(serial, swapped[serial]);
  // A claim has no start check, so its container must not restart before the daemon has seen the swap.
  await soon(async () =>
    assert.match(await pods.claimed.exec("cat /run/udev/data/c188:0"), /SHORT=claimed/)
  );
  await Promise.all([pods.pair.restart(), pods.claimed.restart()]);
  await assertHas(pods.pair, { a: 1, b: 4 });
  await assertHas(pods.claimed, { claimed: 0 });
});

test("with follow, a running pod hears its own stick go and come, and not a neighbour", async () => {
  const { containerID } = await pods.followed.running();
  await using listener = start(listenerIn(processesOf(containerID)[0]));
  const heard = (...expected) =>
    soon(() => {
      const brief = (line) => line.match(/^\w+|DEVNAME=\S+|ID_SERIAL_SHORT=\S+/g).join(" ");
      assert.deepEqual(listener.lines.map(brief), ["listen", ...expected]);
    });
  await heard();
  await assertHas(pods.followed, { followed: 3 });

  const remove = "remove DEVNAME=/dev/ttyUSB3 ID_SERIAL_SHORT=followed";
  for (const serial of ["neighbour", "followed"]) unplugs.get(serial)();
  await heard(remove);
  plug("neighbour", 3);
  plug("followed", 5);
  await heard(remove, "add DEVNAME=/dev/ttyUSB5 ID_SERIAL_SHORT=followed");
  await assertHas(pods.followed, { followed: 5 });
  assert.equal((await pods.followed.running()).containerID, containerID);
});
