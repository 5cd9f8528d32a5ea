// The DRA driver, installed by the chart with its own RBAC.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { parse } from "yaml";
import { daemons, install, NAMESPACE, rollOut, serveApiToPods, theDaemon } from "./chart.ts";
import { claimPod, published, slicesOf, stickHost } from "./claims.ts";
import {
  counts,
  create,
  createPod,
  freeze,
  get,
  IS_CRI_O,
  kubelet,
  reboot,
  sh,
  soon,
} from "./cluster.ts";

const STICK = "usb: { serial: [A, B] }, nodes: [tty], containerPath: { tty: /dev/stick }";
const configWith = (resources) =>
  `domain: t.io\nresources:\n${
    Object.entries(resources).map(([name, keys]) => `  ${name}: { ${keys} }\n`).join("")
  }`;
const BASE = {
  stick: `${STICK}, dra: true, env: { MODE: test }`,
  Many_Fuses: "path: /dev/fuse, count: 200, dra: yes",
  linked: "path: /dev/test-link, dra: true",
  phone: "usb: { serial: [P, Q] }, nodes: [tty], containerPath: { tty: /dev/phone }, dra: true",
  radio: "usb: { serial: C }, nodes: [tty], containerPath: { tty: /dev/radio }",
};

const host = stickHost();
const apply = (resources = BASE, values = {}) =>
  install({ config: configWith(resources), ...values }, { sys: host.sys });
let release, stopApi, holder;

/** containerd fails to start a container that CRI-O fails to create. */
const failedStart = (pod, cause) =>
  soon(async () => {
    const { state, lastState } = await pod.status();
    assert.match((IS_CRI_O ? state.waiting : lastState.terminated).message, cause);
  });

/** Runs `work` while the daemon is frozen, which leaves its files just as a crash does. */
async function whileCrashed(work) {
  const [{ containerID }] = (await theDaemon()).status.containerStatuses;
  using _ = await freeze(containerID);
  await work();
}

before(async () => {
  stopApi = await serveApiToPods();
  for (const [tty, serial] of ["A", "B", "C"].entries()) host.plug(serial, tty);
  release = await apply();
});
after(async () => {
  await sh("kubectl", "delete", "pods", "--all");
  await release?.[Symbol.asyncDispose]();
  stopApi();
  host.close();
});

test("a pod selects one stick by serial, and two containers share its claim", async () => {
  const [{ metadata: { ownerReferences: [owner] } }] = await published("stick", 2);
  assert.equal(owner.uid, (await get("node", "test-node")).metadata.uid);
  holder = await claimPod("stick.t.io", { where: 'serial == "B"', sidecar: true });
  await holder.running();
  for (const container of ["main", "second"]) {
    assert.equal(
      await holder.exec("echo $(stat -c %t:%T /dev/stick) $MODE", container),
      "bc:1 test",
    );
  }
  const file =
    "/var/run/kubernetes.io/dra-device-attributes/resourceclaimtemplates/mine/dev/nodeplug.local-metadata.json";
  const [newest] = (await holder.exec(`cat ${file}`)).split("\n").map((line) => JSON.parse(line));
  assert.deepEqual(newest.requests[0].devices[0].attributes.serial, { string: "B" });
  const daemon = await theDaemon();
  assert.match(await daemon.explain(), new RegExp(`Held by pod default/${holder.name} `));
  await soon(async () => assert.equal(await daemon.fetch("/readyz"), "ok\n"));
});

test("shares work past one slice, by the class and the claim that explain prints", async () => {
  const slices = await published("many-fuses", 200);
  const { dra } = JSON.parse(await (await theDaemon()).run("explain", "--json")).resources[1];
  const { selectors } = (await get("deviceclass", dra.deviceClassName)).spec;
  assert.deepEqual([slices.length, parse(dra.deviceClass).spec.selectors], [2, selectors]);
  await create(dra.deviceClass.replace(dra.deviceClassName, "copy.t.io"), "--dry-run=server");
  await create(dra.template);
  const { resourceClaims, containers: [main] } = parse(dra.inPod);
  const pods = await Promise.all([
    createPod({}, { resourceClaims }, { main }),
    ...Array.from({ length: 5 }, () => claimPod(dra.deviceClassName, { count: 32 })),
  ]);
  for (const pod of pods) await pod.running().then(() => pod.exec(": <> /dev/fuse"));
  await Promise.all(pods.map((pod) => pod.delete()));
});

test("a pod outlasts a rolling update, a kubelet restart and an API server restart", async () => {
  const { containerID } = await holder.running();
  // The update comes first, since a kubelet that starts reports its pods as unready at some later moment.
  const next = await rollOut();
  await soon(async () =>
    assert.match(await next.logs(), /Standing by.*driver[^]*Registered the driver/)
  );
  const [{ metadata: { uid } }] = await slicesOf("stick");
  await kubelet("stop");
  await kubelet("start");
  await soon(async () => assert.notEqual((await published("stick", 2))[0].metadata.uid, uid));
  await sh("tests/cluster/cluster.sh", "restart-apiserver");
  host.unplug("A");
  await published("stick", 1);
  host.plug("A", 0);
  await using second = await claimPod("stick.t.io");
  await second.running();
  assert.equal(await second.number("/dev/stick"), "bc:0");
  assert.equal((await holder.running()).containerID, containerID);
  await holder.restart();
  assert.equal(await holder.number("/dev/stick"), "bc:1");
});

test("a pod outlasts a reboot with the driver late, and has its own stick", async () => {
  const { restartCount } = await holder.running();
  await reboot(() => {
    for (const serial of ["A", "B"]) host.unplug(serial);
    host.plug("B", 0);
    host.plug("A", 1);
  });
  await holder.running(restartCount + 1);
  assert.equal(await holder.number("/dev/stick"), "bc:0");
});

test("a restarted container follows its stick, and does not start on a neighbour's", async () => {
  const { restartCount } = await holder.running();
  for (const serial of ["A", "B"]) host.unplug(serial);
  host.plug("A", 0);
  await published("stick", 1);
  await holder.kill();
  await holder.waiting(/unresolvable CDI devices/);
  host.plug("B", 1);
  await holder.running(restartCount + 1);
  assert.equal(await holder.number("/dev/stick"), "bc:1");
});

test("it does not start on a neighbour's after a crash of the daemon either", async () => {
  const { restartCount } = await holder.running();
  await whileCrashed(async () => {
    for (const serial of ["A", "B"]) host.unplug(serial);
    host.plug("B", 0);
    host.plug("A", 1);
    await holder.kill();
    await failedStart(holder, /dev\/bus\/usb/);
  });
  await soon(async () => assert.equal(await holder.number("/dev/stick"), "bc:0"));
  assert.ok((await holder.running()).restartCount > restartCount);
});

test("after a crash, a path's claim starts only while sysfs has its device in the same place", async () => {
  // The runtime walks the kernel's sysfs, so this needs a device that is really there.
  const place = "/sys/devices/virtual/mem";
  host.files.link("/sys/dev/char/1:11", "../../devices/virtual/mem/kmsg");
  host.files.write(`${place}/kmsg/dev`, "1:11\n");
  host.files.plug("/dev/test-log", { type: "char", major: 1, minor: 11 });
  host.files.link("/dev/test-link", "test-log");
  await using pod = await claimPod("linked.t.io");
  await pod.restart();
  assert.equal(await pod.number("/dev/test-link"), "1:b");
  await whileCrashed(async () => {
    // The mount is only in the test cluster's namespace, where it stands in for an unplug.
    await sh("mount", "-t", "tmpfs", "tmpfs", place);
    try {
      await pod.kill();
      await failedStart(pod, /sys\/devices\/virtual\/mem\/kmsg/);
    } finally {
      await sh("umount", place);
    }
  });
  await pod.running(2);
  for (const path of ["/dev/test-link", "/dev/test-log"]) host.files.unplug(path);
});

test("a claim waits for the phone that it selected while another has its port", async () => {
  host.plug("P", 7, 9);
  await published("phone", 1);
  let pod;
  await whileCrashed(async () => {
    pod = await claimPod("phone.t.io", { where: 'serial == "P"' });
    await soon(async () => assert.ok((await get("pod", pod.name)).spec.nodeName));
    host.unplug("P");
    host.plug("Q", 7, 9);
  });
  const other = await claimPod("phone.t.io", { where: 'serial == "Q"' });
  await other.running();
  assert.equal((await pod.status()).phase, "Pending");
  await other.delete();
  host.unplug("Q");
  host.plug("P", 8, 9);
  await pod.running();
  assert.equal(await pod.number("/dev/phone"), "bc:8");
  await pod.delete();
});

test("with follow, a claim's running containers get the new node", async () => {
  const old = await theDaemon(), { containerID } = await holder.running();
  await apply({ ...BASE, stick: `${BASE.stick}, follow: true` }, { follow: true });
  await theDaemon(old);
  host.unplug("B");
  await soon(() => assert.rejects(holder.number("/dev/stick"), /No such file/));
  host.plug("B", 5);
  const allowed = "grep 188 /sys/fs/cgroup/devices/devices.list; stat -c %t:%T /dev/stick";
  for (const container of ["main", "second"]) {
    await soon(async () => assert.equal(await holder.exec(allowed, container), "c 188:5 rw\nbc:5"));
  }
  assert.equal((await holder.running()).containerID, containerID);
  await holder.delete();
});

test("a resource moves to DRA and back under a running pod, while a second waits", async () => {
  await counts("t.io/radio", 1);
  const first = await createPod({ "t.io/radio": 1 });
  await first.running();
  await apply({ radio: `${BASE.radio}, dra: true` });
  await counts("t.io/radio", 0, 1);
  await published("radio", 0);
  const second = await claimPod("radio.t.io");
  await second.pending();
  await first.restart();
  assert.equal(await first.number("/dev/radio"), "bc:2");
  await first.delete();
  await second.running();

  // No dra is left in the config, and the chart must keep the driver for the claim.
  await apply({ radio: BASE.radio }, { podAnnotations: { again: "yes" } });
  await soon(async () => {
    const [only, ...more] = await daemons();
    assert.deepEqual([only.metadata.annotations?.again, more], ["yes", []]);
  });
  await counts("t.io/radio", 0, 1);
  await soon(async () => assert.deepEqual((await get("resourceslices")).items, []));
  const third = await createPod({ "t.io/radio": 1 });
  await third.pending();
  await second.restart();
  assert.equal(await second.number("/dev/radio"), "bc:2");
  await second.delete();
  await third.running();
  await third.delete();

  await apply({ radio: BASE.radio });
  const { spec } = (await get("daemonset", ...NAMESPACE, "nodeplug")).spec.template;
  assert.deepEqual([spec.automountServiceAccountToken, (await get("deviceclasses")).items], [
    false,
    [],
  ]);
});
