// `kubectl nodeplug` under the real kubectl, on two nodes. The tests share one installation, and run in order.
import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import process from "node:process";
import { after, before, test } from "node:test";
import { unwrapped } from "../support/explanations.ts";
import { plugUsb } from "../support/fixtures.ts";
import { run, RUNTIMES } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";
import { daemons, install, NAMESPACE, needImage, serveApiToPods } from "./chart.ts";
import { claimPod } from "./claims.ts";
import {
  addSecondNode,
  clearNode,
  createPod,
  MADE_UP_SYS,
  madeUpHost,
  sh,
  soon,
} from "./cluster.ts";

const MODES = { limit: "dra: false", claim: "dra: true" };
/** In each mode a pool, a stick that is nowhere, and one whose mount is missing. Each has a product ID of its own. */
const PRODUCTS = { limit: "000", claim: "001" };
const CONFIG = `domain: t.io\nresources:\n${
  Object.entries(MODES).map(([mode, dra]) => `
  ${mode}-pool: { usb: { product: "${PRODUCTS[mode]}1" }, nodes: tty, ${dra} }
  ${mode}-absent: { usb: { product: "${PRODUCTS[mode]}2" }, ${dra} }
  ${mode}-withheld: { usb: { product: "${PRODUCTS[mode]}3" }, with: /dev/test-missing, ${dra} }
`).join("")
}`;

const bin = temporaryFolder();
let hosts, second, release, stopServingApi, plugs = 0;

/** Runs the plugin as kubectl does, by finding it on the PATH. */
async function plugin(...words) {
  const { code, stdout, stderr } = await run(["kubectl", "nodeplug", ...words], {
    env: { PATH: `${bin.path}:${process.env.PATH}`, COLUMNS: "" },
  });
  assert.equal(code, 0, stderr);
  return stdout;
}

/** Plugs a stick into a node, in a port of its own. Returns how to unplug it. */
function plug(node, device) {
  plugs++;
  return plugUsb(hosts[node], plugs, {
    number: plugs + 1,
    ttys: [plugs],
    name: "Stick",
    ...device,
  });
}

/** Replaces the daemons by ones that have a config. A running one would take up to a minute to see the edit. */
async function installWith(config) {
  const podAnnotations = { size: `${config.length}` };
  const updateStrategy = { rollingUpdate: { maxUnavailable: "100%" } };
  release = await install({ config, podAnnotations, updateStrategy }, {
    sys: MADE_UP_SYS,
    validate: config.startsWith("#"),
  });
  await soon(async () => {
    const states = (await daemons()).map((
      { metadata, status },
    ) => [metadata.annotations.size, status.phase]);
    assert.deepEqual(states, Array(2).fill([podAnnotations.size, "Running"]));
  });
}

before(async () => {
  await needImage();
  symlinkSync(RUNTIMES.executable[0], `${bin.path}/kubectl-nodeplug`);
  stopServingApi = await serveApiToPods();
  second = await addSecondNode();
  hosts = { "test-node": madeUpHost(""), [second.name]: madeUpHost(second.root) };
  await installWith("resources: {}");
});

after(async () => {
  await release?.[Symbol.asyncDispose]();
  await second?.[Symbol.asyncDispose]();
  stopServingApi?.();
  clearNode();
  bin[Symbol.dispose]();
});

test("scan gives a config that installs as it is, and devices shows a stick move", async () => {
  const unplug = plug("test-node", { serial: "A1B2" });
  const unplugOther = plug(second.name, { serial: "C3D4" });
  await installWith(await plugin("scan", ...NAMESPACE));
  const shows = (...lines) =>
    soon(async () => {
      const table = (await plugin("devices")).split("\n").filter((line) => line.includes("Stick"));
      const cells = table.map((line) => line.split(/ {3,}/));
      assert.deepEqual(
        cells.map(([node, , , serial, , state]) => `${node} ${serial} ${state}`).sort(),
        lines,
      );
    });
  await shows("second-node C3D4 free", "test-node A1B2 free");
  unplug();
  await shows("second-node C3D4 free", "test-node A1B2 away");
  const unplugMoved = plug(second.name, { serial: "A1B2" });
  await shows("second-node A1B2 free", "second-node C3D4 free");
  unplugMoved();
  unplugOther();
});

test("explain says why a pod waits, in both modes", async () => {
  await installWith(CONFIG);
  // Both modes mostly wait, so they run side by side.
  const outcomes = await Promise.allSettled(Object.keys(MODES).map(explainsEachCause));
  for (const { status, reason } of outcomes) if (status === "rejected") throw reason;
});

async function explainsEachCause(mode) {
  const pods = [], product = (n) => `${PRODUCTS[mode]}${n}`;
  await using _pods = { [Symbol.asyncDispose]: () => sh("kubectl", "delete", "pods", ...pods) };
  const ask = async (name) => {
    const pod =
      await (mode === "claim"
        ? claimPod(`${mode}-${name}.t.io`)
        : createPod({ [`t.io/${mode}-${name}`]: 1 }));
    pods.push(pod.name);
    return pod;
  };
  const says = ({ name }, cause) =>
    soon(async () => assert.match(unwrapped(await plugin("explain", `pod/${name}`)), cause));

  const unplugHeld = plug("test-node", { product: product(1), serial: `H${mode}` });
  plug(second.name, { product: product(3), serial: `W${mode}` });
  const holder = await ask("pool");
  await says(await ask("pol"), new RegExp(`Did you mean \\S*${mode}-pool`));
  await says(
    await ask("absent"),
    /Problem: No node has a device of \S+-absent .*no USB device matches/,
  );
  await says(
    await ask("withheld"),
    new RegExp(
      `is withheld .* serial W${mode} .* on second-node Cause /dev/test-missing is missing`,
    ),
  );

  await holder.running();
  const waiter = await ask("pool");
  await says(
    waiter,
    new RegExp(
      `has no node yet. Problem: Every .* is in use .* held by pod default/${holder.name} .*The scheduler says`,
    ),
  );
  unplugHeld();
  const isUnplugged = new RegExp(
    `Problem: The \\S+ of pod default/${holder.name} is unplugged .* serial H${mode} Last seen`,
  );
  await says(waiter, isUnplugged);
  await says(holder, isUnplugged);

  plug("test-node", { product: product(1), serial: `F${mode}` });
  if (mode === "claim") await waiter.running();
  else {
    await says(
      waiter,
      /Kubernetes will not hand out the free \S+ Free .* serial Flimit, .* Missing .* serial Hlimit/,
    );
    await waiter.pending();
  }
}
