// The chart as a tool applies it that only renders it, and so cannot read the cluster's ConfigMap.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { temporaryFolder } from "../support/serving.ts";
import { daemons, NAMESPACE, needImage, serveApiToPods, theDaemon } from "./chart.ts";
import { get, IS_CRI_O, LACKS_A_CAPABILITY, sh, soon } from "./cluster.ts";

const CONFIG = `driver: git.example
resources:
  git.example/full: [{ path: /dev/null, dra: true, onNodes: "!test-*" }, { path: /dev/full, dra: true }]`;

test("helm template and kubectl apply serve a ConfigMap with dra, and say what the values lack", async (t) => {
  using folder = temporaryFolder();
  const manifest = `${folder.path}/all.yaml`;
  const values = {
    image: { tag: "test" },
    existingConfigMap: "from-git",
    needs: { driver: "git.example", deviceClasses: ["git.example/full"] },
    ...IS_CRI_O && LACKS_A_CAPABILITY && { priorityClassName: "" },
  };
  writeFileSync(`${folder.path}/values.json`, JSON.stringify(values));
  const chart = ["nodeplug", "deploy/chart", ...NAMESPACE, "-f", `${folder.path}/values.json`];
  writeFileSync(manifest, await sh("helm", "template", ...chart));
  await needImage();
  t.after(await serveApiToPods());

  // The values do not ask for udev's mount.
  const config =
    `--from-literal=config.yaml=${CONFIG}\n  git.example/zero: { path: /dev/zero, udev: true }`;
  await sh("kubectl", "create", "configmap", "from-git", ...NAMESPACE, config);
  try {
    await sh("kubectl", "apply", "-f", manifest);
    const lack = /Add this to its values.*needs: \{ udev: true \}/;
    await soon(async () => {
      assert.equal((await get("job", "nodeplug-validate", ...NAMESPACE)).status.failed, 1);
      assert.match(await sh("kubectl", "logs", "job/nodeplug-validate", ...NAMESPACE), lack);
    });
    assert.match(await (await theDaemon()).logs(), lack);
    await soon(async () => {
      const { items } = await get("resourceslices", "--field-selector=spec.driver=git.example");
      assert.match(JSON.stringify(items), /\/dev\/full/);
    });
    const { spec } = await get("deviceclass", "full.git.example");
    assert.match(spec.selectors[0].cel.expression, /"git.example\/full"/);
  } finally {
    await sh("kubectl", "delete", "--ignore-not-found", "-f", manifest);
    await sh("kubectl", "delete", "configmap", "from-git", ...NAMESPACE);
    await soon(async () => assert.deepEqual(await daemons(), []));
    await sh("kubectl", "delete", "resourceslices", "--field-selector=spec.driver=git.example");
  }
});

test("helm names an API that this cluster lacks", async () => {
  const words = ["nodeplug", "deploy/chart", ...NAMESPACE, "--dry-run=server"];
  await assert.rejects(
    sh("helm", "install", ...words, "--set", "podMonitor.enabled=true,needs.dra=true"),
    /\): This cluster has no PodMonitor in monitoring.coreos.com\/v1/,
  );
});
