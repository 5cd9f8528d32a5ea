// Two held sticks swap numbers under a real kubelet, with one container on runc and one on crun.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import process from "node:process";
import { before, test } from "node:test";
import { addPod, node, sent, soon, VM, vm } from "./guest.ts";
import { INSTALLATIONS } from "./installations.ts";

const { PART } = process.env, [version, driver, installation, crun] = PART.split("-");
const daemon = INSTALLATIONS[installation];
const isPinned = version === "2" && driver === "systemd" && crun === "new";
const PODS = {
  a: { runtime: "runc", stick: "serA", serial: "FTA00001", port: "1" },
  b: { runtime: `crun-${crun}`, stick: "serB", serial: "FTB00002", port: "2" },
};
const CONFIG = `domain: t.io
resources:
  a: { usb: { serial: FTA00001 }, containerPath: { tty: /dev/stick }, follow: true }
  b: { usb: { serial: FTB00002 }, containerPath: { tty: /dev/stick }, follow: true }
  virt-launcher-c: { usb: { port: 1-3.1 }, containerPath: { tty: /dev/stick }, follow: true }
`;

const useRuntime = (runtime) => node(`run sh -c 'echo ${runtime} >/etc/runtime'`);

/**
 * Starts an unprivileged pod with the resource of its own name, which runs what it is sent through a FIFO.
 * The host's libraries are for libusb.
 */
async function startPod(name, container = "main") {
  const mounts = {
    "/orders": `/tmp/${name}`,
    "/share": "/share",
    "/lib": "/usr/lib",
    "/lib64": "/usr/lib64",
  };
  const places = Object.entries(mounts).map(([mountPath, path], i) => ({
    name: `v${i}`,
    mountPath,
    path,
  }));
  const serves =
    "while :; do sh /orders/in >/orders/answer 2>&1; cat /orders/answer >/orders/out; done";
  await node(`run sh -c 'mkdir /tmp/${name}; cd /tmp/${name}; mkfifo in out'`);
  await addPod(name, {
    ...{ hostNetwork: true, restartPolicy: "Never" },
    volumes: places.map(({ name, path }) => ({ name, hostPath: { path } })),
    containers: [{
      ...{ name: container, image: "localhost/busybox:local", command: ["sh", "-c", serves] },
      resources: { limits: { [`t.io/${name}`]: 1 } },
      volumeMounts: places.map(({ name, mountPath }) => ({ name, mountPath })),
    }],
  });
  assert.equal(await inside(name, "echo running"), "running");
}

/** Runs a script in a pod's container, and gives all that it printed. */
function inside(name, script) {
  writeFileSync(`${VM}/share/script`, `${script}\n`);
  return node(`run sh -c 'cat /share/script >/tmp/${name}/in; cat /tmp/${name}/out'`);
}

/** The tty that a stick has on the host now, as a minor number. */
async function minorOf({ port }) {
  const [name] = /ttyUSB\d+/.exec(
    await vm("exec", `ls /sys/bus/usb/devices/1-${port}:1.0/ttyUSB*/tty`),
  );
  return name.slice("ttyUSB".length);
}

const ownNode = (name, minor) =>
  inside(name, `rm -f /dev/own; mknod /dev/own c 188 ${minor}; true >/dev/own && echo opened`);

/** Unplugs both sticks, and plugs them in so that each gets the other's minor. */
async function swap({ whileAway = () => {} } = {}) {
  const pods = Object.values(PODS), minors = [];
  for (const pod of pods) minors.push(await minorOf(pod));
  for (const { stick } of pods) await vm("unplug", stick);
  await vm("exec", "while [ -e /dev/ttyUSB0 -o -e /dev/ttyUSB1 ]; do sleep 0.1; done");
  await whileAway();
  for (const pod of minors[0] === "0" ? pods.toReversed() : pods) {
    await vm("plug", pod.stick, pod.port);
    await soon(() => minorOf(pod));
  }
  assert.deepEqual([await minorOf(PODS.b), await minorOf(PODS.a)], minors);
}

let round = 0;

/** Each container reaches its own stick, as a tty and through libusb, and is refused the other. */
async function assertOwnSticks() {
  for (const [name, pod] of Object.entries(PODS)) {
    const text = `${name}${++round};`, before = sent(pod.stick), minor = await minorOf(pod);
    const opening =
      `[ $(stat -c %T /dev/stick) = ${minor} ] && printf '${text}' >/dev/stick && echo sent`;
    await soon(async () => assert.equal(await inside(name, opening), "sent"));
    await soon(() => assert.equal(sent(pod.stick), before + text));
    assert.match(await ownNode(name, 1 - minor), /Operation not permitted/);
    assert.equal(await inside(name, "/share/serial_of"), pod.serial);
  }
  // On a busy host the guest can be so slow that a change of nodes is reported before it ends.
  assert.doesNotMatch(await daemon.log(), /Cannot follow replugs into(?!.*does not answer)/);
}

/** Runs `work` while the daemon can put nothing right. */
async function whileStopped(work) {
  await daemon.stop();
  await work();
  await daemon.start();
}

/** Has the runtime change the CPU weight of both containers, as the kubelet does at a resize. */
async function resize(shares) {
  const listed = await node("run ctr -n k8s.io containers list");
  const ids = listed.split("\n").filter((line) => line.includes("busybox"))
    .map((line) => line.split(" ")[0]);
  assert.equal(ids.length, 2);
  writeFileSync(
    `${VM}/share/cri.proto`,
    `syntax = "proto3"; package runtime.v1;
    service RuntimeService { rpc UpdateContainerResources(Request) returns (Empty); }
    message Request { string id = 1; Linux linux = 2; }
    message Linux { int64 shares = 3; }
    message Empty {}`,
  );
  for (const id of ids) {
    const request = JSON.stringify({ id, linux: { shares } });
    await node(
      `run grpcurl -plaintext -import-path /share -proto cri.proto -d '${request}' ` +
        "unix:///run/containerd/containerd.sock runtime.v1.RuntimeService/UpdateContainerResources",
    );
  }
}

before(async () => {
  writeFileSync(`${VM}/share/config.yaml`, CONFIG);
  await node(`boot ${version}`);
  await node("run cp /share/config.yaml /etc/nodeplug/");
  await node(`kubelet ${driver}`);
  await daemon.install();
  await daemon.start();
  await soon(async () => {
    const registered = (await daemon.log()).match(/(?<=Registered.*)t\.io\/[\w-]+/g);
    assert.equal(new Set(registered).size, 3);
  });
  for (const [name, { runtime }] of Object.entries(PODS)) {
    await useRuntime(runtime);
    await startPod(name);
  }
  await useRuntime("runc");
  // Only crun keeps a state in a file called "status". It has one for a sandbox and one for a container.
  const states = await node("run sh -c 'ls /run/containerd/runc/k8s.io/*/'");
  assert.equal(states.match(/^status$/gm).length, 2);
  const pins = await node("run find /sys/fs/bpf -path '*/crun/*'");
  assert.equal(pins.split("\n").filter(Boolean).length, isPinned ? 2 : 0);
});

test(`on ${PART}, containers lose their sticks and get them back`, async () => {
  await assertOwnSticks();
  await swap({
    async whileAway() {
      for (const name of Object.keys(PODS)) {
        await soon(async () => assert.match(await inside(name, "ls /dev/stick"), /No such file/));
        for (const minor of [0, 1]) assert.match(await ownNode(name, minor), /not permitted/);
      }
    },
  });
  await assertOwnSticks();
});

test("the new rules outlast a daemon-reload, with no daemon to put them back", async () => {
  await whileStopped(async () => {
    await node("run systemctl daemon-reload");
    await assertOwnSticks();
    // A crun that has pinned its program leaves the rules alone at a resize. Any other undoes them.
    if (!isPinned) return;
    await resize(256);
    await node("run systemctl daemon-reexec");
    await assertOwnSticks();
  });
  await swap();
  await node("run systemctl daemon-reload");
  await assertOwnSticks();
});

test("a swap while the daemon is down is made good", async () => {
  await whileStopped(() => swap());
  await assertOwnSticks();
});

test("the new rules are back after a resize", async () => {
  // Each stick has other numbers than its container started with, or a resize could undo nothing.
  assert.equal(await minorOf(PODS.a), "1");
  await resize(512);
  await assertOwnSticks();
  await node("run systemctl daemon-reload");
  await assertOwnSticks();
});

test("a container whose other devices are not known loses its stick, and keeps the rest", async () => {
  const name = "virt-launcher-c";
  await startPod(name, "compute");
  assert.equal(await ownNode(name, 2), "opened");
  await vm("unplug", "serC");
  await soon(async () => assert.match(await ownNode(name, 2), /not permitted/));
  assert.equal(await inside(name, "head -c1 /dev/urandom >/dev/null && echo opened"), "opened");
  await soon(async () => assert.match(await daemon.log(), /whose devices KubeVirt manages/));
  await vm("plug", "serC", "3.1");
  await soon(async () => assert.equal(await ownNode(name, 2), "opened"));
  assert.match(await ownNode(name, 0), /not permitted/);
});

test("the unit alone serves every format, and the port that generic-device-plugin's opens", {
  skip: installation !== "unit",
}, async () => {
  await node("run rm /etc/systemd/system/nodeplug.service.d/follow.conf");
  await node("run systemctl daemon-reload");
  const formats = {
    "t.io/kmsg": "domain: t.io\nresources: { kmsg: { path: /dev/kmsg } }",
    "smarter-devices/full": "- { devicematch: ^full$, nummaxdevices: 1 }",
    "x.io/vf": "- { resourceName: x.io/vf, vendorId: 10de, deviceId: [20f1] }",
    "squat.ai/zero":
      "domain: squat.ai\ndevices: [{ name: zero, groups: [{ paths: [{ path: /dev/zero }] }] }]",
  };
  for (const [resource, config] of Object.entries(formats)) {
    writeFileSync(`${VM}/share/config.yaml`, config);
    await whileStopped(() => node("run cp /share/config.yaml /etc/nodeplug/"));
    await soon(() => assert.match(daemon.log(), new RegExp(`Registered.*"${resource}"`)));
    if (resource !== "t.io/kmsg") continue;
    const { daemon: { config: path }, resources } = JSON.parse(
      await node("run /usr/local/bin/nodeplug explain --json"),
    );
    const [{ container }] = resources.find(({ name }) => name === resource).devices;
    assert.deepEqual([path, container.nodes[0].target], [
      "/etc/nodeplug/config.yaml",
      "/dev/kmsg",
    ]);
  }
  assert.match(
    await vm("exec", "wget -qO- http://127.0.0.1:8080/metrics"),
    /generic_device_plugin_devices/,
  );
});
