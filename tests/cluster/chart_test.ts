import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import process from "node:process";
import { test } from "node:test";
import { codeBlocks } from "../support/markdown.ts";
import { temporaryFolder } from "../support/serving.ts";
import { install, readyDaemon, rollOut, theDaemon } from "./chart.ts";
import { counts, createPod, sh, soon } from "./cluster.ts";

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
  const pods = codeBlocks("yaml").filter(({ code }) => code.includes("kind: Pod"));
  assert.ok(pods.length > 5);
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
  assert.match(await old.run("explain"), new RegExp(`by pod default/${pod.name} `));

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
