// What only a real API server can show of nodeplug's client, and of the chart's policy and FlowSchema.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import process from "node:process";
import { after, before, test } from "node:test";
import { createApiServer } from "../../src/adapters/node/api_server.ts";
import { systemClock } from "../../src/core/clock.ts";
import { silentLogger } from "../../src/core/logger.ts";
import { mainPool } from "../../src/frontends/dra/names.ts";
import { ApiClient } from "../../src/kube/api_client.ts";
import { isGone } from "../../src/kube/api_node_authorizer.ts";
import { getClaim, RESOURCE_API } from "../../src/kube/resource_claims.ts";
import { run } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";
import { NAMESPACE } from "./chart.ts";
import { published, slicesOf } from "./claims.ts";
import { create, get, onNode, sh, soon } from "./cluster.ts";

const folder = temporaryFolder(), CHART = `${folder.path}/chart.yaml`;
const AUTHORITY = `${process.env.STATE}/tls`, LONG_NAME = `${"n".repeat(50)}.`.repeat(4) + "n";
const DRY = ["--dry-run=server", "--validate=false"];
const NEVER = new AbortController().signal;

function kubeconfig(name, user) {
  const cluster = { server: "https://127.0.0.1:6443", "certificate-authority": `${AUTHORITY}.crt` };
  const file = {
    clusters: [{ name: "c", cluster }],
    users: [{ name: "u", user }],
    contexts: [{ name: "x", context: { cluster: "c", user: "u" } }],
  };
  writeFileSync(`${folder.path}/${name}`, JSON.stringify(file));
  return `${folder.path}/${name}`;
}

/** A token of the chart's service account, which is bound to a node as a pod's is. */
function tokenOf(node) {
  const bound = ["--bound-object-kind=Node", `--bound-object-name=${node}`];
  return sh("kubectl", "create", "token", "nodeplug", ...NAMESPACE, ...bound);
}

/** A client with the certificate of a kubelet, or of one that is not in the group that has its rights. */
async function asKubelet(node, group = "system:nodes") {
  const key = `${folder.path}/${group}.key`, certificate = `${folder.path}/${group}.crt`;
  await sh(
    ..."openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1".split(" "),
    ...["-subj", `/O=${group}/CN=system:node:${node}`, "-keyout", key, "-out", certificate],
    ...["-CA", `${AUTHORITY}.crt`, "-CAkey", `${AUTHORITY}.key`],
  );
  const path = kubeconfig(group, { "client-certificate": certificate, "client-key": key });
  const server = createApiServer({ kubeconfig: path, env: {} });
  const api = new ApiClient({ server, clock: systemClock, logger: silentLogger });
  return Object.assign(api, { [Symbol.dispose]: () => api.close() });
}

before(async () => {
  const templates = ["serviceaccount", "rbac", "policy", "flowschema"];
  writeFileSync(`${folder.path}/config`, "resources: { t.io/a: { path: /dev/a, dra: true } }");
  const manifests = await sh(
    ...["helm", "template", "nodeplug", "deploy/chart", ...NAMESPACE],
    `--set-file=config=${folder.path}/config`,
    ...templates.map((name) => `--show-only=templates/${name}.yaml`),
  );
  writeFileSync(CHART, manifests);
  await sh("kubectl", "apply", "-f", CHART);
  await create({ apiVersion: "v1", kind: "Node", metadata: { name: LONG_NAME } });
});

after(async () => {
  await sh("kubectl", "delete", "node", LONG_NAME);
  await sh("kubectl", "delete", "-f", CHART);
  await sh("kubectl", "delete", "resourceslices", "--all");
  folder[Symbol.dispose]();
});

test("a node may publish only pools that are named after it", async () => {
  const resource = `t.io/${"r".repeat(50)}`;
  const publisher = async (nodeName) => {
    const token = await tokenOf(nodeName);
    return (name) => {
      const pool = { name, generation: 1, resourceSliceCount: 1 };
      const type = { apiVersion: "resource.k8s.io/v1", kind: "ResourceSlice" };
      const spec = { driver: "nodeplug.local", nodeName, pool };
      return create({ ...type, metadata: { name: "made" }, spec }, "--token", token, ...DRY);
    };
  };
  const [here, long] = [await publisher("test-node"), await publisher(LONG_NAME)];
  // The server takes a moment to put a new policy in force.
  await soon(() => assert.rejects(here(mainPool("other", resource)), /named after its own node/));
  for (const node of ["test-node-2", LONG_NAME]) {
    await assert.rejects(here(mainPool(node, resource)), /named after its own node/);
  }
  await assert.rejects(long(mainPool("test-node", resource)), /named after its own node/);
  await here(mainPool("test-node", resource));
  await long(mainPool(LONG_NAME, resource));
});

test("its requests are not at the scheduler's priority level", async () => {
  const { uid } = (await get("prioritylevelconfiguration", "workload-low")).metadata;
  const token = await tokenOf("test-node");
  for (const path of ["resourceslices", "namespaces/default/resourceclaims/none"]) {
    await soon(async () => {
      const { stdout } = await run([
        ...["curl", "--silent", "--include", "--cacert", `${AUTHORITY}.crt`],
        ...["--oauth2-bearer", token.trim(), `https://127.0.0.1:6443${RESOURCE_API}/${path}`],
      ]);
      assert.match(stdout, new RegExp(`x-kubernetes-pf-prioritylevel-uid: ${uid}`, "i"));
    });
  }
});

test("an upgrade from 0.2.0 keeps the slices that it can, and a restart writes none", async () => {
  await using node = onNode();
  const config = kubeconfig("token", { token: await tokenOf("test-node") });
  const serve = (program) => node.serve(program, "--kubeconfig", config);
  /** How many writes of slices the server has had. One that changes nothing shows only here. */
  const writes = async () =>
    (await sh("kubectl", "get", "--raw", "/metrics")).split("\n")
      .filter((line) =>
        /^apiserver_request_total.*"resourceslices".*"(POST|PUT|DELETE)"/.test(line)
      )
      .reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
  const versions = async (name) =>
    (await slicesOf(name)).map(({ metadata }) => `${metadata.name} ${metadata.resourceVersion}`);
  const plug = (name, minor) => node.host.plug(`/dev/${name}`, { type: "char", major: 42, minor });
  ["test-few", "test-many0", "test-many1"].forEach(plug);
  // Resources are written in this order, so once the last one has a change, the others have had their turn.
  node.configure([
    "few: { path: /dev/test-few, count: 130, dra: true }",
    "many: { path: /dev/test-many*, count: 650, dra: true }",
    "none: { path: /dev/test-none, dra: true }",
    "z: { path: /dev/test-z*, dra: true }",
  ]);

  const old = serve(`${process.env.RELEASE_0_2}/build/nodeplug`);
  for (const [name, count] of [["few", 130], ["many", 1300], ["z", 0]]) {
    await published(name, count);
  }
  const few = await versions("few");
  await old.stop("SIGTERM");
  const upgraded = serve();
  await soon(async () => {
    const numbers = (await published("many", 1300)).map(({ metadata }) => metadata.name.slice(-2));
    assert.equal(numbers.sort().join(" "), "00 01 02 03 04 05 06 07 08 09 10");
  });
  assert.deepEqual(await versions("few"), few);

  const before = await writes();
  await upgraded.stop("SIGTERM");
  plug("test-z0", 9);
  serve();
  await published("z", 1);
  await soon(async () => assert.equal(await writes(), before + 1));
});

test("with a kubelet's credentials, what is gone is gone, and what a pod uses is not", async () => {
  using api = await asKubelet("bare-node");
  const claim = { namespace: "default", name: "api-test" };
  const paths = {
    claim: `${RESOURCE_API}/namespaces/default/resourceclaims/api-test`,
    pod: "/api/v1/namespaces/default/pods/api-test",
    slice: `${RESOURCE_API}/resourceslices/api-test`,
  };
  const assertGone = async () => {
    assert.equal(await getClaim(api, claim, NEVER), undefined);
    await assert.rejects(api.call("get pods", paths.pod, { signal: NEVER }), { status: 404 });
    const removed = api.call("delete resourceslices", paths.slice, { signal: NEVER });
    await assert.rejects(removed, { status: 404 });
  };
  await assertGone();
  assert.deepEqual(api.problems.list(), []);

  // The node has no kubelet, so the pod never starts. It has a Node, or the pod would be collected.
  const nodeName = api.identity().node, objects = `${folder.path}/objects.yaml`;
  writeFileSync(
    objects,
    `
{ apiVersion: v1, kind: Node, metadata: { name: ${nodeName} } }
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: { name: api-test }
spec: { devices: { requests: [{ name: dev, exactly: { deviceClassName: none } }] } }
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: { name: api-test }
spec: { driver: a.io, nodeName: ${nodeName}, pool: { name: p, generation: 1, resourceSliceCount: 1 } }
---
apiVersion: v1
kind: Pod
metadata: { name: api-test }
spec:
  nodeName: ${nodeName}
  resourceClaims: [{ name: mine, resourceClaimName: api-test }]
  containers: [{ name: main, image: localhost/busybox:local }]`,
  );
  await sh("kubectl", "create", "-f", objects);
  try {
    // This is what the client asks if the authorizer has not yet heard of the pod.
    for (const path of Object.values(paths)) assert.equal(await isGone(api, path, NEVER), false);
    await soon(async () => assert.ok(await getClaim(api, claim, NEVER)));
    using stranger = await asKubelet(nodeName, "strangers");
    await assert.rejects(getClaim(stranger, claim, NEVER), { status: 403 });
  } finally {
    await sh("kubectl", "delete", "-f", objects, "--force");
  }
  await soon(assertGone);
});

test("a node's slices are listed in pages, and watched from there", async () => {
  using api = await asKubelet("paged-node");
  const sliceOf = (name) => {
    const pool = { name, generation: 1, resourceSliceCount: 1 };
    const type = { apiVersion: "resource.k8s.io/v1", kind: "ResourceSlice" };
    return { ...type, metadata: { name }, spec: { driver: "a.io", nodeName: "paged-node", pool } };
  };
  const items = Array.from({ length: 40 }, (_, i) => sliceOf(`paged-${i}`));
  await create({ apiVersion: "v1", kind: "List", items });
  const stop = new AbortController(), told = [];
  void api.follow(`${RESOURCE_API}/resourceslices?fieldSelector=spec.nodeName%3Dpaged-node`, {
    listed: (all) => told.push(all.length),
    changed: ({ name }) => told.push(name),
  }, stop.signal);
  try {
    await soon(() => assert.deepEqual(told, [40]));
    await create(sliceOf("paged-later"));
    await soon(() => assert.deepEqual([told, api.requests.ok], [[40, "paged-later"], 3]));
  } finally {
    stop.abort();
  }
});
