// Installs the chart, with an image that is built from this checkout.
import assert from "node:assert/strict";
import { once } from "node:events";
import { cpSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import process from "node:process";
import { unwrapped } from "../support/explanations.ts";
import { temporaryFolder } from "../support/serving.ts";
import { get, IS_CRI_O, LACKS_A_CAPABILITY, sh, soon } from "./cluster.ts";

export const NAMESPACE = ["--namespace", "kube-system"];

export const daemons = async () =>
  (await get("pods", ...NAMESPACE, "-l", "app.kubernetes.io/name=nodeplug")).items;

/** Builds the image with the tag "test", or "release" for the last release, unless the node has it. */
export async function needImage(tag = "test") {
  if (existsSync(`${process.env.STATE}/img/${tag}.tar`)) return;
  await sh(
    "bash",
    "tests/cluster/image.sh",
    `${tag}=${tag === "test" ? "." : process.env.RELEASE}`,
  );
}

/**
 * Installs or upgrades the release with some values. It is uninstalled at the end of the block.
 *
 * @param options.sys A made-up /sys to mount in place of the node's. It is all that differs from the chart.
 * @param options.validate Whether to wait for the chart's Job, which takes some seconds.
 */
export async function install(
  values,
  { chart = "deploy/chart", tag = "test", sys, validate = false } = {},
) {
  using folder = temporaryFolder();
  await needImage(tag);
  writeFileSync(
    `${folder.path}/values.json`,
    JSON.stringify({
      image: { tag },
      ...tag === "test" && { validate },
      // A critical pod gets a lower OOM score, which CRI-O cannot give it without CAP_SYS_RESOURCE.
      ...IS_CRI_O && LACKS_A_CAPABILITY && { priorityClassName: "" },
      ...values,
      ...values.follow &&
        { hostPaths: { runtimeSocket: process.env.NODEPLUG_RUNTIME_SOCKET, ...values.hostPaths } },
    }),
  );
  if (sys) {
    cpSync(chart, chart = `${folder.path}/chart`, { recursive: true });
    const template = `${chart}/templates/daemonset.yaml`;
    writeFileSync(template, readFileSync(template, "utf8").replace("path: /sys,", `path: ${sys},`));
  }
  const flags = [...NAMESPACE, "--values", `${folder.path}/values.json`];
  await sh("helm", "upgrade", "--install", "nodeplug", chart, ...flags);
  return {
    async [Symbol.asyncDispose]() {
      await sh("helm", "uninstall", "nodeplug", ...NAMESPACE, "--wait");
      // Helm waits for the DaemonSet to go, but not for its pod, which may still write its files.
      await soon(async () => assert.deepEqual(await daemons(), []));
    },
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
      /** All that `explain` says, on one line. */
      explain: async () =>
        unwrapped(
          await sh("kubectl", "exec", ...NAMESPACE, name, "--", "nodeplug", "explain", "--verbose"),
        ),
      fetch: async (path) => await (await fetch(`http://${only.status.podIP}:8080${path}`)).text(),
    };
  });

/**
 * Waits until the daemon counts as available. A test of a rolling update must, since a DaemonSet
 * deletes an unready pod without waiting for its successor.
 */
export async function readyDaemon() {
  await soon(async () => {
    const { status } = await get("daemonset", ...NAMESPACE, "nodeplug");
    assert.equal(status.numberAvailable, 1);
  });
  return await theDaemon();
}

/** Replaces the daemon in a rolling update, and gives the new one. */
export async function rollOut() {
  const old = await readyDaemon();
  await sh("kubectl", "rollout", "restart", ...NAMESPACE, "daemonset/nodeplug");
  return await theDaemon(old);
}

/** Gives pods the API server at its Service's address, which is on this cluster's loopback device. */
export async function serveApiToPods() {
  const sockets = new Set();
  const server = createServer((near) => {
    const far = connect(6443, "127.0.0.1");
    for (const [from, to] of [[near, far], [far, near]]) {
      sockets.add(from.setNoDelay().on("error", () => {}).on("close", () => to.destroy()));
      from.pipe(to);
    }
  });
  await once(server.listen(443, "10.96.0.1"), "listening");
  return () => (server.close(), sockets.forEach((socket) => socket.destroy()));
}
