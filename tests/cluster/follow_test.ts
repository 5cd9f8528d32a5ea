// A replug reaches a running container, with no more than the privileges that the chart gives.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import {
  chmodSync,
  chownSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { after, before, test } from "node:test";
import { daemons, install, theDaemon } from "./chart.ts";
import { cgroupOf, counts, createPod, get, IS_CRI_O, processesOf, soon } from "./cluster.ts";

// Two devices that any kernel has, and that a container may not open unless it is granted them.
const FUSE = "10 229", KMSG = "1 11";
const DENIED = /Operation not permitted/, MISSING = /No such file|nonexistent/;
const STICK = { "t.io/stick": 1 };
/** containerd gives a container these by default, and CRI-O does not. */
const CAPABLE = { securityContext: { capabilities: { add: ["MKNOD", "SYS_CHROOT"] } } };
const config = `domain: t.io
resources:
  stick: { path: /dev/test-stick, containerPath: /dev/deep/stick, count: 8, follow: true }
  kit: { bundle: [/dev/test-base, { path: /dev/test-extra, optional: true }], follow: true }
`;

// The path is a link, which stands for whatever it leads to. A device file that turned from one of
// these devices into the other would be refused as other hardware.
function unplug() {
  for (const path of ["/dev/test-stick", "/dev/test-node"]) rmSync(path, { force: true });
}
function plug(numbers) {
  unplug();
  execFileSync("mknod", ["-m", "666", "/dev/test-node", "c", ...numbers.split(" ")]);
  symlinkSync("test-node", "/dev/test-stick");
}

const ownNode = (pod, numbers) =>
  pod.exec(`rm -f /dev/own; mknod /dev/own c ${numbers}; : >/dev/own`);
const hex = (numbers) => numbers.split(" ").map((n) => Number(n).toString(16)).join(":");
const opens = (pod, numbers) =>
  soon(async () => {
    assert.equal(await pod.number("/dev/deep/stick"), hex(numbers));
    await pod.exec(": >/dev/deep/stick");
  });

/** Which of the two devices a container's cgroup allows. */
function allowedIn(containerID) {
  const list = readFileSync(`${cgroupOf(containerID, "devices")}/devices.list`, "utf8");
  return [FUSE, KMSG].filter((numbers) => list.includes(`c ${numbers.replace(" ", ":")} `));
}

const procFile = (containerID, name) =>
  readFileSync(`/proc/${processesOf(containerID)[0]}/${name}`, "utf8");

/** The daemon's last word on why it cannot follow the container of this name. */
const reasonFor = async (daemon, container) =>
  (await daemon.logs()).split("\n").filter((line) => line.includes("Cannot follow replugs into"))
    .findLast((line) => JSON.parse(line).container === container) ?? "";

let release, pod, containerID;
before(async () => {
  plug(FUSE);
  release = await install({ config });
  await counts("t.io/stick", 8);
  pod = await createPod(STICK, {}, { main: CAPABLE });
  ({ containerID } = await pod.running());
});
after(async () => {
  await pod?.delete();
  await release?.[Symbol.asyncDispose]();
  unplug();
});

test("without the chart's value, the reason is given and a stale container is named", async () => {
  const daemon = await theDaemon(), reason = /lacks CAP_CHOWN.*set follow: true in the chart/;
  plug(KMSG);
  await soon(async () => assert.match(await daemon.logs(), new RegExp(`is stale.*${pod.name}`)));
  assert.match(await daemon.logs(), reason);
  assert.match(
    await daemon.fetch("/metrics"),
    /nodeplug_stale_containers{resource="t.io\/stick"} 1/,
  );
  const explained = await daemon.explain();
  assert.match(explained, reason);
  assert.match(explained, new RegExp(`${pod.name} .* has not restarted since`));
  await opens(pod, FUSE);

  await install({ config, follow: true });
  const next = await theDaemon(daemon);
  await opens(pod, KMSG);
  assert.doesNotMatch(await next.explain(), /lacks|not restarted/);
});

test("a container loses its node and its old numbers, and opens the new node", async () => {
  // As it took over, this daemon may have named the container that the last one left stale.
  const daemon = await theDaemon(), { length: before } = await daemon.logs();
  unplug();
  await soon(() => assert.rejects(pod.number("/dev/deep/stick"), MISSING));
  for (const numbers of [FUSE, KMSG]) await assert.rejects(ownNode(pod, numbers), DENIED);
  plug(FUSE);
  await opens(pod, FUSE);
  await assert.rejects(ownNode(pod, KMSG), DENIED);
  await pod.exec(": >/dev/null; head -c1 /dev/urandom >/dev/zero; : <>/dev/ptmx");
  assert.equal((await pod.running()).containerID, containerID);
  const logs = await daemon.logs();
  assert.doesNotMatch(logs, /Cannot follow/);
  assert.doesNotMatch(logs.slice(before), /is stale/);
});

test("a replug while the daemon is down is made good", async () => {
  await install({ config, follow: true, nodeSelector: { none: "none" } });
  await soon(async () => assert.deepEqual(await daemons(), []));
  plug(KMSG);
  await opens(pod, FUSE);
  await install({ config, follow: true });
  await opens(pod, KMSG);
  await assert.rejects(ownNode(pod, FUSE), DENIED);
  assert.equal((await pod.running()).containerID, containerID);
});

test("a gained node gets the owner and mode that udev gives it a moment later", async () => {
  try {
    execFileSync("mknod", ["/dev/test-base", "c", "1", "7"]);
    await counts("t.io/kit", 1);
    await using holder = await createPod({ "t.io/kit": 1 });
    await holder.running();
    const has = (text) =>
      soon(async () => assert.equal(await holder.exec("stat -c %g:%a /dev/test-extra"), text));
    execFileSync("mknod", ["-m", "600", "/dev/test-extra", "c", "10", "200"]);
    await has("0:600");
    chownSync("/dev/test-extra", 0, 20);
    chmodSync("/dev/test-extra", 0o660);
    await has("20:660");
  } finally {
    for (const name of ["base", "extra"]) rmSync(`/dev/test-${name}`, { force: true });
  }
});

test("links that a container plants in its /dev lead nodeplug nowhere", async () => {
  const daemon = await theDaemon(), state = "/var/lib/kubelet/device-plugins/bait";
  mkdirSync(state);
  writeFileSync(`${state}/stick`, "kept");
  await pod.exec("mkdir -p /tmp/out /dev/shm/out /dev/in");
  const isUntouched = async () => {
    assert.equal(await pod.exec("find /tmp/out /dev/shm/out /dev/in -type c"), "");
    assert.deepEqual([readdirSync(state), readFileSync(`${state}/stick`, "utf8")], [
      ["stick"],
      "kept",
    ]);
  };
  let [now, next] = [KMSG, FUSE];
  const replug = async () => {
    plug(next);
    [now, next] = [next, now];
    await soon(() => ownNode(pod, now));
    await assert.rejects(ownNode(pod, next), DENIED);
  };
  try {
    for (const target of [state, "/tmp/out", "../tmp/out", "shm/out", "in"]) {
      await pod.exec(`rm -rf /dev/deep; ln -s ${target} /dev/deep`);
      await replug();
      await isUntouched();
    }
    await soon(async () =>
      assert.match(await daemon.logs(), /a link, a file or a mount is in its/)
    );
    const names = ["stick", ".nodeplug"].map((name) => `ln -s ${state}/stick /dev/deep/${name}`);
    await pod.exec(`rm /dev/deep; mkdir /dev/deep; ${names.join("; ")}`);
    await replug();
    await opens(pod, now);
    await isUntouched();
  } finally {
    rmSync(state, { recursive: true });
  }
});

test("a pod that copies a holder's annotations, labels and variables gains nothing", async () => {
  const { metadata: { uid } } = await get("pod", pod.name), name = "NODEPLUG_T_IO_STICK";
  const copied = {
    ...{ "io.kubernetes.pod.uid": uid, "io.kubernetes.pod.name": pod.name },
    ...{ "io.kubernetes.container.name": "main", "io.kubernetes.cri.sandbox-uid": uid },
  };
  await using copy = await createPod({}, {}, {
    metadata: { labels: copied, annotations: copied },
    main: { ...CAPABLE, env: [{ name, value: await pod.exec(`echo "$${name}"`) }] },
  });
  await copy.running();
  for (const numbers of [FUSE, KMSG]) {
    plug(numbers);
    await opens(pod, numbers);
    await assert.rejects(ownNode(copy, numbers), DENIED);
    await assert.rejects(copy.number("/dev/deep/stick"), MISSING);
  }
});

test("a bystander is followed beside holders whose FUSE mounts never answer", async () => {
  plug(FUSE);
  await opens(pod, FUSE);
  // Each mounts with the descriptor of its own device, and then never reads a request from it.
  const hangs = (path, rootMode) =>
    "exec 3<>/dev/deep/stick; " +
    `mount -t fuse -o fd=3,rootmode=${rootMode},user_id=0,group_id=0 mute ${path} && exec sleep 3600`;
  const joinsSibling = "until pid=$(pidof tail); do sleep 0.1; done; " +
    "exec chroot /proc/$pid/root sleep 3600";
  const holders = {
    "on-dev": [hangs("/dev", 40000), /its \/dev is not its own/],
    "below-dev": [hangs("/dev/deep", 40000), /a mount is in its way/],
    "on-node": [hangs("/dev/deep/stick", 100000), /a mount is in its way/],
    "in-sibling": [joinsSibling, /has changed its root/],
  };
  const image = "localhost/busybox:local";
  await using hostile = await createPod({}, {
    hostPID: true,
    containers: [
      { name: "main", image, command: ["tail", "-f", "/dev/null"] },
      ...Object.entries(holders).map(([name, [script]]) => ({
        ...{ name, image, command: ["sh", "-c", script], resources: { limits: STICK } },
        securityContext: { capabilities: { add: ["SYS_ADMIN", "SYS_CHROOT"] } },
      })),
    ],
  });
  // Nothing can be run in a container whose /dev hangs, so each is looked at from the node.
  const ids = await soon(async () => {
    const { containerStatuses } = await hostile.status();
    const ids = Object.fromEntries(containerStatuses.map((one) => [one.name, one.containerID]));
    for (const name in holders) assert.equal(procFile(ids[name], "comm"), "sleep\n");
    return ids;
  });

  plug(KMSG);
  await opens(pod, KMSG);
  const daemon = await theDaemon();
  for (const [name, [, reason]] of Object.entries(holders)) {
    await soon(async () => assert.match(await reasonFor(daemon, name), reason));
    assert.deepEqual(allowedIn(ids[name]), [KMSG]);
  }
  assert.match(procFile(ids["on-node"], "mountinfo"), /\/dev\/deep\/stick .* fuse mute/);
  await assert.rejects(hostile.number("/dev/deep/stick"), MISSING);
  assert.equal(daemon.status.containerStatuses[0].restartCount, 0);
});

test("a holder loses its old numbers whatever its /dev is, and one too large to read is named", async () => {
  // The runtime's JSON spends six bytes on each of these characters, and containerd has variables twice.
  const texts = Array(4).fill("<".repeat(100_000));
  const env = texts.map((value, i) => ({ name: `BIG${i}`, value }));
  // The hooks of two pods with no device make the runtime's whole list too large as well.
  const main = { lifecycle: { preStop: { exec: { command: ["true", ...texts] } } } };
  await using first = await createPod({}, {}, { main });
  await using second = await createPod({}, {}, { main });
  await Promise.all([first.running(), second.running()]);
  const holder = {
    ...{ image: "localhost/busybox:local", command: ["sleep", "3600"] },
    resources: { limits: STICK },
  };
  await using odd = await createPod({}, {
    containers: [
      { ...holder, name: "large", env },
      {
        ...holder,
        name: "volume",
        terminationMessagePath: "/tmp/end",
        volumeMounts: [{ name: "dev", mountPath: "/dev" }],
      },
    ],
    volumes: [{ name: "dev", hostPath: { path: "/dev" } }],
  });
  const daemon = await theDaemon();
  await soon(async () => assert.match(await reasonFor(daemon, "volume"), /its \/dev is a volume/));
  const { containerID } = (await odd.status()).containerStatuses[1];
  for (const numbers of [FUSE, KMSG]) {
    plug(numbers);
    await soon(() => assert.deepEqual(allowedIn(containerID), [numbers]));
  }
  // CRI-O has the variables only once, so its answer fits.
  if (IS_CRI_O) return;
  await soon(async () => assert.match(await reasonFor(daemon, "large"), /larger than 4 MiB/));
});

test("an init container that is not root follows, and a changed root is not written to", async () => {
  await pod.delete();
  const asking = { image: "localhost/busybox:local", resources: { limits: STICK } };
  const waits =
    "until [ $(stat -c %T /dev/deep/stick) = e5 ] && true >/dev/deep/stick; do sleep 0.1; done";
  const jails =
    "mkdir -p /jail/bin; cp /bin/busybox /jail/bin; exec chroot /jail busybox sleep 3600";
  pod = await createPod(STICK, {
    initContainers: [
      {
        ...asking,
        name: "flash",
        command: ["sh", "-c", waits],
        securityContext: { runAsUser: 1000 },
      },
    ],
    volumes: [{ name: "other", emptyDir: { medium: "Memory" } }],
  }, {
    main: {
      ...CAPABLE,
      command: ["sh", "-c", jails],
      volumeMounts: [{ name: "other", mountPath: "/jail/dev" }],
    },
  });
  await soon(async () => assert.ok((await pod.status()).initContainerStatuses[0].state.running));
  plug(FUSE);
  await pod.running();
  plug(KMSG);
  await soon(() => ownNode(pod, KMSG));
  await soon(async () => assert.match(await (await theDaemon()).logs(), /has changed its root/));
  assert.equal(await pod.exec("ls -A /jail/dev"), "");
});
