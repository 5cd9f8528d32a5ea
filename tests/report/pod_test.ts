// Why a pod waits. The daemons are real ones on the test kit's nodes, and Kubernetes' objects are written by hand.
import assert from "node:assert/strict";
import { test } from "node:test";
import { deviceName } from "../../src/delivery/dra_device.ts";
import { mainPool } from "../../src/frontends/dra/names.ts";
import { whyNotOn } from "../../src/report/pod/placement.ts";
import { howItStands } from "../../src/report/pod/scheduled.ts";
import { whyUnscheduled } from "../../src/report/pod/unscheduled.ts";
import { noticeLines } from "../../src/terminal/notices_text.ts";
import { startNode } from "../../testing.ts";
import { unwrapped } from "../support/explanations.ts";

const named = (name, more) => ({ metadata: { name, namespace: "default" }, ...more });
const nodeOf = (name, labels = {}, taints = []) => ({
  metadata: { name, labels },
  spec: { taints },
  status: {},
});

/** The nodes "one" and "two", which serve t.io/stick and t.io/card. */
async function startCluster(dra, keys = {}) {
  const stick = { usb: { vendor: "10c4" }, nodes: ["tty"], dra, ...keys };
  const config = { domain: "t.io", resources: { stick, card: { pci: { vendor: "1b36" } } } };
  const [one, two] = [
    await startNode(config, { realWaitMs: 0 }),
    await startNode(config, { realWaitMs: 0 }),
  ];
  return {
    ...{ one, two },
    plug: (node, serial) => node.plugUsb({ vendor: "10c4", product: "ea60", serial }),
    /** What is said of a pod "web" that asks for a stick in this cluster's mode, unless it is told otherwise. */
    async why(
      { name = "stick", count = 1, byClaim = dra, selector, spec, status, allocated, ...rest } = {},
    ) {
      const { request, requests = 1, said, metadata, ...more } = rest;
      const exactly = {
        ...request,
        deviceClassName: `${name}.t.io`,
        count,
        selectors: selector && [{ cel: { expression: selector } }],
      };
      const results = [{
        driver: "t.io",
        pool: mainPool("one", "t.io/stick"),
        device: deviceName(allocated ?? ""),
        adminAccess: request?.adminAccess,
      }];
      const pod = named("web", {
        spec: {
          containers: [{ resources: { limits: byClaim ? {} : { [`t.io/${name}`]: `${count}` } } }],
          resourceClaims: byClaim ? [{ name: "mine", resourceClaimName: "claim" }] : undefined,
          ...spec,
        },
        status: { phase: "Pending", ...status },
      });
      Object.assign(pod.metadata, metadata);
      const surroundings = {
        pod,
        nodes: [nodeOf("one", { room: "hall" }), nodeOf("two")],
        claims: [named("claim", {
          spec: { devices: { requests: Array(requests).fill({ exactly }) } },
          status: allocated && { allocation: { devices: { results } } },
        })],
        templates: [named("template")],
        classes: [named("stick.t.io", { spec: {} }), named("gpu.other.io", { spec: {} })],
        ...more,
      };
      const answers = [];
      for (const [node, running] of Object.entries({ one, two })) {
        await running.clock.advance(5000);
        // As they come from a node, with null for what is undefined.
        const text = JSON.stringify(await running.plugin.explain(), (_, value) => value ?? null);
        answers.push({ node, answer: { ...JSON.parse(text), ...said } });
      }
      const notices = (pod.spec.nodeName ? howItStands : whyUnscheduled)(surroundings, answers);
      return unwrapped(notices.flatMap((notice) => noticeLines(notice, 80)).join("\n")).trim();
    },
    [Symbol.asyncDispose]: () => Promise.all([one.stop(), two.stop()]),
  };
}

for (const [mode, dra] of [["a limit", false], ["a claim", true]]) {
  test(`by ${mode}: its device is on no node, is free, is in use, or is unplugged`, async () => {
    await using cluster = await startCluster(dra);
    assert.match(
      await cluster.why(),
      /^Problem: No node has a device of t.io\/stick Cause vendor 10c4: no USB device matches Fix/,
    );
    const stick = cluster.plug(cluster.two, "A1B2");
    assert.match(await cluster.why(), /^What it asks of nodeplug is free on two/);
    const holder = await cluster.two.admit({ stick: 1 }, { name: "first" });
    assert.match(
      await cluster.why(),
      /^Problem: Every t.io\/stick that it could have is in use In use .*A1B2.* on two, held by pod default\/first Fix [^:]*$/,
    );
    await holder.end();
    await cluster.two.clock.advance(60_000);
    stick.unplug();
    assert.match(
      await cluster.why(),
      /^Problem: A device of t.io\/stick is unplugged Device .*A1B2 Last seen .* on two Fix Plug it in/,
    );
  });

  test(`by ${mode}: a rolling update waits for its own old pod`, async () => {
    await using cluster = await startCluster(dra);
    cluster.plug(cluster.one, "A1B2");
    await cluster.one.admit({ stick: 1 }, { name: "my-web-7b4b6b4dd-nklgq" });
    const why = (deployment, hash, namespace = "default") => {
      const labels = { "pod-template-hash": hash };
      return cluster.why({ metadata: { name: `${deployment}-${hash}-847gp`, namespace, labels } });
    };
    assert.match(await why("my-web", "6fdd8d9c56"), /Fix A rolling update .* Recreate/);
    assert.match(await why("my-web", "7b4b6b4dd"), /Fix Wait for such a pod/);
    assert.match(await why("web", "6fdd8d9c56"), /Fix Wait for such a pod/);
    assert.match(await why("my-web", "6fdd8d9c56", "other"), /Fix Wait for such a pod/);
  });

  test(`by ${mode}: its device is withheld`, async () => {
    await using cluster = await startCluster(dra, { health: () => "it is too hot" });
    cluster.plug(cluster.one, "A1B2");
    assert.match(
      await cluster.why(),
      /^Problem: A device of t.io\/stick is withheld .*A1B2 .* Cause It is too hot$/,
    );
  });

  test(`by ${mode}: a name is misspelt`, async () => {
    await using cluster = await startCluster(dra);
    assert.match(
      await cluster.why({ name: "stcik" }),
      dra
        ? /no DeviceClass "stcik.t.io" Fix Did you mean stick.t.io\?$/
        : /resource called "t.io\/stcik" Fix Did you mean t.io\/stick\?$/,
    );
  });

  test(`by ${mode}: the free device is on a node that it may not run on, or there are too few`, async () => {
    await using cluster = await startCluster(dra);
    cluster.plug(cluster.two, "A1B2");
    const spec = { nodeSelector: { room: "hall" } };
    assert.match(
      await cluster.why({ spec }),
      /^Problem: It may not run on two, .* Cause The pod's nodeSelector asks for room=hall/,
    );
    cluster.plug(cluster.one, "C3D4");
    assert.match(
      await cluster.why({ count: 2 }),
      /^Problem: It asks for 2 of t.io\/stick, and no node has more than 1/,
    );
  });

  test(`by ${mode}: a pool has a free stick while a held one is away`, async () => {
    await using cluster = await startCluster(dra);
    const held = cluster.plug(cluster.one, "A1B2");
    await cluster.one.admit({ stick: 1 }, { name: "first" });
    cluster.plug(cluster.one, "C3D4");
    held.unplug();
    assert.match(
      await cluster.why(),
      dra
        ? /^What it asks of nodeplug is free on one/
        : /^Problem: Kubernetes will not hand out the free t.io\/stick Free .*C3D4.* Missing .*A1B2.* delete pod default\/first/,
    );
  });

  test(`by ${mode}: its own stick has gone to the other node`, async () => {
    await using cluster = await startCluster(dra);
    const stick = cluster.plug(cluster.one, "A1B2"), spec = { nodeName: "one" };
    await cluster.one.admit({ stick: 1 }, { name: "web" });
    const status = { phase: "Running" };
    assert.match(
      await cluster.why({ spec, status }),
      /^It has its devices. Device t.io\/stick: .*A1B2(?!.*kubectl logs)/,
    );
    const crashed = { ...status, containerStatuses: [{ name: "main", state: { terminated: {} } }] };
    assert.match(
      await cluster.why({ spec, status: crashed }),
      /non-root pod needs .* Next See in "kubectl logs" why the container main has stopped$/,
    );
    stick.unplug();
    cluster.plug(cluster.two, "A1B2");
    const containerStatuses = [{ state: { waiting: { message: "it is gone" } } }];
    assert.match(
      await cluster.why({ spec, status: { ...status, containerStatuses } }),
      /^Problem: The t.io\/stick of pod default\/web is unplugged .* is on two Fix Plug it in again, in any port of one.* The kubelet says: it is gone$/,
    );
  });
}

test("a claim that could not be prepared is traced to the device that it was allocated", async () => {
  await using cluster = await startCluster(true);
  const stick = cluster.plug(cluster.one, "A1B2");
  const pod = { spec: { nodeName: "one" }, allocated: "0000:00:14.0-usbv2-1" };
  await cluster.why(pod);
  stick.unplug();
  assert.match(
    await cluster.why(pod),
    /^Problem: The t.io\/stick of pod default\/web is unplugged Device .*A1B2/,
  );
  await cluster.one.plugin.stop();
  await cluster.one.startPlugin();
  assert.match(
    await cluster.why(pod),
    /^Problem: The t.io\/stick that its claim was allocated is no longer on its node/,
  );
});

test("a claim's selector is read only where it plainly names a serial", async () => {
  await using cluster = await startCluster(true);
  cluster.plug(cluster.one, "A1B2");
  await cluster.one.admit({ stick: 1 }, { name: "first" });
  cluster.plug(cluster.one, "C3D4");
  const why = (test) => cluster.why({ selector: `device.attributes["t.io"].${test}` });
  assert.match(await why('serial == "A1B2"'), /^Problem: Every .* is in use In use [^;]*A1B2/);
  assert.match(
    await why("serial == 'E5F6'"),
    /^Problem: No node has a t.io\/stick with the serial E5F6/,
  );
  assert.match(
    await why('serial == "A1B2" || true'),
    /^What it asks of nodeplug is free on one Selector/,
  );
});

test("a pod that asks in the wrong mode, or by a claim that is not there, is told so", async () => {
  await using byDra = await startCluster(true);
  await using byPlugin = await startCluster(false);
  const conditions = [{ type: "PodScheduled", message: "2 Insufficient t.io/stick." }];
  assert.match(
    await byDra.why({ byClaim: false, status: { conditions } }),
    /is served through DRA, .* The scheduler says: 2 Insufficient/,
  );
  assert.match(await byPlugin.why({ byClaim: true }), /is not served through DRA/);
  const claim = (keys) => byDra.why({ spec: { resourceClaims: [{ name: "mine", ...keys }] } });
  assert.match(
    await claim({ resourceClaimName: "calim" }),
    /no ResourceClaim "calim" Fix Did you mean claim\?/,
  );
  assert.match(await claim({ resourceClaimTemplateName: "tempalte" }), /Did you mean template\?/);
});

test("another plugin's resource is not taken for a slip, and two resources need one node", async () => {
  await using cluster = await startCluster(false);
  const asking = (limits) => ({ spec: { containers: [{ resources: { limits } }] } });
  const nodes = [{ ...nodeOf("one"), status: { allocatable: { "other.io/gpu": "1" } } }];
  assert.equal(
    await cluster.why({ ...asking({ "other.io/gpu": "1", cpu: "1" }), nodes }),
    "It waits for nothing of nodeplug's.",
  );
  cluster.plug(cluster.one, "A1B2");
  cluster.two.plugPci({ vendor: "1b36", device: "00ac", files: ["/dev/accel/accel{n}"] });
  assert.match(
    await cluster.why(asking({ "t.io/stick": "1", "t.io/card": "1" })),
    /^Problem: No one node has all .* t.io\/stick on one t.io\/card on two/,
  );
});

test("a node is ruled out by affinity or a taint, as the scheduler would", () => {
  const why = (spec, taints) => whyNotOn(nodeOf("a", { size: "3" }, taints), { spec });
  const required = (...nodeSelectorTerms) => ({
    affinity: {
      nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } },
    },
  });
  const size = (operator, ...values) => ({ matchExpressions: [{ key: "size", operator, values }] });
  const onlyB = { matchFields: [{ key: "metadata.name", operator: "In", values: ["b"] }] };
  for (
    const term of [
      size("In", "3"),
      size("NotIn", "4"),
      size("Exists"),
      size("Gt", "2"),
      size("Lt", "10"),
    ]
  ) {
    assert.equal(why(required(onlyB, term)), undefined);
  }
  for (
    const term of [
      {},
      onlyB,
      size("In", "4"),
      size("NotIn", "3"),
      size("DoesNotExist"),
      size("Gt", "3"),
    ]
  ) {
    assert.match(why(required(term)), /affinity/);
  }
  const taints = [{ key: "k", value: "v", effect: "NoSchedule" }, {
    key: "soft",
    effect: "PreferNoSchedule",
  }];
  assert.match(why({ tolerations: [{ key: "k", value: "w" }] }, taints), /taint k$/);
  for (const toleration of [{ operator: "Exists" }, { key: "k", value: "v" }]) {
    assert.equal(why({ tolerations: [toleration] }, taints), undefined);
  }
});

test("a claim's requests are added up, and one for all devices waits for those in use", async () => {
  await using cluster = await startCluster(true);
  cluster.plug(cluster.one, "A1B2");
  assert.match(await cluster.why({ requests: 2 }), /^Problem: It asks for 2 of t.io\/stick/);
  cluster.plug(cluster.one, "C3D4");
  const all = { request: { allocationMode: "All" } };
  assert.match(
    await cluster.why(all),
    /^What it asks of nodeplug is free on one .* not prepared yet$/,
  );
  await cluster.one.admit({ stick: 1 }, { name: "first" });
  assert.match(await cluster.why(all), /^Problem: Some of the .* in use .* default\/first/);
  assert.doesNotMatch(await cluster.why({ count: 3 }), /Wait for such a pod/);
});

test("a limit for a DeviceClass, or for a plugin that is down, is not taken for a slip", async () => {
  await using cluster = await startCluster(false);
  const asking = (name, spec) => ({
    spec: { containers: [{ resources: { limits: { [name]: "1" } } }], ...spec },
    nodes: [{ ...nodeOf("one"), status: { allocatable: { "other.io/stick": "0" } } }],
    classes: [named("gpu", { spec: { extendedResourceName: "other.io/gpu" } })],
  });
  for (const name of ["other.io/gpu", "deviceclass.resource.kubernetes.io/gpu"]) {
    assert.equal(await cluster.why(asking(name)), "It waits for nothing of nodeplug's.");
  }
  assert.match(
    await cluster.why(asking("other.io/stick")),
    /^Problem: No node has any other.io\/stick now/,
  );
  const running = {
    ...asking("other.io/stick", { nodeName: "one" }),
    status: { phase: "Running" },
  };
  assert.equal(await cluster.why(running), "It holds no device of nodeplug's.");
});

test("a pod on a node is told why its claim is not prepared, or cannot end", async () => {
  await using cluster = await startCluster(true);
  cluster.plug(cluster.one, "A1B2");
  const why = (more) =>
    cluster.why({ spec: { nodeName: "one" }, allocated: "0000:00:14.0-usbv2-1", ...more });
  assert.match(await why(), /^It has its devices/);
  assert.match(
    await why({ request: { adminAccess: true } }),
    /^Problem: Its claim has adminAccess/,
  );
  assert.match(
    await why({ said: { apiProblems: [{ cause: "forbidden", reason: "it is forbidden" }] } }),
    /^Problem: nodeplug cannot use the API server Cause It is forbidden Fix Grant that right/,
  );
  assert.match(
    await why({ said: { apiProblems: [{ cause: "unreachable", reason: "it is silent" }] } }),
    /Cause It is silent Fix .* no NetworkPolicy/,
  );
  const claimProblems = ["default/claim", "default/other"].map((claim) => ({
    claim,
    reason: "no way",
  }));
  assert.equal(
    await why({ said: { claimProblems } }),
    "Problem: The ResourceClaim default/claim is stuck Cause No way",
  );
});

test("a pod that was put on a node by hand runs without a misspelt resource, and is told so", async () => {
  await using cluster = await startCluster(false);
  const pod = { name: "stcik", spec: { nodeName: "one" }, status: { phase: "Running" } };
  assert.match(
    await cluster.why(pod),
    /^Problem: Its node has no resource called .* t.io\/stick\?$/,
  );
  // A user who may not list nodes cannot be told what other plugins serve.
  assert.match(await cluster.why({ ...pod, nodes: undefined }), /^It holds no device/);
  assert.match(
    await cluster.why({ name: "gpu", nodes: undefined }),
    /^Problem: nodeplug has no resource/,
  );
});

test("a claim that is allocated ties a second pod to its node", async () => {
  await using cluster = await startCluster(true);
  assert.match(
    await cluster.why({ allocated: "any", spec: { nodeSelector: { room: "attic" } } }),
    /^Problem: Its claim "claim" has its devices on one, but the pod's nodeSelector asks for room=attic/,
  );
});

test("a stick that the config leaves out is not said to be unplugged", async () => {
  await using cluster = await startCluster(false, { exclude: [{ serial: "A1B2" }] });
  cluster.plug(cluster.two, "A1B2");
  assert.match(
    await cluster.why(),
    /^Problem: The config leaves t.io\/stick no device Cause .*exclude .* Fix Change the config/,
  );
});

test("a stick whose driver has made no tty is given a fix", async () => {
  await using cluster = await startCluster(false);
  cluster.one.plugUsb({ vendor: "10c4", product: "ea60", ttys: 0 });
  assert.match(await cluster.why(), /is withheld .* Fix Load the device's kernel module/);
});
