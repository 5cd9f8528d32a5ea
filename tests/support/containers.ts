// A container runtime and a kernel in memory, for a rig whose resources have follow.
import assert from "node:assert/strict";
import { RuntimeService } from "../../gen/runtime/v1/api_pb.ts";
import { unaryRoute } from "../../src/core/rpc.ts";
import {
  accessOf,
  DEFAULT_RULES,
  devicesOf,
  formatRule,
  joinRules,
  lettersOf,
  withoutDevices,
} from "../../src/follow/rules.ts";
import { startRig } from "./rig.ts";

const RUNTIME_SOCKET = "/run/containerd/containerd.sock";
export const SECRET = "hunter2";

/** What containerd says of a container with these nodes. */
export function infoOf(id, nodes = [], env = {}) {
  const numbers = ({ type, major, minor }) => ({ type: type[0], major, minor });
  return {
    pid: 100,
    sandboxID: `sandbox-${id}`,
    runtimeType: "io.containerd.runc.v2",
    runtimeSpec: {
      process: { env: [`TOKEN=${SECRET}`, ...Object.entries(env).map((pair) => pair.join("="))] },
      mounts: [{ destination: "/dev", type: "tmpfs" }],
      linux: {
        cgroupsPath: `kubepods-pod1.slice:cri-containerd:${id}`,
        namespaces: [{ type: "mount" }, { type: "network" }],
        resources: {
          devices: [
            { allow: false, access: "rwm" },
            ...nodes.map((node) => ({ allow: true, ...numbers(node), access: node.permissions })),
          ],
        },
        devices: nodes.map(({ path, mode, uid, gid, ...node }) => (
          { path, ...numbers(node), fileMode: mode, uid, gid }
        )),
      },
    },
  };
}

/** A rig in which `run` and `rerun` start containers that the daemon can find and change. */
export async function startFollowing(resources, host, { lacking, crio, ...options } = {}) {
  const running = new Map(), calls = { open: 0, list: 0, status: 0, rules: 0, nodes: 0 };
  const kernel = {
    setRules({ id }, rules) {
      calls.rules++;
      const container = running.get(id), before = container?.rules;
      assert.ok(container, "ENOENT");
      container.rules = rules;
      return String(joinRules(before).map(formatRule)) !== String(rules.map(formatRule));
    },
    revokeRules({ id }, { revoked, valid }) {
      const container = running.get(id);
      container.rules = joinRules([...withoutDevices(container.rules, revoked), ...valid]);
    },
    watchCgroup({ id }, listener) {
      const { watchers } = running.get(id);
      watchers.add(listener);
      return () => watchers.delete(listener);
    },
    tellSystemd(unit, rules) {
      running.get(/-(\w+)\.scope$/.exec(unit)[1]).told = rules;
      return Promise.resolve();
    },
    sendEvents({ id }, events) {
      const container = running.get(id);
      // What the container could open at that moment shows whether the event came last.
      const opens = container.opens();
      container.heard.push(...events.map((event) => ({ ...event, opens })));
      return Promise.resolve();
    },
    async setNodes({ id }, wanted, { isStale, mayGoOn }) {
      calls.nodes++;
      const { nodes, devAnswers } = running.get(id);
      await devAnswers;
      assert.ok(mayGoOn(), "it was called off");
      for (const path of nodes.keys()) if (isStale(path)) nodes.delete(path);
      for (const { isRenewed, ...node } of wanted) {
        const old = nodes.get(node.path);
        if (isRenewed || !old || devicesOf(old) !== devicesOf(node)) nodes.set(node.path, node);
      }
    },
  };
  const openKernel = () => (calls.open++, lacking ? Promise.reject(new Error(lacking)) : kernel);
  const more = { runtimeSocket: RUNTIME_SOCKET, openKernel };
  const rig = await startRig({}, host, { checkpoint: true, more, ...options });
  const { transport } = rig.options, { method } = RuntimeService;
  const serveRuntime = () =>
    transport.serve(RUNTIME_SOCKET, {
      ...unaryRoute(method.listContainers, ({ filter: { labelSelector } }) => {
        calls.list++;
        const matches = ({ labels }) =>
          Object.entries(labelSelector).every(([key, value]) => labels[key] === value);
        return { containers: [...running.values()].filter(matches) };
      }),
      ...unaryRoute(method.containerStatus, ({ containerId }) => {
        calls.status++;
        const { info, statusError } = running.get(containerId);
        if (statusError) throw statusError;
        return { info: { info: JSON.stringify(info) } };
      }),
      // Only a container that a test has given a `handler` is asked for these, as under CRI-O.
      ...unaryRoute(method.podSandboxStatus, ({ podSandboxId }) => {
        const { handler } = running.get(podSandboxId.replace("sandbox-", ""));
        const annotations = { "io.kubernetes.cri-o.RuntimeHandler": handler };
        return { info: { info: JSON.stringify({ runtimeSpec: { annotations } }) } };
      }),
      ...unaryRoute(method.status, () => ({ info: { config: JSON.stringify({ crio }) } })),
    });
  transport.makeDirectory("/run/containerd");
  const runtime = { listener: await serveRuntime() };
  await rig.configure(resources);
  let made = 0;

  /** Starts a container from what the pod's response and CDI spec say now. */
  function create(pod, { cdi = options.cdi ?? true, others = [], edit = () => {} } = {}) {
    const id = `c${++made}c`;
    const permissionsAt = (path) =>
      pod.nodes.find(({ containerPath }) => containerPath === path)?.permissions ?? "rw";
    const below = (path, from) =>
      host.entry(from).type === "dir"
        ? host.list(from).flatMap((name) => below(`${path}/${name}`, `${from}/${name}`))
        : { ...host.entry(from), path, permissions: permissionsAt(path) };
    const nodes = [
      ...Object.entries(rig.inside(pod, { cdi })).flatMap(([path, from]) => below(path, from)),
      ...others,
    ];
    const info = infoOf(id, nodes, cdi ? rig.env(pod) : pod.env);
    const mounts = pod.claim ? pod.cdi.flatMap((name) => rig.cdi(name).mounts) : [];
    info.runtimeSpec.mounts.push(
      ...mounts.map((m) => ({ source: m.hostPath, destination: m.containerPath })),
    );
    const labels = Object.fromEntries(
      [["pod.uid", pod.podUid], ["pod.name", pod.name], ["pod.namespace", "default"]]
        .concat([["container.name", "main"]]).map((
          [key, value],
        ) => [`io.kubernetes.${key}`, value]),
    );
    const rules = [
      ...DEFAULT_RULES,
      ...nodes.map((n) => ({ ...n, access: accessOf(n.permissions) })),
    ];
    const container = {
      ...{ id, pod, labels, info, rules, firstRules: rules, watchers: new Set(), heard: [] },
      nodes: new Map(nodes.map((node) => [node.path, node])),
      /** The devices that it may open beyond the defaults, through any node that it makes. */
      allowed: () =>
        container.rules.filter((rule) =>
          !DEFAULT_RULES.some((d) => devicesOf(d) === devicesOf(rule))
        )
          .map((rule) => `${devicesOf(rule)} ${lettersOf(rule.access)}`).sort(),
      /** Each node that it can open, with the numbers that it leads to. */
      opens: () =>
        Object.fromEntries(
          [...container.nodes.values()]
            .filter((node) => container.rules.some((rule) => devicesOf(rule) === devicesOf(node)))
            .map((node) => [node.path, devicesOf(node).slice(2)]),
        ),
      end: () => running.delete(id),
    };
    edit(container);
    running.set(id, container);
    return container;
  }

  const dispose = rig[Symbol.asyncDispose];
  return Object.assign(rig, {
    ...{ calls, create, kernel },
    stopRuntime: () => runtime.listener.close(),
    startRuntime: async () => runtime.listener = await serveRuntime(),
    async run(name, wanted, options) {
      const container = create(await rig.admit(name, wanted), options);
      await rig.settle(200);
      return container;
    },
    async rerun({ pod, end }, options) {
      end();
      await rig.restart(pod);
      const container = create(pod, options);
      await rig.settle(200);
      return container;
    },
    [Symbol.asyncDispose]: () => runtime.listener.close().then(dispose),
  });
}
