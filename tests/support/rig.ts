import assert from "node:assert/strict";
import { loadConfig } from "../../src/config/load.ts";
import { Daemon } from "../../src/daemon/daemon.ts";
import { explain } from "../../src/explain/dry_run.ts";
import { awaitImports, PLACES } from "../../src/testing/instance.ts";
import { cdiEdits, followLink, variablesOf } from "../../src/testing/runtime.ts";
import { Time } from "../../src/testing/time.ts";
import { MemoryHost, startKubelet } from "../../testing.ts";
import { FaultyApiServer } from "./api_server.ts";
import { PodClaims, REGISTRY } from "./claims.ts";

/**
 * What each container path of a grant leads to on the host now, or undefined where a start would
 * fail. A directory stands for all the device files in it, so an empty one gives nothing.
 */
function devicesOf(host, { nodes, cdi }) {
  const isEmpty = (path) =>
    path !== undefined && host.entry(path)?.type === "dir" && host.list(path).length === 0;
  const direct = nodes.map(({ containerPath, path }) => [containerPath, followLink(host, path)])
    .filter(([, path]) => !isEmpty(path));
  const viaCdi = cdi.flatMap((name) => {
    const edits = cdiEdits(host, name);
    return edits?.deviceNodes?.map(({ path, hostPath = path }) => [path, hostPath]) ??
      (edits ? [] : [[name, undefined]]);
  });
  return Object.fromEntries([...direct, ...viaCdi]);
}

/** Long enough for any USB device to settle. */
export const SETTLE_MS = 2000;

export function load(text, inputs = {}) {
  return loadConfig({ file: { name: "c.yaml", text }, env: {}, ...inputs });
}

/** A config in the domain "t.io" from a resource's YAML for each name. */
export function config(resources) {
  const lines = Object.entries(resources).map(([name, keys]) => `  ${name}: { ${keys} }`);
  return load(
    ["domain: t.io", lines.length > 0 ? "resources:" : "resources: {}", ...lines].join("\n"),
  );
}

export function recordingLogger() {
  const lines = [];
  const at = (level) => (msg, fields) => lines.push({ level, msg, ...fields });
  return { lines, debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}

/** Longer than it takes a grant to end once the kubelet no longer lists it. */
export const END_MS = 23_000;

export const PLUGINS = "/var/lib/kubelet/device-plugins";
export const STATE = `${PLUGINS}/nodeplug`;

/**
 * The daemon on the test kit's parts, for tests that need its insides, any format of config, or faults that
 * `startNode` does not play. The host has a CDI directory, and the kubelet serves pod-resources but writes
 * no checkpoint, unless told otherwise.
 */
export async function startRig(
  initial,
  tree = {},
  { cdi = true, list = true, checkpoint = false, more = {} } = {},
) {
  const host = tree instanceof MemoryHost ? tree : new MemoryHost(tree);
  if (cdi) host.plug("/run/cdi", { type: "dir" });
  const time = new Time(0), { clock } = time, logger = recordingLogger();
  const kubelet = await startKubelet({
    clock,
    ...list && { podResourcesSocket: PLACES.podResourcesSocket },
    ...checkpoint && { fs: host },
  });
  const { transport, pluginDirectory } = kubelet, api = new FaultyApiServer(clock);
  const options = {
    ...PLACES,
    ...{ fs: host, transport, clock, logger, openApiServer: () => api.port },
    ...more,
  };
  const others = [], pods = new Set();
  let current;
  const parse = (next) => Array.isArray(next.resources) ? next : config(next);

  const rig = {
    ...{
      host,
      clock,
      kubelet,
      api,
      options,
      pods,
      logs: logger.lines,
      daemon: new Daemon(options),
    },
    settle: (ms = 0) => clock.advance(ms),
    /** Moves the clock on for as long as `work` waits for it. */
    during: (work, beforeEachStep) => time.during(work, beforeEachStep),
    async configure(next) {
      await rig.during(rig.daemon.configure(parse(next).resources, next.rules), awaitImports);
      current = parse(next);
      await rig.settle();
    },
    async restartDaemon(whileDown = () => {}, next = current) {
      await rig.daemon.close();
      await whileDown();
      rig.daemon = new Daemon(options);
      await rig.configure(next);
    },
    /** Starts a second instance, which is closed with the rig. */
    async another(resources) {
      const daemon = new Daemon(options);
      others.push(daemon);
      await rig.during(daemon.configure(parse(resources).resources, resources.rules), awaitImports);
      await rig.settle();
      return daemon;
    },
    explain: () => explain(current, options),
    view: (name) => kubelet.view(full(name)),
    /** Rejects if Allocate fails. If only the start is refused, the pod has the reason as `waiting`. */
    async admit(names, wanted = 1) {
      const limits = Object.fromEntries([names].flat().map((name) => [full(name), wanted]));
      const pod = await rig.during(kubelet.admit(limits)), { release } = pod;
      api.addPod(pod);
      pods.add(pod);
      return Object.assign(pod, { podUid: pod.uid, release: () => (pods.delete(pod), release()) });
    },
    /** Restarts a pod's container, and gives what is then inside it. */
    restart: (pod, runtime) =>
      rig.during(pod.restartContainer()).then(() => rig.inside(pod, runtime)),
    served: (name, daemon = rig.daemon) =>
      daemon.resources.find(({ plugin }) => plugin.snapshot.spec.name === full(name)),
    misses: (name, daemon) =>
      rig.served(name, daemon).plugin.snapshot.misses
        .map(({ subject, reason }) => `${subject}: ${reason}`).join("\n"),
    /** What a runtime would put in the container now: each path's host node, or undefined if it fails. */
    inside: ({ nodes, cdi }, runtime = { cdi: true }) =>
      devicesOf(host, { nodes, cdi: runtime.cdi ? cdi : [] }),
    /** A container's variables, with CDI on. */
    env: (pod) => variablesOf(host, pod),
    /** The edits of a CDI device. One that is defined twice cannot be resolved. */
    cdi: (name) => cdiEdits(host, name),
    async [Symbol.asyncDispose]() {
      await Promise.all([rig.daemon, ...others].map((daemon) => daemon.close()));
      await kubelet.stop();
      assert.equal(host.watches, 0, "a watch was left open");
      assert.equal(clock.pending, 0, "a timer was left set");
      assert.deepEqual([pluginDirectory, REGISTRY].flatMap((at) => transport.sockets(at)), []);
    },
  };
  rig.claims = new PodClaims(rig);
  await rig.configure(initial);
  return rig;
}

/** Counts the calls of List, and lets a test answer them in the kubelet's place. */
export function interceptList(rig) {
  const { transport, podResourcesSocket } = rig.options, { connect } = transport;
  const list = { calls: 0, answer: undefined };
  transport.connect = (path) => {
    const channel = connect(path);
    if (path !== podResourcesSocket) return channel;
    return {
      ...channel,
      unary: (...args) => (list.calls++, list.answer?.() ?? channel.unary(...args)),
    };
  };
  return list;
}

export const NO_PODS = () => Promise.resolve(new Uint8Array());

const full = (name) => name.includes("/") ? name : `t.io/${name}`;

/** A host with these character devices. */
export function hostWith(...paths) {
  const host = new MemoryHost();
  for (const path of paths) host.plug(path);
  return host;
}

/** Checks that a resource's one device is held back for as long as the pod lives. */
export async function assertHeldThenFree(rig, pod, name) {
  for (const ms of [0, 1000, 60_000]) {
    await rig.settle(ms);
    assert.equal(rig.view(name).allocatable, 0);
  }
  await rig.restart(pod);
  pod.release();
  await rig.settle(END_MS);
  assert.equal(rig.view(name).allocatable, 1);
}
