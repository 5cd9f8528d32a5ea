// Claims that are out of the ordinary, and what Helm does around them. The tests share one release.
import assert from "node:assert/strict";
import process from "node:process";
import { after, before, test } from "node:test";
import { install, NAMESPACE, readyDaemon, serveApiToPods, theDaemon } from "./chart.ts";
import { claimPod, published, stickHost } from "./claims.ts";
import { create, get, processesOf, sh, soon } from "./cluster.ts";

const config = `domain: t.io
resources:
  stick: { usb: { serial: A }, nodes: [tty], evictAfter: 1s, dra: true }
  fuse: { path: /dev/fuse, count: 2, dra: true }
`;
const ADMIN_LABEL = "resource.kubernetes.io/admin-access";

const host = stickHost();
const rolledOut = () => sh("kubectl", "rollout", "status", ...NAMESPACE, "daemonset/nodeplug");
const eventsText = () => sh("kubectl", "get", "events");
let release, stopApi;

before(async () => {
  stopApi = await serveApiToPods();
  host.plug("A", 0);
  await sh("kubectl", "label", "namespace", "default", `${ADMIN_LABEL}=true`);
  // Revision 1 has no dra. Revision 2 has the classes of release 0.2.0's chart, which revision 3 takes over.
  release = await install({}, { sys: host.sys });
  await install({ config }, { sys: host.sys, chart: `${process.env.RELEASE_0_2}/deploy/chart` });
  await install({ config, events: true }, { sys: host.sys });
  await rolledOut();
  await published("stick", 1);
});
after(async () => {
  await sh("kubectl", "label", "namespace", "default", `${ADMIN_LABEL}-`);
  await release?.[Symbol.asyncDispose]();
  stopApi();
  host.close();
});

test("a release for a pool with no node installs beside another that has the same resources", async () => {
  const owners = async () =>
    (await get("deviceclasses")).items.map(({ metadata: { name, annotations } }) =>
      `${name} ${annotations["meta.helm.sh/release-name"]}`
    );
  const values = [
    ...["--set", "image.tag=test,nodeSelector.pool=empty,priorityClassName="],
    ...["--set-literal", `config=driver: pool.io\n${config}  own: { path: /dev/full, dra: true }`],
  ];
  await sh("helm", "install", "pool", "deploy/chart", ...NAMESPACE, ...values, "--timeout=90s");
  // Helm 3 cannot roll back over a class that was kept, unless the release still has it.
  const without = [
    "--set",
    "validate=false,nodeSelector.pool=empty",
    "--set-literal",
    "config=resources: {}",
  ];
  await sh("helm", "upgrade", "pool", "deploy/chart", ...NAMESPACE, ...without);
  const manifest = await sh("helm", "get", "manifest", "pool", ...NAMESPACE);
  assert.deepEqual(manifest.match(/\w+\.t\.io/g), ["own.t.io"]);
  await sh("helm", "uninstall", "pool", ...NAMESPACE);
  assert.deepEqual(await owners(), ["fuse.t.io nodeplug", "own.t.io pool", "stick.t.io nodeplug"]);
  await sh("kubectl", "delete", "deviceclass", "own.t.io");
});

test("a monitor with adminAccess runs beside both users of a shared device", async () => {
  const pods = [await claimPod("fuse.t.io", { adminAccess: true, allocationMode: "All" })];
  try {
    await pods[0].running();
    pods.push(await claimPod("fuse.t.io"), await claimPod("fuse.t.io"));
    for (const pod of pods) {
      await pod.running();
      await pod.exec(": <> /dev/fuse");
    }
    await pods[0].delete();
    await pods[1].restart();
    await pods[1].exec(": <> /dev/fuse");
  } finally {
    await Promise.all(pods.map((pod) => pod.delete()));
  }
});

test("a Deployment that names a claim loses one pod to evictAfter, and is told to use a template", async () => {
  await create(`
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: { name: named }
spec: { devices: { requests: [{ name: dev, exactly: { deviceClassName: stick.t.io } }] } }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: named }
spec:
  selector: { matchLabels: { app: named } }
  template:
    metadata: { labels: { app: named } }
    spec:
      # sleep ignores SIGTERM, so the replacement joins the claim in time however busy the machine is.
      terminationGracePeriodSeconds: 300
      resourceClaims: [{ name: mine, resourceClaimName: named }]
      containers:
        - { name: main, image: localhost/busybox:local, command: [sleep, "3600"], resources: { claims: [{ name: mine }] } }
`);
  const available = () => sh("kubectl", "rollout", "status", "deployment/named", "--timeout=60s");
  try {
    await available();
    host.unplug("A");
    const fix = /ResourceClaim default\/named.*Use a ResourceClaimTemplate/;
    await soon(async () => assert.match(await eventsText(), fix));
    const daemon = await theDaemon();
    assert.match(await daemon.logs(), fix);
    assert.match(await daemon.explain(), fix);
    host.plug("A", 1);
    await available();
    assert.match(await daemon.fetch("/metrics"), /evictions_total{resource="t.io\/stick"} 1$/m);
  } finally {
    await sh("kubectl", "delete", "deployment/named");
    await soon(async () => {
      const { items } = await get("pods", "-l", "app=named");
      for (const { state, containerID } of items.flatMap((pod) => pod.status.containerStatuses)) {
        if (state.running) process.kill(processesOf(containerID)[0], "SIGKILL");
      }
      assert.equal(items.length, 0);
    });
    await sh("kubectl", "delete", "resourceclaim/named");
  }
});

test("after helm rollback to no dra, a claim's pod restarts and ends, and so does a refused one", async () => {
  const holder = await claimPod("stick.t.io");
  const refused = await claimPod("stick.t.io", { adminAccess: true });
  await holder.running();
  await soon(async () => assert.match(await eventsText(), /adminAccess is refused/));
  await readyDaemon();
  await sh("helm", "rollback", "nodeplug", "1", ...NAMESPACE);
  await rolledOut();
  const daemon = await theDaemon();
  assert.equal(daemon.spec.automountServiceAccountToken, false);
  await soon(async () =>
    assert.match(await daemon.fetch("/metrics"), /^nodeplug_registered{resource="t.io\/stick"} 1/m)
  );
  await holder.restart();
  assert.equal(await daemon.fetch("/readyz"), "ok\n");
  await sh("kubectl", "delete", "pod", holder.name, refused.name, "--timeout=60s");
});
