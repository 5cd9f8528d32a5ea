// Installs the chart, with an image that is built from this checkout.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import process from "node:process";
import { temporaryFolder } from "../support/serving.ts";
import { get, sh, soon } from "./cluster.ts";

export const NAMESPACE = ["--namespace", "kube-system"];

export const daemons = async () =>
  (await get("pods", ...NAMESPACE, "-l", "app.kubernetes.io/name=nodeplug")).items;

/** Builds the image with the tag "test", or "release" for the last release, unless the node has it. */
export async function needImage(tag = "test") {
  if ((await sh("ctr", "-n", "k8s.io", "images", "list", "-q")).includes(`nodeplug:${tag}`)) return;
  await sh(
    "bash",
    "tests/cluster/image.sh",
    `${tag}=${tag === "test" ? "." : process.env.RELEASE}`,
  );
}

/** Installs or upgrades the release with some values. It is uninstalled at the end of the block. */
export async function install(values, { chart = "deploy/chart", tag = "test" } = {}) {
  using folder = temporaryFolder();
  await needImage(tag);
  writeFileSync(`${folder.path}/values.json`, JSON.stringify({ image: { tag }, ...values }));
  const flags = [...NAMESPACE, "--values", `${folder.path}/values.json`];
  await sh("helm", "upgrade", "--install", "nodeplug", chart, ...flags);
  return {
    [Symbol.asyncDispose]: () => sh("helm", "uninstall", "nodeplug", ...NAMESPACE, "--wait"),
  };
}

/** Waits until the node has one daemon, which runs and is not `old`. */
export const theDaemon = (old) =>
  soon(async () => {
    const [only, ...more] = await daemons(), { name } = only.metadata;
    assert.deepEqual([more, only.status.phase, name === old?.name], [[], "Running", false]);
    return {
      ...{ name, spec: only.spec, status: only.status },
      logs: () => sh("kubectl", "logs", ...NAMESPACE, name),
      run: (...words) => sh("kubectl", "exec", ...NAMESPACE, name, "--", "nodeplug", ...words),
      metrics: async () => await (await fetch(`http://${only.status.podIP}:8080/metrics`)).text(),
    };
  });
