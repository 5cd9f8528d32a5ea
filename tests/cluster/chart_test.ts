import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import process from "node:process";
import { test } from "node:test";
import { codeBlocks } from "../support/markdown.ts";
import { flood, RUDE_CLIENTS } from "../support/rude_clients.ts";
import { temporaryFolder } from "../support/serving.ts";
import { install, NAMESPACE, readyDaemon, rollOut, theDaemon } from "./chart.ts";
import { cgroupOf, counts, createPod, get, sh, soon } from "./cluster.ts";

const FUSE = "nodeplug.local/fuse";

test("the plain manifest is current and valid, and the values have a schema", async () => {
  assert.equal(
    await sh("bash", "scripts/manifest.sh"),
    readFileSync("deploy/nodeplug.yaml", "utf8").replace(/\n$/, ""),
  );
  await sh(
    "kubectl",
    "apply",
    "--dry-run=server",
    "--validate=strict",
    "-f",
    "deploy/nodeplug.yaml",
  );
  await assert.rejects(
    sh("helm", "template", "deploy/chart", "--set", "imgae.tag=1"),
    /schema[^]*imgae/,
  );
});

test("the API server accepts every pod in the docs", async () => {
  using folder = temporaryFolder();
  const pods = codeBlocks("yaml").filter(({ code }) => /^kind: (Pod|Deployment)$/m.test(code));
  assert.ok(pods.length > 3);
  writeFileSync(`${folder.path}/pods.yaml`, pods.map(({ code }) => code).join("---\n"));
  await sh(
    "kubectl",
    "create",
    "--dry-run=server",
    "--validate=strict",
    "-f",
    `${folder.path}/pods.yaml`,
  );
});

test("the image serves from the chart under 128Mi, through a rolling update and an edit", async () => {
  await using _ = await install({});
  await counts(FUSE, 100);
  await using pod = await createPod({ [FUSE]: 1 });
  const { containerID } = await pod.running();
  await pod.exec(": <> /dev/fuse");
  const old = await theDaemon();
  assert.equal(old.spec.containers[0].resources.limits.memory, "128Mi");
  assert.match(await old.explain(), new RegExp(`by pod default/${pod.name} `));

  const next = await rollOut();
  await soon(async () => assert.match(await next.logs(), /Standing by[^]*Registered/));

  const config = "domain: nodeplug.local\nresources:\n  fuse: { path: /dev/fuse, count: 50 }\n" +
    "  full: { path: /dev/full, cdi: true }\n";
  await install({ config });
  await counts(FUSE, 50);
  await using late = await createPod({ [FUSE]: 1, "nodeplug.local/full": 1 });
  await late.running();
  assert.match(await late.exec("echo $NODEPLUG_NODEPLUG_LOCAL_FULL"), /\/dev\/full/);

  assert.equal((await pod.running()).containerID, containerID);
  const { name, status } = await theDaemon();
  assert.deepEqual([name, status.containerStatuses[0].restartCount], [next.name, 0]);
});

test("udev's mount works on a node with no udev, and outlasts the key", async () => {
  const configWith = (keys) => `resources: { ${FUSE}: { path: /dev/fuse, ${keys} } }`;
  await using _ = await install({ config: configWith("udev: true") });
  await counts(FUSE, 1);
  assert.match(await (await theDaemon()).explain(), /no \/run\/udev\/data/);
  await install({ config: configWith("udev: false") });
  const { spec } = await get("daemonset", ...NAMESPACE, "nodeplug");
  assert.ok(spec.template.spec.volumes.some(({ hostPath }) => hostPath?.path === "/run/udev"));
});

test("pipelined, slow and oversized requests to the probe port leave the daemon serving", async (t) => {
  // So many resources make each answer of /metrics about 200 kB.
  const resources = Array.from({ length: 200 }, (_, i) => `  r${i}: { path: /dev/absent${i} }\n`);
  const config = `domain: t.io\nresources:\n  served: { path: /dev/fuse }\n${resources.join("")}`;
  await using _ = await install({ config });
  await counts("t.io/served", 1);
  const daemon = await theDaemon();
  for (const [kind, client] of Object.entries(RUDE_CLIENTS)) {
    using _ = await flood(daemon.status.podIP, 8080, client, 200);
    assert.equal(await daemon.fetch("/healthz"), "ok\n", kind);
    assert.match(await daemon.fetch("/metrics"), /\nnodejs_heap_size_used_bytes \d+\n$/, kind);
  }
  // A second Node in the same cgroup.
  assert.match(await daemon.explain(), /t.io\/served/);
  await using pod = await createPod({ "t.io/served": 1 });
  await pod.running();
  const [{ containerID, restartCount }] = (await theDaemon()).status.containerStatuses;
  const memory = (file) => +readFileSync(`${cgroupOf(containerID, "memory")}/${file}`, "utf8");
  assert.deepEqual([restartCount, memory("memory.limit_in_bytes")], [0, 128 * 2 ** 20]);
  t.diagnostic(
    `The cgroup peaked at ${Math.round(memory("memory.max_usage_in_bytes") / 2 ** 20)} MiB`,
  );
});

test("pods from the last release's chart restart after a rolling update to this one", async () => {
  const config = "domain: t.io\nresources:\n  plain: { path: /dev/full }\n" +
    "  owned: { path: /dev/fuse, cdi: true, owner: 1000 }\n";
  const chart = `${process.env.RELEASE}/deploy/chart`;
  await using _ = await install({ config }, { chart, tag: "release" });
  await counts("t.io/owned", 1);
  await using pod = await createPod({ "t.io/plain": 1, "t.io/owned": 1 });
  const { containerID } = await pod.running(), old = await readyDaemon();
  await install({ config }, { validate: true });
  const next = await theDaemon(old);
  assert.equal(next.spec.containers[0].image, "localhost/nodeplug:test");
  await soon(async () =>
    assert.match(await next.logs(), /Standing by[^]*Registered[^]*Registered/)
  );
  assert.equal((await pod.running()).containerID, containerID);
  await pod.restart();
  assert.equal(await pod.exec(": <> /dev/fuse; stat -c %u /dev/fuse"), "1000");
  await using second = await createPod({ "t.io/plain": 1 });
  await second.pending();
});
