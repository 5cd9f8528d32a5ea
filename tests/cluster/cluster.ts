import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { hostname } from "node:os";
import { dirname } from "node:path";
import process from "node:process";
import { eventually, run, RUNTIMES, start } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";

// These run inside the test cluster's namespaces, where /dev and the kubelet are its own.
assert.equal(hostname(), "test-node", "use npm run test:cluster");

export const IS_CRI_O = process.env.RUNTIME === "cri-o";
/** Root in a sandbox often does. containerd does without, but CRI-O fails a pod that needs it. */
export const LACKS_A_CAPABILITY = !/^CapBnd:\s+0*1f+$/m.test(
  fs.readFileSync("/proc/self/status", "utf8"),
);
export const PLUGIN_DIRECTORY = "/var/lib/kubelet/device-plugins";

/** Retries for up to a minute or so, as the API server trails the kubelet. */
export const soon = (work) => eventually(work, { tries: 200, everyMs: 200 });

export async function sh(...words) {
  const { code, stdout, stderr } = await run(words);
  assert.equal(code, 0, `${words.join(" ")}\n${stdout}\n${stderr}`);
  return stdout;
}

export const get = async (...what) => JSON.parse(await sh("kubectl", "get", "-o", "json", ...what));

/** Makes an object from a manifest, or from its YAML. `flags` go to kubectl. */
export async function create(manifest, ...flags) {
  const creating = start(["kubectl", "create", "-f", "-", ...flags]);
  creating.child.stdin.end(typeof manifest === "string" ? manifest : JSON.stringify(manifest));
  const { code, stderr } = await creating.ended;
  assert.equal(code, 0, stderr);
}

export const kubelet = (action) => sh("tests/cluster/node.sh", `${action}-kubelet`);

/** Ends the kubelet and every container. The next kubelet hears of its pods after `beforePods`. */
export async function reboot(beforePods = () => {}) {
  await sh("tests/cluster/node.sh", "halt");
  await sh("tests/cluster/cluster.sh", "pause-apiserver");
  try {
    await kubelet("start");
    await beforePods();
  } finally {
    await sh("tests/cluster/cluster.sh", "resume-apiserver");
  }
}

/** Restarts the container runtime with CDI on or off. Containers keep running. */
export const setCdi = (on) => sh("tests/cluster/node.sh", "restart-runtime", String(on));

/** Adds a node, which is removed at the end of the block. `root` has its /dev and /run. */
export async function addSecondNode() {
  await sh("tests/cluster/node.sh", "add");
  return {
    name: "second-node",
    root: `${process.env.STATE}/second-node`,
    [Symbol.asyncDispose]: () => sh("tests/cluster/node.sh", "remove"),
  };
}

/** The folder of a container's cgroup for one controller. Each runtime names it by the container's ID. */
export function cgroupOf(containerID, controller) {
  const id = containerID.replace(/.*\//, "");
  const named = ["(", "-name", id, "-o", "-name", `crio-${id}`, ")"];
  // find fails if another container's cgroup goes while it looks, which does no harm.
  const { stdout } = spawnSync("find", [`/sys/fs/cgroup/${controller}`, ...named], {
    encoding: "utf8",
  });
  assert.ok(stdout, `${containerID} has no cgroup`);
  return stdout.trim();
}

/** The IDs of a container's processes, with the oldest first. */
export const processesOf = (containerID) =>
  fs.readFileSync(`${cgroupOf(containerID, "freezer")}/cgroup.procs`, "utf8").match(/\d+/g)
    .map(Number);

/** Stops a container's processes until the end of the block. */
export async function freeze(containerID) {
  const state = `${cgroupOf(containerID, "freezer")}/freezer.state`;
  fs.writeFileSync(state, "FROZEN");
  await soon(() => assert.equal(fs.readFileSync(state, "utf8"), "FROZEN\n"));
  return { [Symbol.dispose]: () => fs.writeFileSync(state, "THAWED") };
}

export function counts(resource, allocatable, capacity = allocatable) {
  return soon(async () => {
    const { status } = await get("node", "test-node");
    assert.deepEqual([+status.allocatable[resource], +status.capacity[resource]], [
      allocatable,
      capacity,
    ]);
  });
}

let pods = 0;

/** Makes a sleeping pod, which is deleted at the end of the block. */
export async function createPod(limits, spec = {}, options = {}) {
  const { metadata, main, name = `pod-${process.pid}-${++pods}` } = options;
  const container = { name: "main", image: "localhost/busybox:local", command: ["sleep", "3600"] };
  const manifest = {
    ...{ apiVersion: "v1", kind: "Pod", metadata: { ...metadata, name } },
    spec: {
      containers: [{ ...container, resources: { limits }, ...main }],
      terminationGracePeriodSeconds: 1,
      ...spec,
    },
  };
  await create(manifest);

  const pod = {
    name,
    async status() {
      const { status } = await get("pod", name);
      return { ...status, ...status.containerStatuses?.[0] };
    },
    running: (restarts = 0) =>
      soon(async () => {
        const status = await pod.status();
        assert.ok(status.state?.running && status.restartCount >= restarts, JSON.stringify(status));
        return status;
      }),
    waiting: (cause) =>
      soon(async () => assert.match((await pod.status()).state.waiting.message, cause)),
    exec: (script, container = "main") =>
      sh("kubectl", "exec", name, "-c", container, "--", "sh", "-c", script),
    /** The major and minor number of a node in the container, in hex. */
    number: (path) => pod.exec(`stat -c %t:%T ${path}`),
    async kill() {
      const [first] = processesOf((await pod.status()).containerID);
      process.kill(first, "SIGKILL");
    },
    /** Kills the container, and waits for the next one. */
    async restart() {
      const { restartCount } = await pod.running();
      await pod.kill();
      await pod.running(restartCount + 1);
    },
    /** Resolves once the scheduler has said that it has no device for the pod. */
    pending: () =>
      soon(async () =>
        assert.match(
          (await pod.status()).conditions[0].message,
          /Insufficient|cannot allocate all claims/,
        )
      ),
    delete: () => sh("kubectl", "delete", "pod", name, "--ignore-not-found"),
    [Symbol.asyncDispose]: () => pod.delete(),
  };
  return pod;
}

/** Writes entries in the fixtures' format below `root`. Nodes go in the node's own /dev, below `nodeRoot`. */
export function diskHost(root, nodeRoot = "") {
  const at = (path) => (path.startsWith("/dev/") ? nodeRoot : root) + path;
  const host = {
    unplug: (path) => fs.rmSync(at(path), { recursive: true, force: true }),
    plug(path, { type, content, target, major, minor }) {
      fs.mkdirSync(dirname(at(path)), { recursive: true });
      const next = `${at(path)}.new`;
      if (type === "file") fs.writeFileSync(next, content);
      else if (type === "symlink") fs.symlinkSync(target, next);
      else execFileSync("mknod", ["-m", "600", next, type[0], major, minor]);
      fs.renameSync(next, at(path));
    },
    write: (path, content) => host.plug(path, { type: "file", content }),
    link: (path, target) => host.plug(path, { type: "symlink", target }),
  };
  return host;
}

/** Each node has its own /run, so this one path leads to a made-up /sys of its own. */
export const MADE_UP_SYS = "/run/made-up/sys";

/** The host of the node whose /dev and /run are below `nodeRoot`, with its sysfs at `MADE_UP_SYS`. */
export function madeUpHost(nodeRoot) {
  fs.rmSync(nodeRoot + MADE_UP_SYS, { recursive: true, force: true });
  fs.mkdirSync(nodeRoot + MADE_UP_SYS, { recursive: true });
  return diskHost(dirname(nodeRoot + MADE_UP_SYS), nodeRoot);
}

/** Removes a test's device files and grants. The next test's hardware has the same names. */
export function clearNode() {
  const devices = fs.readdirSync("/dev").filter((name) =>
    /^(bus|vfio|ttyUSB|serial|test)/.test(name)
  );
  const paths = [
    `${PLUGIN_DIRECTORY}/nodeplug`,
    ...fs.readdirSync("/run/cdi").map((name) => `/run/cdi/${name}`),
    ...devices.map((name) => `/dev/${name}`),
  ];
  for (const path of paths) fs.rmSync(path, { recursive: true, force: true });
}

/** Runs the built nodeplug on the node, with a /sys that the test makes up. */
export function onNode() {
  const folder = temporaryFolder(),
    root = `${folder.path}/host`,
    config = `${folder.path}/config.yaml`;
  fs.mkdirSync(`${root}/dev`, { recursive: true });
  fs.mkdirSync("/run/cdi", { recursive: true });
  execFileSync("mount", ["--bind", "/dev", `${root}/dev`]);
  const command = (...words) => [...RUNTIMES.executable, ...words, "--host-root", root];
  let daemon;
  return {
    ...{ config, host: diskHost(root) },
    configure: (resources) =>
      fs.writeFileSync(
        config,
        `domain: t.io\nresources:\n${resources.map((line) => `  ${line}\n`).join("")}`,
      ),
    serve: (program = RUNTIMES.executable[0], ...flags) =>
      daemon = start(command("serve", "--config", config, ...flags).with(0, program)),
    nodeplug: (...words) => sh(...command(...words)),
    async [Symbol.asyncDispose]() {
      await daemon?.stop("SIGTERM");
      execFileSync("umount", [`${root}/dev`]);
      folder[Symbol.dispose]();
      clearNode();
    },
  };
}
