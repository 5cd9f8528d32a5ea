// What only a second node can show.
import assert from "node:assert/strict";
import { test } from "node:test";
import { plugUsb } from "../support/fixtures.ts";
import { daemons, install, needImage, serveApiToPods } from "./chart.ts";
import {
  addSecondNode,
  clearNode,
  create,
  get,
  MADE_UP_SYS,
  madeUpHost,
  sh,
  soon,
} from "./cluster.ts";

const STICK = "nodes: [tty], containerPath: { tty: /dev/stick }, evictAfter: 5s";
const config = `domain: t.io
resources:
  moved: { usb: { serial: A }, ${STICK} }
  claimed: { usb: { serial: B }, ${STICK}, dra: true }
`;

function createDeployment(name, resources, spec) {
  const main = { name, image: "localhost/busybox:local", command: ["sleep", "3600"], resources };
  const labels = { test: "nodes", app: name };
  return create({
    apiVersion: "apps/v1",
    kind: "Deployment",
    metadata: { name, labels },
    spec: {
      selector: { matchLabels: labels },
      template: {
        metadata: { labels },
        spec: { containers: [main], terminationGracePeriodSeconds: 1, ...spec },
      },
    },
  });
}

/** Waits until a Deployment's only pod runs on a node, and gives the numbers of its stick. */
async function stickOf(app, nodeName) {
  const name = await soon(async () => {
    const { items } = await get("pods", "-l", `app=${app}`);
    assert.deepEqual(items.map(({ spec, status }) => [spec.nodeName, status.phase]), [
      [nodeName, "Running"],
    ]);
    return items[0].metadata.name;
  });
  return await sh("kubectl", "exec", name, "--", "stat", "-c", "%t:%T", "/dev/stick");
}

test("a Deployment's pod follows its stick to the other node and back, in both modes", async () => {
  await needImage();
  using _leftovers = { [Symbol.dispose]: clearNode };
  using _api = { [Symbol.dispose]: await serveApiToPods() };
  await using second = await addSecondNode();
  const hosts = { "test-node": madeUpHost(""), [second.name]: madeUpHost(second.root) };
  await using _release = await install({ config }, { sys: MADE_UP_SYS });
  await soon(async () => {
    assert.deepEqual((await daemons()).map(({ status }) => status.phase), ["Running", "Running"]);
  });

  const request = { name: "stick", exactly: { deviceClassName: "claimed.t.io" } };
  await create({
    apiVersion: "resource.k8s.io/v1",
    kind: "ResourceClaimTemplate",
    metadata: { name: "moving" },
    spec: { spec: { devices: { requests: [request] } } },
  });
  await using _deployments = {
    [Symbol.asyncDispose]: () =>
      sh("kubectl", "delete", "deployments,pods", "-l", "test=nodes", "--cascade=foreground"),
  };
  await createDeployment("by-limit", { limits: { "t.io/moved": 1 } });
  await createDeployment("by-claim", { claims: [{ name: "mine" }] }, {
    resourceClaims: [{ name: "mine", resourceClaimTemplateName: "moving" }],
  });

  let unplugs = [], tty = 0;
  for (const node of ["test-node", second.name, "test-node"]) {
    for (const unplug of unplugs) unplug();
    const ttys = [tty++, tty++];
    unplugs = ["A", "B"].map((serial, i) =>
      plugUsb(hosts[node], i + 1, { serial, number: 2 + ttys[i], ttys: [ttys[i]] })
    );
    assert.deepEqual(
      [await stickOf("by-limit", node), await stickOf("by-claim", node)],
      ttys.map((minor) => `bc:${minor}`),
    );
  }
});
