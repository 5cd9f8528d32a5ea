import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import process from "node:process";
import { before, test } from "node:test";
import { parse } from "yaml";
import { codeBlocks } from "../support/markdown.ts";
import { port } from "../support/fixtures.ts";
import { eventually, ROOT, run } from "../support/process.ts";

const { VM } = process.env;
const CONFIG = `domain: t.io
resources:
  a: { usb: { serial: FTA00001 }, containerPath: { tty: /dev/stick } }
  b: { usb: { port: 1-2 }, containerPath: { tty: /dev/stick } }
  pair: { vfio: { address: 00:05.0 } }
  rest: { vfio: [{ vendor: 1234 }, { vendor: 8086 }, { physfn: 81:00.0 }] }
  mdev: { mdev: { type: mtty-2 } }
`;

async function vm(...words) {
  const { code, stdout, stderr } = await run([`${ROOT}/tests/vm/vm.sh`, VM, ...words]);
  assert.equal(code, 0, `${words.join(" ")}\n${stdout}\n${stderr}`);
  return stdout;
}

async function kubelet(...order) {
  const answer = JSON.parse(
    await vm("exec", `echo '${JSON.stringify(order)}' > /tmp/orders; cat /tmp/answers`),
  );
  if (answer.error) throw new Error(answer.error);
  return answer.value;
}

const nodeplug = (command) =>
  `/host${ROOT}/build/nodeplug ${command} --config /share/config.yaml --plugin-directory /tmp/plugins`;

/** Each group's node, and whether the kernel itself calls the group viable. */
async function verdicts() {
  return new Map(
    (await vm("viable")).split("\n").map((
      line,
    ) => [line.split(" ")[0], line.split(" ")[1] === "viable"]),
  );
}

before(async () => {
  writeFileSync(`${VM}/share/config.yaml`, CONFIG);
  await vm(
    "exec",
    `mkfifo /tmp/orders /tmp/answers; node /share/agent.cjs > /share/agent.log 2>&1 &
    ${nodeplug("serve")} > /share/nodeplug.log 2>&1 &`,
  );
});

test("bytes written through an answer from before a swap reach the right adapter", async () => {
  const paths = {};
  for (const name of ["a", "b"]) {
    await kubelet("waitFor", name, { allocatable: 1 });
    paths[name] = (await kubelet("admit", name)).nodes.find((n) =>
      n.containerPath === "/dev/stick"
    ).path;
  }
  const targets = () => vm("exec", `echo $(readlink ${paths.a}) $(readlink ${paths.b})`);
  assert.equal(await targets(), "/dev/ttyUSB0 /dev/ttyUSB1");

  // The recipe's liveness probe, as a container that was started now would run it.
  const { code } = codeBlocks("yaml").find(({ code }) => code.includes("livenessProbe"));
  const probe = parse(code).spec.containers[0].livenessProbe.exec.command[2].replace(
    "A1B2",
    "FTA00001",
  );
  await vm("exec", `mknod /dev/zigbee c 188 0\n${probe}`);

  await vm("unplug", "serA");
  await vm("unplug", "serB");
  await kubelet("waitFor", "a", { unhealthy: ["serial-FTA00001"] });
  await kubelet("waitFor", "b", { unhealthy: [port(2)] });
  await assert.rejects(kubelet("restart", "a"), /is unhealthy/);
  await vm("exec", "while [ -e /dev/ttyUSB0 -o -e /dev/ttyUSB1 ]; do sleep 0.1; done");
  await vm("plug", "serB", "2");
  await kubelet("waitFor", "b", { allocatable: 1 });
  await vm("plug", "serA", "1");
  await kubelet("waitFor", "a", { allocatable: 1 });
  assert.equal(await targets(), "/dev/ttyUSB1 /dev/ttyUSB0");
  await assert.rejects(vm("exec", probe));

  for (const name of ["a", "b"]) {
    await kubelet("restart", name);
    await vm("exec", `printf for-${name} > ${paths[name]}`);
  }
  const received = () => ["serA", "serB"].map((id) => readFileSync(`${VM}/${id}.out`, "utf8"));
  await eventually(() => assert.deepEqual(received(), ["for-a", "for-b"]));
});

test("rebinding a sibling turns its group Unhealthy and back, as the kernel agrees", async () => {
  const id = "0000:00:06.0";
  const others = ["0000:86:01.0"];
  for (const [driver, viable] of [["vfio-pci", true], ["e1000", false], ["pci-stub", true]]) {
    await vm("exec", `rebind ${driver} 00:06.1`);
    await kubelet("waitFor", "rest", { unhealthy: viable ? others : [id, ...others] });
    assert.equal((await verdicts()).get("/dev/vfio/5"), viable);
  }
});

test("every group's health is the kernel's own verdict", async () => {
  const { resources } = JSON.parse(await vm("exec", nodeplug("explain --json")));
  const groups = resources.slice(2).flatMap(({ devices }) => devices), kernel = await verdicts();
  assert.equal(groups.length, 11);
  for (const { health, container: { nodes: [{ path }] } } of groups) {
    assert.equal(health === "Healthy", kernel.get(path), path);
  }
});
