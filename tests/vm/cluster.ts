// The guest as the one node of a cluster whose control plane is on this machine, with the chart
// installed in it, and with pods in which a test can run programs.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import process from "node:process";
import { parseAllDocuments } from "yaml";
import { ROOT, start } from "../support/process.ts";
import { node, soon, VM } from "./guest.ts";

const { TOOLS_DIR } = process.env;

/** Runs kubectl or helm, and returns its output. */
async function tool(name, args, input = "") {
  const env = { KUBECONFIG: `${VM}/control/kubeconfig`, KUBECACHEDIR: `${VM}/control/cache` };
  const running = start([`${TOOLS_DIR}/conda/bin/${name}`, ...args], { env });
  running.child.stdin.end(input);
  const { code, stdout, stderr } = await running.ended;
  assert.equal(code, 0, `${name} ${args.join(" ")}\n${stderr}`);
  return stdout;
}

export const get = async (...what) =>
  JSON.parse(await tool("kubectl", ["get", "-o", "json", ...what]));

export const apply = (...items) =>
  tool("kubectl", ["apply", "-f", "-"], JSON.stringify({ apiVersion: "v1", kind: "List", items }));

/** Starts the node's systemd on cgroup v2, its udevd, containerd and the kubelet. */
export async function startNode() {
  await node(`boot 2 ${TOOLS_DIR}/udev/usr`);
  await node("udev");
  await node("join");
  await node("kubelet systemd");
  await node("run ctr -n k8s.io images import /share/nodeplug.tar");
}

/** Installs the chart with these values, and waits until its pod is ready. */
export async function installChart(values) {
  // The emulated kubelet would leave next to nothing of the guest's one core to a pod that asks for 10m.
  const resources = { requests: { cpu: "900m" } };
  const rendered = await tool(
    "helm",
    ["template", "nodeplug", `${ROOT}/deploy/chart`, "--no-hooks", "--values", "-"],
    JSON.stringify({ image: { tag: "test" }, resources, ...values }),
  );
  const objects = parseAllDocuments(rendered).map((document) => document.toJS()).filter(Boolean);
  // Under emulation the daemon may take longer to start than the probe allows.
  const daemonSet = objects.find(({ kind }) => kind === "DaemonSet");
  delete daemonSet.spec.template.spec.containers[0].livenessProbe;
  await apply(...objects);
  await soon(async () => assert.equal((await get("daemonset/nodeplug")).status.numberReady, 1));
}

export const daemonLog = () => node("run sh -c 'cat /var/log/pods/*_nodeplug-*/*/*.log'");

/**
 * Makes a pod of uid 1000 with no capability, whose container runs what `inside` sends it through
 * a FIFO. In place of an image of its own it has the node's programs, and nothing of the node's
 * /dev or /run. `spec` has more fields for the pod, and `groups` are its supplemental groups.
 */
export async function createPod(name, { resources, groups = [], ...spec }) {
  const places = Object.entries({
    "/orders": `/tmp/${name}`,
    "/clients": `/host${ROOT}/tests/vm/clients`,
    "/zigbee": `${TOOLS_DIR}/zigbee`,
    "/usr": "/usr",
    "/lib": "/usr/lib",
    "/lib64": "/usr/lib64",
  }).map(([mountPath, path], i) => ({ name: `v${i}`, mountPath, path }));
  const serves = `trap exit TERM
    while :; do sh /orders/in >/orders/answer 2>&1; cat /orders/answer >/orders/out; done`;
  await node(`run sh -c 'mkdir -pm 777 /tmp/${name}; cd /tmp/${name}; mkfifo -m 666 in out'`);
  await apply({
    ...{ apiVersion: "v1", kind: "Pod", metadata: { name } },
    spec: {
      ...{ automountServiceAccountToken: false, terminationGracePeriodSeconds: 1, ...spec },
      securityContext: { runAsUser: 1000, runAsGroup: 1000, supplementalGroups: groups },
      volumes: places.map(({ name, path }) => ({ name, hostPath: { path } })),
      containers: [{
        ...{ name: "main", image: "localhost/busybox:local", command: ["sh", "-c", serves] },
        resources,
        env: [{ name: "PATH", value: "/zigbee/bin:/usr/bin:/bin" }],
        securityContext: {
          allowPrivilegeEscalation: false,
          capabilities: { drop: ["ALL"] },
          seccompProfile: { type: "RuntimeDefault" },
        },
        volumeMounts: places.map(({ name, mountPath }) => ({ name, mountPath })),
      }],
    },
  });
}

/** Waits until a pod's container runs, and is not the one whose ID is `former`. Gives its ID. */
export const running = (name, former) =>
  soon(async () => {
    const { status } = await get("pod", name), [container] = status.containerStatuses ?? [];
    assert.ok(container?.state.running, JSON.stringify(status));
    assert.notEqual(container.containerID, former);
    return container.containerID;
  });

/** Ends the containers of these pods, and waits until the kubelet has started them again. */
export async function restart(...names) {
  const former = await Promise.all(names.map((name) => running(name)));
  for (const name of names) await node(`run sh -c 'echo kill 1 >/tmp/${name}/in'`);
  await Promise.all(names.map((name, i) => running(name, former[i])));
}

/** Runs a script in a pod's container, and gives all that it printed. */
export function inside(name, script) {
  writeFileSync(`${VM}/share/script`, `${script}\n`);
  return node(`run sh -c 'cat /share/script >/tmp/${name}/in; cat /tmp/${name}/out'`);
}
