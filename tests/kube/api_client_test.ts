import assert from "node:assert/strict";
import { test } from "node:test";
import { ManualClock } from "../../src/adapters/memory/clock.ts";
import { silentLogger } from "../../src/core/logger.ts";
import { Backoff } from "../../src/kube/api_backoff.ts";
import { ApiClient } from "../../src/kube/api_client.ts";
import { getClaim } from "../../src/kube/resource_claims.ts";
import { FaultyApiServer, NODE } from "../support/api_server.ts";

const SLICES = "/apis/resource.k8s.io/v1/resourceslices";
const CLAIM = { namespace: "default", name: "c", uid: "c1" };

function connect() {
  const clock = new ManualClock(), stop = new AbortController(), { signal } = stop;
  const server = new FaultyApiServer(clock);
  const api = new ApiClient({ server: server.port, clock, logger: silentLogger });
  return {
    ...{ clock, server, api, signal },
    count: (right) => server.requests.filter((one) => one === right).length,
    put: (name) => server.slices.put({ metadata: { name }, spec: { driver: "d" } }),
    /** Follows the slices, and gives what its watcher is told. */
    follow() {
      const told = [];
      void api.follow(`${SLICES}?fieldSelector=spec.driver%3Dd`, {
        listed: (all) => told.push(all.map(({ metadata }) => metadata.name)),
        changed: ({ name }) => told.push(name),
      }, signal);
      return told;
    },
    [Symbol.dispose]: () => stop.abort(),
  };
}

test("a back-off doubles up to its longest, and no two clients have the same", () => {
  const firsts = new Set();
  for (let client = 0; client < 100; client++) {
    const pauses = new Backoff({ firstMs: 100, longestMs: 500 });
    for (const most of [100, 200, 400, 500, 500]) {
      const ms = pauses.next();
      assert.ok(ms >= most / 2 && ms <= most, `${ms} for ${most}`);
    }
    pauses.reset();
    firsts.add(Math.round(pauses.next()));
  }
  assert.ok(firsts.size > 20 && Math.max(...firsts) <= 100);
});

test("a watch that ends is resumed with no list, and misses and repeats nothing", async () => {
  using client = connect();
  const { clock, server, put } = client, told = client.follow();
  await clock.advance(1);
  put("a");
  await clock.advance(60_000);
  server.slices.hangUp();
  server.fault = () => ({ status: 503 });
  put("b");
  await clock.advance(120_000);
  assert.ok(client.count("watch resourceslices") <= 13);
  server.fault = undefined;
  await clock.advance(30_000);
  assert.deepEqual(told, [[], "a", "b"]);
});

test("a version that the server has lost leads to one list", async () => {
  const lost = [
    (server) => server.restart(),
    ...[{ status: 410 }, { status: 200, text: '{"type":"ERROR","object":{"code":504}}\n' }].map((
      answer,
    ) =>
    (server) => {
      server.fault = () => (server.fault = undefined, answer);
      server.slices.hangUp();
    }),
  ];
  for (const lose of lost) {
    using client = connect();
    const told = client.follow();
    await client.clock.advance(60_000);
    lose(client.server);
    client.put("a");
    await client.clock.advance(60_000);
    assert.deepEqual([told, client.api.problems.list()], [[[], ["a"]], []]);
  }
});

test("behind a proxy that cuts idle watches, bookmarks keep the version from growing old", async () => {
  using client = connect();
  const { clock, server } = client;
  server.cutAfterMs = 30_000;
  client.follow();
  for (let second = 0; second < 600; second++) {
    server.changeElsewhere(75);
    await clock.advance(1000);
  }
  assert.equal(client.count("list resourceslices"), 1);
  assert.ok(client.count("watch resourceslices") > 15);
  // With no changes there are no bookmarks, and that must not make the watches ever shorter.
  await clock.advance(600_000);
  const timeouts = new Set(server.watches.map((query) => query.get("timeoutSeconds")));
  assert.ok(timeouts.size > 1 && [...timeouts].every((seconds) => !seconds || seconds >= 26));
});

test("a caller that asks again at once is slowed down, but no other kind of request is", async () => {
  const refuse = () => assert.fail("ECONNREFUSED");
  for (const fault of [() => ({ status: 500 }), refuse, () => ({ status: 429, retryAfter: "1" })]) {
    using client = connect();
    const { clock, server, api, signal } = client;
    server.fault = fault;
    void (async () => {
      while (!signal.aborted) await getClaim(api, CLAIM, signal).catch(() => {});
    })();
    await clock.advance(30_000);
    const { length } = server.requests;
    assert.ok(length >= 5 && length <= 11, `${length} requests for ${fault}`);
  }

  using client = connect();
  const { server, api, signal } = client;
  server.fault = (right) => right === "create events" && { status: 500, retryAfter: "20" };
  const post = () => api.call("create events", "/api/v1/namespaces/n/events", { signal, body: {} });
  await assert.rejects(post(), { status: 500 });
  assert.equal(await getClaim(api, CLAIM, signal), undefined);
  post().catch(() => {});
  await client.clock.advance(20_000);
  assert.equal(client.count("create events"), 1);
  await client.clock.advance(500);
  assert.equal(client.count("create events"), 2);
});

test("an answer that never ends is not read to its end", async () => {
  for (const status of [200, 502]) {
    using client = connect();
    const { server, api, signal } = client, piece = "x".repeat(2 ** 20);
    let read = 0;
    const body = async function* () {
      while (++read < 100) yield piece;
    };
    server.port.send = () => Promise.resolve({ status, body: body() });
    await assert.rejects(getClaim(api, CLAIM, signal), /cannot get resourceclaims: .* too large/);
    assert.ok(read < 20, `${read} MiB`);
  }
});

test("a success that is not JSON is a failure, and is backed off from", async () => {
  using client = connect();
  const { clock, server, api, signal } = client;
  server.fault = () => ({ status: 200, text: "<html>" });
  void (async () => {
    while (!signal.aborted) await getClaim(api, CLAIM, signal).catch(() => {});
  })();
  await clock.advance(30_000);
  assert.ok(server.requests.length <= 11, `${server.requests.length} requests`);
  assert.deepEqual([api.requests.ok, api.problems.list().length], [0, 1]);
});

test("a long list comes in pages, and one that fails half way is told to nobody", async () => {
  using client = connect();
  const { clock, server, put } = client, names = Array.from({ length: 70 }, (_, i) => `s${i}`);
  names.forEach(put);
  server.fault = () => server.requests.length === 2 && { status: 410 };
  const told = client.follow();
  await clock.advance(10_000);
  assert.deepEqual([told, client.count("list resourceslices")], [[names], 2 + 3]);
});

test("a kubelet's 403 for a claim, a pod or a slice that is gone means gone", async () => {
  using client = connect();
  const { server, api, signal } = client;
  server.authorizesNode = true;
  server.pods.set("moved", { metadata: { name: "moved" }, spec: { nodeName: "node-2" } });
  assert.equal(await getClaim(api, CLAIM, signal), undefined);
  const calls = [
    ["get pods", "/api/v1/namespaces/default/pods/gone"],
    ["get pods", "/api/v1/namespaces/default/pods/moved"],
    ["update resourceslices", `${SLICES}/gone`],
    ["delete resourceslices", `${SLICES}/gone`],
  ];
  for (const [right, path] of calls) {
    await assert.rejects(api.call(right, path, { signal }), { status: 404 });
  }
  assert.deepEqual([api.problems.list(), api.requests.failed], [[], 0]);
});

test("a claim that a pod of the node names is not gone while the authorizer is behind", async () => {
  const named = { resourceClaimName: "c" };
  const users = [
    { spec: { resourceClaims: [named] } },
    { status: { resourceClaimStatuses: [named] } },
    { status: { extendedResourceClaimStatus: named } },
  ];
  for (const { spec, status } of users) {
    using client = connect();
    const { server, api, signal } = client;
    Object.assign(server, { authorizesNode: true, isAuthorizerBehind: true });
    // It is on the third page of the list.
    for (let i = 0; i < 25; i++) {
      server.pods.set(`p${i}`, { metadata: { name: `p${i}` }, spec: { nodeName: NODE } });
    }
    server.pods.set("p", { metadata: { name: "p" }, spec: { ...spec, nodeName: NODE }, status });
    await assert.rejects(getClaim(api, CLAIM, signal), { status: 503, message: /not yet know/ });
    const pod = api.call("get pods", "/api/v1/namespaces/default/pods/p", { signal });
    await assert.rejects(pod, { status: 503 });
  }
});

test("a 403 is not taken for gone if it is a lack of rights, or if the list fails", async () => {
  using denied = connect();
  denied.server.denied.add("get resourceclaims");
  await assert.rejects(getClaim(denied.api, CLAIM, denied.signal), { status: 403 });
  assert.equal(denied.api.problems.list()[0].cause, "forbidden");

  for (const status of [403, 404, 410, 500]) {
    using client = connect();
    client.server.authorizesNode = true;
    client.server.fault = (right) => right === "list pods" && { status };
    await assert.rejects(getClaim(client.api, CLAIM, client.signal), { status: 503 });
  }
});
