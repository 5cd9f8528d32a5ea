// How the tests reach the guest, its kubelet and its kernel.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import process from "node:process";
import { eventually, ROOT, run } from "../support/process.ts";

export const { VM } = process.env;

/** Runs an action of vm.sh, and returns its output. */
export async function vm(...words) {
  const { code, stdout, stderr } = await run([`${ROOT}/tests/vm/vm.sh`, VM, ...words]);
  assert.equal(code, 0, `${words.join(" ")}\n${stdout}\n${stderr}`);
  return stdout;
}

/** Runs an action of node.sh in the guest. */
export const node = (words) => vm("exec", `sh /host${ROOT}/tests/vm/node.sh ${words}`);

export const soon = (work) => eventually(work, { tries: 300, everyMs: 1000 });

/** Gives the node's kubelet a static pod. */
export async function addPod(name, spec) {
  const manifest = { apiVersion: "v1", kind: "Pod", metadata: { name }, spec };
  writeFileSync(`${VM}/share/pod.json`, JSON.stringify(manifest));
  await node(`run sh -c 'cp /share/pod.json /tmp/; mv /tmp/pod.json /etc/pods/${name}.json'`);
}

export const qmp = (command, args) => vm("qmp", command, JSON.stringify(args));

/** Gives an order to the kubelet in the guest. See agent.ts. */
export async function kubelet(...order) {
  const answer = JSON.parse(
    await vm("exec", `echo '${JSON.stringify(order)}' > /tmp/orders; cat /tmp/answers`),
  );
  if (answer.error) throw new Error(answer.error);
  return answer.value;
}

export const nodeplug = (command) =>
  `/host${ROOT}/build/nodeplug ${command} --config /share/config.yaml --plugin-directory /tmp/plugins`;

/** All that the guest has written to a serial adapter. */
export const sent = (id) => readFileSync(`${VM}/${id}.out`, "utf8");

/** The host path from which a runtime makes a path in the pod's container. */
export const pathTo = (pod, inside) =>
  pod.nodes.find(({ containerPath }) => containerPath === inside).path;

/** The nodes that a runtime would make for the pod now, such as "char 226:0", sorted. */
export async function nodesOf(pod) {
  const paths = pod.nodes.map(({ path }) => path).join(" ");
  const lines = (await vm("exec", `stat -L -c '%t %T %F' ${paths}`)).split("\n");
  return lines.map((line) => {
    const [major, minor, type] = line.split(" ");
    return `${type.replace("character", "char")} ${parseInt(major, 16)}:${parseInt(minor, 16)}`;
  }).sort();
}

/**
 * The nodes below the kernel's device of this name, in the same form. They come from the kernel's
 * index of all nodes, whereas the daemon walks down from the device.
 */
export async function kernelNodes(name) {
  const index = await vm("exec", "cd /sys/dev; ls -ld */*");
  return [...index.matchAll(/ (char|block)\/(\S+) -> (\S+)/g)]
    .filter(([, , , target]) => target.includes(`/${name}/`))
    .map(([, type, numbers]) => `${type} ${numbers}`).sort();
}
