import assert from "node:assert/strict";
import { loadConfig } from "../../src/config/load.ts";
import { Daemon } from "../../src/daemon/daemon.ts";
import { explain } from "../../src/daemon/explanation.ts";
import { ManualClock, MemoryHost, startKubelet } from "../../testing.ts";

/** Long enough for any USB device to settle. */
export const SETTLE_MS = 2000;

export function load(text, inputs = {}) {
  return loadConfig({ file: { name: "c.yaml", text }, env: {}, ...inputs });
}

/** A config in the domain "t.io" from a resource's YAML for each name. */
export function config(resources) {
  const lines = Object.entries(resources).map(([name, keys]) => `  ${name}: { ${keys} }`);
  return load(["domain: t.io", "resources:", ...lines].join("\n"));
}

export function recordingLogger() {
  const lines = [];
  const at = (level) => (msg, fields) => lines.push({ level, msg, ...fields });
  return { lines, debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}

/** The daemon, a kubelet and a host, all in memory and on one manual clock. */
export async function startRig(initial, tree = {}) {
  const host = tree instanceof MemoryHost ? tree : new MemoryHost(tree);
  const clock = new ManualClock(), logger = recordingLogger();
  const podResourcesSocket = "/var/lib/kubelet/pod-resources/kubelet.sock";
  const kubelet = await startKubelet({ clock, podResourcesSocket });
  const { transport, pluginDirectory } = kubelet;
  const options = {
    ...{ fs: host, transport, clock, logger, pluginDirectory, podResourcesSocket },
    ...{ hostRoot: "/", cdiDirectory: "/run/cdi" },
  };
  let current;

  const rig = {
    ...{ host, clock, kubelet, options, logs: logger.lines, daemon: new Daemon(options) },
    settle: (ms = 0) => clock.advance(ms),
    async configure(next) {
      current = Array.isArray(next.resources) ? next : config(next);
      await rig.daemon.configure(current.resources);
      await rig.settle();
    },
    async restartDaemon(whileDown = () => {}, next = current) {
      await rig.daemon.close();
      await whileDown();
      rig.daemon = new Daemon(options);
      await rig.configure(next);
    },
    explain: () => explain(current, options),
    view: (name) => kubelet.view(full(name)),
    admit: (name, wanted = 1) => kubelet.admit({ [full(name)]: wanted }),
    misses: (name) =>
      rig.daemon.resources.find(({ survey }) => survey.spec.name === full(name)).survey.misses
        .map(({ subject, reason }) => `${subject}: ${reason}`).join("\n"),
    /** What a runtime would put in the container now, as container path to host node. */
    inside(pod) {
      const follow = (path) => host.entry(path)?.target ?? (host.entry(path) && path);
      const nodes = pod.nodes.map(({ containerPath, path }) => [containerPath, follow(path)]);
      const viaCdi = pod.cdi.flatMap((name) => rig.cdi(name)?.deviceNodes ?? [{ path: name }]);
      return Object.fromEntries([
        ...nodes,
        ...viaCdi.map(({ path, hostPath }) => [path, hostPath]),
      ]);
    },
    /** The edits of a CDI device. */
    cdi(name) {
      const specs = host.list("/run/cdi").map((file) => JSON.parse(host.read(`/run/cdi/${file}`)));
      return specs.flatMap(({ kind, devices }) =>
        devices.filter((d) => `${kind}=${d.name}` === name)
      )[0]
        ?.containerEdits;
    },
    async [Symbol.asyncDispose]() {
      await rig.daemon.close();
      await kubelet.stop();
      assert.equal(host.watches, 0, "a watch was left open");
      assert.equal(clock.pending, 0, "a timer was left set");
      assert.deepEqual(transport.sockets(pluginDirectory), []);
    },
  };
  await rig.configure(initial);
  return rig;
}

const full = (name) => name.includes("/") ? name : `t.io/${name}`;

/** A host with these character devices. */
export function hostWith(...paths) {
  const host = new MemoryHost();
  for (const path of paths) host.plug(path);
  return host;
}
