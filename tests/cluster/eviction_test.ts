// Events and evictions, and what the chart's token may and may not do.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import process from "node:process";
import { after, before, test } from "node:test";
import { RUNTIMES, start } from "../support/process.ts";
import { install, NAMESPACE, serveApiToPods, theDaemon } from "./chart.ts";
import { claimPod, published, stickHost } from "./claims.ts";
import { counts, create, createPod, get, sh, soon } from "./cluster.ts";

const DELAY_S = 8;
const config = `domain: t.io
resources:
  plain: { usb: { serial: A }, evictAfter: ${DELAY_S}s }
  claimed: { usb: { serial: B }, evictAfter: ${DELAY_S}s, dra: true }
`;

const host = stickHost();
let release, stopApi;
before(async () => {
  stopApi = await serveApiToPods();
  host.plug("A", 0);
  host.plug("B", 1);
  release = await install({ config, events: true }, { sys: host.sys });
});
after(async () => {
  await release?.[Symbol.asyncDispose]();
  stopApi();
  host.close();
});

const eventsOn = async ({ name }) =>
  (await get("events", "--field-selector", `involvedObject.name=${name},source=nodeplug`)).items
    .sort((a, b) => a.metadata.resourceVersion - b.metadata.resourceVersion);
const reasonsOn = async (pod) => (await eventsOn(pod)).map(({ reason }) => reason);

/** Unplugs both sticks, and checks what becomes of the pods that hold them. */
async function assertEvicted(pods) {
  const unpluggedAt = Date.now();
  for (const serial of ["A", "B"]) host.unplug(serial);
  for (const pod of pods) {
    await soon(async () =>
      assert.match(await sh("kubectl", "describe", "pod", pod.name), /DeviceAway.*is unplugged/)
    );
  }
  for (const pod of pods) {
    await soon(() => assert.rejects(pod.status(), /not found/));
    const { reason, lastTimestamp } = (await eventsOn(pod)).at(-1);
    // An Event's time is rounded down to a second.
    const seconds = (Date.parse(lastTimestamp) - unpluggedAt) / 1000;
    assert.deepEqual([reason, seconds > DELAY_S - 1], ["DeviceEviction", true]);
  }
  host.plug("A", 0);
  host.plug("B", 1);
}

async function startBoth() {
  await counts("t.io/plain", 1);
  await published("claimed", 1);
  const pods = [await createPod({ "t.io/plain": 1 }), await claimPod("claimed.t.io")];
  for (const pod of pods) await pod.running();
  return pods;
}

test("a quick replug removes no pod, and a long one gives an Event and then an eviction", async () => {
  const pods = await startBoth();
  for (const [tty, serial] of ["A", "B"].entries()) {
    host.unplug(serial);
    host.plug(serial, tty);
  }
  for (const pod of pods) {
    await soon(async () => assert.deepEqual(await reasonsOn(pod), ["DeviceStale"]));
  }
  // An eviction that the quick replug had set off would now come too early.
  await assertEvicted(pods);
  assert.match(
    await (await theDaemon()).fetch("/metrics"),
    /evictions_total{resource="t.io\/plain"} 1/,
  );
});

test("the token cannot write another node's slices, or remove another node's pod", async () => {
  const { name } = await theDaemon();
  const bound = ["--bound-object-kind=Pod", `--bound-object-name=${name}`];
  const token = [
    "--token",
    await sh("kubectl", "create", "token", "nodeplug", ...NAMESPACE, ...bound),
  ];
  const unbound = ["--token", await sh("kubectl", "create", "token", "nodeplug", ...NAMESPACE)];
  const slice = (nodeName, driver = "nodeplug.local") => ({
    ...{ apiVersion: "resource.k8s.io/v1", kind: "ResourceSlice", metadata: { name: "made" } },
    spec: {
      driver,
      nodeName,
      allNodes: !nodeName || undefined,
      pool: { name: `${nodeName}/p`, generation: 1, resourceSliceCount: 1 },
    },
  });
  const refused = /only what is on the node/, dry = ["--dry-run=server", "--validate=false"];
  await create(slice("test-node"), ...token, ...dry);
  for (const node of ["other", undefined]) {
    await assert.rejects(create(slice(node), ...token, ...dry), refused);
  }
  await assert.rejects(create(slice("test-node"), ...unbound, ...dry), refused);
  await assert.rejects(create(slice("test-node", "gpu.io"), ...token, ...dry), /its own driver/);

  await create(slice("other"));
  writeFileSync(`${host.root}/slice.json`, JSON.stringify(slice("test-node")));
  const raw = ["--raw", "/apis/resource.k8s.io/v1/resourceslices/made", ...token];
  await assert.rejects(sh("kubectl", "delete", ...raw), refused);
  await assert.rejects(
    sh("kubectl", "replace", "-f", `${host.root}/slice.json`, ...raw),
    /immutable|only what is on/,
  );
  await sh("kubectl", "delete", "resourceslice", "made");

  const away = await createPod({}, { nodeName: "other" });
  await assert.rejects(
    sh("kubectl", "delete", "pod", away.name, "--wait=false", ...token),
    refused,
  );
  await sh("kubectl", "delete", "pod", away.name, "--force", "--ignore-not-found");
});

test("the token can remove the slices of a driver that has been renamed, and no other's", async () => {
  const bound = ["--bound-object-kind=Pod", `--bound-object-name=${(await theDaemon()).name}`];
  const token = await sh("kubectl", "create", "token", "nodeplug", ...NAMESPACE, ...bound);
  const { metadata: { annotations }, spec } = (await published("claimed", 1))[0];
  const remove = async (metadata) => {
    const type = { apiVersion: "resource.k8s.io/v1", kind: "ResourceSlice" };
    await create({ ...type, metadata, spec: { ...spec, driver: "old.io" } });
    const path = `/apis/resource.k8s.io/v1/resourceslices/${metadata.name}`;
    await sh("kubectl", "delete", "--raw", path, "--token", token)
      .finally(() => sh("kubectl", "delete", "resourceslice", metadata.name, "--ignore-not-found"));
  };
  await assert.rejects(remove({ name: "foreign" }), /its own driver/);
  await remove({ name: "ours", annotations });
});

test("a missing right is named in explain and the metrics", async () => {
  const patch = JSON.stringify([{ op: "replace", path: "/rules/2/verbs", value: ["get"] }]);
  await sh("kubectl", "patch", "clusterrole", "nodeplug.kube-system", "--type=json", "-p", patch);
  const old = await theDaemon();
  await sh("kubectl", "delete", "pod", ...NAMESPACE, old.name);
  const daemon = await theDaemon(old);
  await soon(async () =>
    assert.match(
      await daemon.fetch("/metrics"),
      /nodeplug_api_problem{cause="forbidden",right="delete pods"} 1/,
    )
  );
  assert.match(await daemon.explain(), /cannot use the API server Cause It may not delete pods/);
});

test("on the host, the kubelet's own certificate is enough for all of it", async () => {
  const { spec } = await get("deviceclass", "claimed.t.io");
  await release[Symbol.asyncDispose]();
  release = undefined;
  await create({
    apiVersion: "resource.k8s.io/v1",
    kind: "DeviceClass",
    metadata: { name: "claimed.t.io" },
    spec,
  });
  const { root } = host, authority = `${process.env.STATE}/tls`;
  execFileSync("openssl", [
    ..."req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1".split(" "),
    ...["-subj", "/O=system:nodes/CN=system:node:test-node", "-keyout", `${root}/node.key`],
    ...["-CA", `${authority}.crt`, "-CAkey", `${authority}.key`, "-out", `${root}/node.crt`],
  ], { stdio: "ignore" });
  writeFileSync(`${root}/config.yaml`, config);
  writeFileSync(
    `${root}/kubeconfig`,
    `
clusters: [{ name: c, cluster: { server: "https://127.0.0.1:6443", certificate-authority: ${authority}.crt } }]
users: [{ name: u, user: { client-certificate: node.crt, client-key: node.key } }]
contexts: [{ name: x, context: { cluster: c, user: u } }]
current-context: x`,
  );
  execFileSync("mount", ["-m", "--bind", "/dev", `${root}/dev`]);
  try {
    const flags = [
      "--config",
      `${root}/config.yaml`,
      "--kubeconfig",
      `${root}/kubeconfig`,
      "--host-root",
      root,
    ];
    await using daemon = start([...RUNTIMES.deno, "serve", "--events", ...flags]);
    await daemon.logged(/Registered the driver/);
    await assertEvicted(await startBoth());
    assert.doesNotMatch(daemon.lines.join("\n"), /Cannot/);
  } finally {
    execFileSync("umount", ["--lazy", `${root}/dev`]);
    await sh("kubectl", "delete", "deviceclass", "claimed.t.io");
  }
});
