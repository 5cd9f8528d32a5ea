import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import process from "node:process";
import { test } from "node:test";
import { codeBlocks } from "../support/markdown.ts";
import { temporaryFolder } from "../support/serving.ts";
import { counts, createPod, get, sh, soon } from "./cluster.ts";

const NAMESPACE = ["--namespace", "kube-system"];
const FUSE = "nodeplug.local/fuse";
const daemons = async () =>
  (await get("pods", ...NAMESPACE, "-l", "app.kubernetes.io/name=nodeplug")).items;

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

test("the image serves from the chart under 64Mi, through a rolling update and an edit", async () => {
  using folder = temporaryFolder();
  await sh("bash", "tests/cluster/image.sh", "test=.", `release=${process.env.RELEASE}`);
  const helm = (...flags) =>
    sh(
      "helm",
      "upgrade",
      "--install",
      "nodeplug",
      "deploy/chart",
      ...NAMESPACE,
      "--set",
      "image.tag=test",
      ...flags,
    );
  await helm();
  try {
    await counts(FUSE, 100);
    await using pod = await createPod({ [FUSE]: 1 });
    const { containerID } = await pod.running();
    await pod.exec(": <> /dev/fuse");
    const [old] = await daemons();
    assert.equal(old.spec.containers[0].resources.limits.memory, "64Mi");
    const explained = await sh(
      "kubectl",
      "exec",
      ...NAMESPACE,
      old.metadata.name,
      "--",
      "nodeplug",
      "explain",
    );
    assert.match(explained, new RegExp(`by pod default/${pod.name} `));

    await sh("kubectl", "rollout", "restart", ...NAMESPACE, "daemonset/nodeplug");
    const [next] = await soon(async () => {
      const pods = await daemons();
      assert.ok(pods.length === 1 && pods[0].metadata.name !== old.metadata.name);
      return pods;
    });
    const logs = () => sh("kubectl", "logs", ...NAMESPACE, next.metadata.name);
    await soon(async () => assert.match(await logs(), /Standing by[^]*Registered/));

    const config = "domain: nodeplug.local\nresources:\n  fuse: { path: /dev/fuse, count: 50 }\n" +
      "  full: { path: /dev/full, cdi: true }\n";
    writeFileSync(`${folder.path}/config.yaml`, config);
    await helm("--set-file", `config=${folder.path}/config.yaml`);
    await counts(FUSE, 50);
    await using late = await createPod({ [FUSE]: 1, "nodeplug.local/full": 1 });
    await late.running();
    assert.match(await late.exec("echo $NODEPLUG_NODEPLUG_LOCAL_FULL"), /\/dev\/full/);

    assert.equal((await pod.running()).containerID, containerID);
    const now = (await daemons()).map((
      { metadata, status },
    ) => [metadata.name, status.containerStatuses[0].restartCount]);
    assert.deepEqual(now, [[next.metadata.name, 0]]);
  } finally {
    await sh("helm", "uninstall", "nodeplug", ...NAMESPACE, "--wait");
  }
});

test("pods from the last release's chart restart after a rolling update to this one", async () => {
  using folder = temporaryFolder();
  const config = `${folder.path}/config.yaml`;
  writeFileSync(
    config,
    "domain: t.io\nresources:\n  plain: { path: /dev/full }\n" +
      "  owned: { path: /dev/fuse, cdi: true, owner: 1000 }\n",
  );
  const install = (chart, tag) =>
    sh(
      "helm",
      "upgrade",
      "--install",
      "nodeplug",
      chart,
      ...NAMESPACE,
      "--set",
      `image.tag=${tag}`,
      "--set-file",
      `config=${config}`,
    );
  await install(`${process.env.RELEASE}/deploy/chart`, "release");
  try {
    await counts("t.io/owned", 1);
    await using pod = await createPod({ "t.io/plain": 1, "t.io/owned": 1 });
    const { containerID } = await pod.running();
    await install("deploy/chart", "test");
    await soon(async () => {
      const [only, ...more] = await daemons();
      assert.deepEqual([only.spec.containers[0].image, more], ["localhost/nodeplug:test", []]);
      assert.match(
        await sh("kubectl", "logs", ...NAMESPACE, only.metadata.name),
        /Standing by[^]*Registered[^]*Registered/,
      );
    });
    assert.equal((await pod.running()).containerID, containerID);
    await pod.restart();
    assert.equal(await pod.exec(": <> /dev/fuse; stat -c %u /dev/fuse"), "1000");
    await using second = await createPod({ "t.io/plain": 1 });
    await second.pending();
  } finally {
    await sh("helm", "uninstall", "nodeplug", ...NAMESPACE, "--wait");
  }
});
